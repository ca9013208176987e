"""Episodes from one policy per task, and their advantages under a linear value function."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import anyorder
from meta.policy import Policy
from meta.settings import Settings
from meta.tasks import FAMILIES


class Episodes(NamedTuple):
    """Arrays with the axes [tasks, episodes, time, ...]."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    advantages: Tensor


def make_policy(settings: Settings) -> Policy:
    family = FAMILIES[settings.task]
    return Policy(family.observation_size, settings.hidden, family.action_size)


class Sampler:
    """Draws episodes for a share of one task batch.

    Each task has its own random numbers, so what it sees does not depend on who shares the batch.
    """

    def __init__(self, settings: Settings, key: Sequence[int], share: range) -> None:
        self.settings, self.policy = settings, make_policy(settings)
        seeds = np.random.SeedSequence([settings.seed, *key]).spawn(settings.tasks)
        self.generators = [np.random.default_rng(seeds[task]) for task in share]
        goals = np.stack([each.random(2) for each in self.generators])
        # Stratified, so that half of the cheetahs run each way in every batch.
        goals[:, 0] = (np.array(share) + goals[:, 0]) / settings.tasks
        self.environments = FAMILIES[settings.task](settings, goals, torch.get_num_threads())
        self.centre, self.spread = np.zeros(1), np.ones(1)
        if settings.conditioned:
            self.centre, self.spread = observation_statistics(settings.task, settings.euler)

    @torch.no_grad()
    def sample(self, parameters: Tensor, gae_lambda: float) -> Episodes:
        settings, environments = self.settings, self.environments
        shape = (settings.episodes, settings.horizon)
        noise = [each.normal(size=(*shape, environments.action_size)) for each in self.generators]
        jitter = [each.uniform(-1, 1, shape) for each in self.generators]
        observed, steps = self._observed(environments.reset(self.generators)), []
        for step_noise in _tensor(np.stack(noise)).unbind(2):
            action = self.policy.act(parameters, observed, step_noise)
            following, reward = environments.step(action.numpy())
            steps.append((observed, action, _tensor(reward)))
            observed = self._observed(following)
        observations, actions, rewards = (torch.stack(x, 2) for x in zip(*steps, strict=True))
        rewards += settings.reward_noise * _tensor(np.stack(jitter))
        estimates = advantages(observations, rewards, settings.discount, gae_lambda)
        return Episodes(observations, actions, rewards, anyorder.normalise(estimates, axis=(1, 2)))

    def _observed(self, observations: np.ndarray) -> Tensor:
        return _tensor((observations - self.centre) / self.spread)


@cache
def observation_statistics(task: str, euler: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of each observation under random actions, from a fixed seed."""
    generator, settings = np.random.default_rng(0), Settings(task, episodes=20, euler=euler)
    environments = FAMILIES[task](settings, np.zeros((1, 2)), 1)
    environments.reset([generator])
    actions = generator.normal(size=(50, 1, settings.episodes, environments.action_size))
    seen = np.concatenate([environments.step(action)[0][0] for action in actions])
    return seen.mean(0), seen.std(0)


def advantages(observations: Tensor, rewards: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """GAE, with values fitted to these episodes. Nothing follows the last step."""
    values = fitted_values(observations, anyorder.discounted_returns(rewards, discount=discount))
    next_values = torch.nn.functional.pad(values[..., 1:], (0, 1))
    return anyorder.gae(rewards, values, next_values, discount=discount, gae_lambda=gae_lambda)


def fitted_values(observations: Tensor, returns: Tensor) -> Tensor:
    """Each task's ridge regression of its returns on s, s² and a cubic in time."""
    clipped = observations.double().clip(-10, 10)
    time = torch.linspace(0, 1, returns.shape[-1], dtype=torch.float64)
    powers = (time[:, None] ** torch.arange(4)).expand(*returns.shape, 4)
    features = torch.cat([clipped, clipped.square(), powers], -1).flatten(1, 2)
    gram = features.mT @ features + 1e-5 * torch.eye(features.shape[-1])
    weights = torch.linalg.solve(gram, features.mT @ returns.double().flatten(1)[..., None])
    return (features @ weights).reshape(returns.shape).to(returns.dtype)


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
