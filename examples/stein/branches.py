"""Many futures from one state: several first actions, and several continuations of each."""

from functools import partial
from typing import NamedTuple

import gymnasium
import mujoco
import numpy as np
import torch
from gymnasium.envs.mujoco import MujocoEnv

from stein import rollouts
from stein.agent import Agent
from stein.rollouts import Steps

ACTIONS, CONTINUATIONS = 4, 4
NEGLIGIBLE = 0.03
"""Steps whose weight in the advantage, or in the dependency sum, is below this are left out."""


class Branches(NamedTuple):
    """Rows in the order [state, action, continuation]: what led to the state, and what followed."""

    past: Steps
    future: Steps


class Start(NamedTuple):
    """A point on a recorded row, and an environment that has been replayed up to it."""

    seed: int
    actions: np.ndarray
    observation: np.ndarray
    env: gymnasium.Env


class Restarted(gymnasium.Wrapper):
    """An environment that resets to `start`, and has its own random numbers from there."""

    start: Start

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        core = self.env.unwrapped
        if isinstance(core, MujocoEnv):  # much faster than the replay, though it restarts the clock
            self.env.reset()
            mujoco.mj_copyData(core.data, core.model, self.start.env.unwrapped.data)
        else:
            replay(self.env, self.start.seed, self.start.actions)
        core.np_random = np.random.default_rng(seed or 0)
        return self.start.observation, {}


def replay(env: gymnasium.Env, seed: int, actions: np.ndarray) -> np.ndarray:
    observation, _ = env.reset(seed=seed)
    for action in actions:
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
    return observation


def branch(agent: Agent, rows: Steps, seed: int, count: int, dice_lambda: float) -> Branches:
    """Branch at `count` random steps of `rows`, of which row i was collected with `seed + i`."""
    settings, width = agent.settings, ACTIONS * CONTINUATIONS
    ahead = _reach(settings.discount * settings.gae_lambda, settings.horizon)
    behind = _reach(dice_lambda, settings.horizon)
    make = partial(rollouts.make, settings.task)
    source, envs = make(), rollouts.vector(lambda: Restarted(make()), width)
    pasts, futures = [], []
    for index, time in enumerate(torch.randint(settings.horizon, (count,)).tolist()):
        row = index % len(rows.actions)
        actions = rows.actions[row, :time].numpy()
        start = Start(seed + row, actions, replay(source, seed + row, actions), source)
        envs.set_attr("start", [start] * width)
        noise = torch.randn(ACTIONS, CONTINUATIONS, ahead, agent.sizes[1])
        noise[:, 1:, 0] = noise[:, :1, 0]
        fresh = int(torch.randint(2**31, ()))
        futures.append(rollouts.collect(envs, agent.act, noise.flatten(0, 1), fresh))
        times = torch.arange(time - behind, time).expand(width, -1)
        past = Steps(*(array[row, times.clip(min=0)] for array in rows))
        pasts.append(past._replace(truncated=past.truncated | (times < 0)))
    return Branches(rollouts.joined(pasts), rollouts.joined(futures))


def _reach(decay: float, most: int) -> int:
    return int(sum(decay**lag >= NEGLIGIBLE for lag in range(most)))
