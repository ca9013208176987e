"""Batches of steps from any Gymnasium task with continuous actions."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium
import mujoco
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation
from torch import Tensor

from anyorder.interop.gymnasium import Collector

# Otherwise MuJoCo repeats each warning for every environment, and into a file.
mujoco.set_mju_user_warning(warnings.warn)


class Steps(NamedTuple):
    """Arrays with the axes [rows, time, ...], or [steps, ...]. A row holds several episodes."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    truncated: Tensor

    @property
    def ends(self) -> dict[str, Tensor]:
        return {"terminated": self.terminated, "truncated": self.truncated}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Steps":
        return Steps(*map(function, self))


class UnitActions(gymnasium.ActionWrapper):
    """Takes any flat vector, and maps [−1, 1] onto the task's bounds where it has them."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.box = box = env.action_space
        if not isinstance(box, Box) or box.dtype.kind != "f":
            raise SystemExit(f"--task needs continuous actions, but has the action space {box}")
        bounded = box.bounded_below & box.bounded_above
        low, high = np.where(bounded, box.low, -1), np.where(bounded, box.high, 1)
        self.middle, self.reach = (high + low) / 2, (high - low) / 2
        self.action_space = Box(-np.inf, np.inf, (box.low.size,))

    def action(self, action: np.ndarray) -> np.ndarray:
        scaled = self.middle + self.reach * action.reshape(self.middle.shape)
        return np.minimum(np.maximum(scaled, self.box.low), self.box.high)


def make(task: str) -> gymnasium.Env:
    try:
        env = gymnasium.make(task, disable_env_checker=True)
    except gymnasium.error.Error as error:
        raise SystemExit(f"--task: {error}") from error
    is_flat = len(env.observation_space.shape or ()) == 1
    return UnitActions(env if is_flat else FlattenObservation(env))


def vector(maker: Callable[[], gymnasium.Env], rows: int) -> SyncVectorEnv:
    return SyncVectorEnv([maker] * rows, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)


@torch.no_grad()
def collect(
    envs: SyncVectorEnv, act: Callable[[Tensor, Tensor], Tensor], noise: Tensor, seed: int
) -> Steps:
    """Reset, then take `act(observations, noise[:, t])` for each t. Row i has the seed `seed + i`.

    Since every batch starts afresh, batches are independent, and a checkpoint needs no simulator.
    """
    draws = iter(noise.unbind(1))
    rollout = Collector(envs, seed=seed).steps(
        lambda observations: act(tensor(observations), next(draws)).numpy(), noise.shape[1]
    )
    return Steps(*(tensor(getattr(rollout, name)) for name in Steps._fields))


def joined(parts: Sequence[Steps], axis: int = 0) -> Steps:
    return Steps(*(torch.cat(arrays, axis) for arrays in zip(*parts, strict=True)))


def tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array if array.dtype == bool else array.astype(np.float32))
