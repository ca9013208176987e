"""Rollouts from Stable-Baselines3's PPO and A2C. See docs/rollouts.md."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor
from torch.func import functional_call

from anyorder.errors import InputError
from anyorder.protocol import Array


class Rollout(NamedTuple):
    """A copy of a rollout buffer, as NumPy arrays shaped [environments, steps, ...].

    Attributes:
        rewards: At a time limit they include γ·V(final state), which Stable-Baselines3 adds.
        terminated: True at every end, since the bootstrap of a time limit is already paid.
        advantages: The buffer's own, from the model's `gamma` and `gae_lambda`.
        behaviour_log_probs: Those of the policy that drew the actions.
    """

    observations: Any
    actions: Array
    rewards: Array
    values: Array
    next_values: Array
    terminated: Array
    advantages: Array
    behaviour_log_probs: Array

    @property
    def flags(self) -> dict[str, Array]:
        """The keyword arguments that tell anyorder where episodes end."""
        return {"terminated": self.terminated}

    def log_probs(
        self, policy: ActorCriticPolicy, parameters: Mapping[str, Array] | None = None
    ) -> Array:
        """The actions' log-probs under `policy`, differentiable in its parameters.

        `parameters` replaces some of those by name, for `torch.func` or after an inner update.
        """
        if not isinstance(policy, ActorCriticPolicy):
            raise InputError(f"policy must be a model's .policy, but is a {type(policy).__name__}")
        known = dict(policy.named_parameters(remove_duplicate=False))
        if unknown := sorted(set(parameters or {}) - set(known)):
            raise InputError(f"parameters has {unknown}, but the policy has only {list(known)}")
        replaced = {f"policy.{name}": value for name, value in (parameters or {}).items()}

        def flat(x: Array) -> Array:
            return x.reshape(-1, *x.shape[2:])

        observations = obs_as_tensor(_each(flat, self.observations), policy.device)
        actions = torch.as_tensor(flat(self.actions), device=policy.device).float()
        if isinstance(policy.action_space, spaces.Discrete):
            actions = actions[:, 0]
        # Training mode would apply dropout, and update the statistics of batch normalisation.
        was_training = policy.training
        policy.set_training_mode(False)
        try:
            log_probs = functional_call(_LogProbs(policy), replaced, (observations, actions))
        finally:
            policy.set_training_mode(was_training)
        return log_probs.reshape(self.rewards.shape)


class _LogProbs(torch.nn.Module):
    """`functional_call` can only call `forward`, and a policy's own draws new actions."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observations: Any, actions: Array) -> Array:
        return self.policy.evaluate_actions(observations, actions)[1]


def collect(model: OnPolicyAlgorithm) -> Rollout:
    """Reset the model's environments and take `n_steps` with its current policy, without training.

    The buffer that `learn` leaves behind is no substitute: the policy has been updated since.
    """
    if not isinstance(model, OnPolicyAlgorithm):
        raise InputError(f"model must be on-policy, such as PPO or A2C, but is {model!r}")
    if model.env is None:
        raise InputError("model has no environment. Give it one with model.set_env.")
    callback = CallbackList([])
    model.set_env(model.env, force_reset=True)
    model.learn(0, callback, reset_num_timesteps=False)  # takes no step, but sets the model up
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    return from_buffer(model.rollout_buffer)


def from_buffer(buffer: RolloutBuffer) -> Rollout:
    """Read a full buffer, whether or not training has reordered it."""
    if not isinstance(buffer, RolloutBuffer):
        raise InputError(f"buffer must be a RolloutBuffer, but is {buffer!r}")
    if not buffer.full:
        raise InputError(f"buffer holds {buffer.pos} of {buffer.buffer_size} steps. Fill it first.")

    def by_row(x: Array) -> Array:
        return x.swapaxes(0, 1).copy()

    def reordered(x: Array) -> Array:
        # `get` flattens every array in place, except the rewards and the episode starts.
        if buffer.generator_ready:
            return x.reshape(buffer.n_envs, buffer.buffer_size, *x.shape[1:]).copy()
        return by_row(x)

    rewards = by_row(buffer.rewards)
    values, returns, advantages, log_probs = (
        reordered(x).reshape(rewards.shape)
        for x in (buffer.values, buffer.returns, buffer.advantages, buffer.log_probs)
    )
    # The buffer keeps neither the last step's end nor its next value, but that step's return is
    # r + γ·V′, where V′ is zero after an end.
    last_value = (returns[:, -1:] - rewards[:, -1:]) / (buffer.gamma or 1.0)
    starts = by_row(buffer.episode_starts).astype(bool)
    return Rollout(
        observations=_each(reordered, buffer.observations),
        actions=reordered(buffer.actions),
        rewards=rewards,
        values=values,
        next_values=np.hstack([values[:, 1:], last_value]),
        terminated=np.hstack([starts[:, 1:], np.zeros_like(starts[:, :1])]),
        advantages=advantages,
        behaviour_log_probs=log_probs,
    )


def _each(function: Any, observations: Any) -> Any:
    if isinstance(observations, Mapping):
        return {key: function(part) for key, part in observations.items()}
    return function(observations)
