"""Rollouts from a Gymnasium vector environment, in any autoreset mode. See docs/rollouts.md."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from anyorder.errors import InputError
from anyorder.protocol import Array
from anyorder.settings import checked_count

Policy = Callable[[Any], Any]
"""From a batch of observations to a batch of actions, as `envs.step` takes them."""


class Rollout(NamedTuple):
    """NumPy arrays shaped [environments, steps, ...], or dicts and tuples of them.

    Attributes:
        next_observations: What each step led to, before any reset.
        mask: False on steps that are not transitions, or that belong to a surplus episode.
    """

    observations: Any
    actions: Any
    rewards: Array
    next_observations: Any
    terminated: Array
    truncated: Array
    mask: Array

    @property
    def flags(self) -> dict[str, Array]:
        """The keyword arguments that tell anyorder where episodes end."""
        return {"terminated": self.terminated, "truncated": self.truncated, "mask": self.mask}


class Collector:
    """Steps a vector environment, which nothing else should step in the meantime.

    Args:
        envs: Its `metadata["autoreset_mode"]` says how it resets.
        seed: For the first reset.
    """

    def __init__(self, envs: VectorEnv, *, seed: int | None = None) -> None:
        if not isinstance(envs, VectorEnv):
            raise InputError(
                f"envs must be a Gymnasium VectorEnv, but is {envs!r}. Use gymnasium.make_vec."
            )
        if "autoreset_mode" not in envs.metadata:
            raise InputError('envs.metadata has no "autoreset_mode" to say how episodes restart')
        self._envs = envs
        self._mode = AutoresetMode(envs.metadata["autoreset_mode"])
        self._reset(seed)

    def steps(self, policy: Policy, count: int) -> Rollout:
        """The next `count` steps. Rows begin and end wherever their episodes happen to be."""
        checked_count("count", count)
        return _stacked([self._step(policy) for _ in range(count)])

    def episodes(self, policy: Policy, count: int) -> Rollout:
        """Exactly `count` whole episodes in each row, so that their mean is an unbiased estimate.

        Rows that finish early are masked from there on. Every episode must end, as it does under
        a time limit.
        """
        checked_count("count", count)
        if self._has_stepped:
            self._reset(None)
        finished = np.zeros(self._envs.num_envs, int)
        steps = []
        while (wanted := finished < count).any():
            step = self._step(policy)
            steps.append(step._replace(mask=step.mask & wanted))
            finished += step.mask & (step.terminated | step.truncated)
        return _stacked(steps)

    def _reset(self, seed: int | None) -> None:
        self._observations = deepcopy(self._envs.reset(seed=seed)[0])
        self._resetting = np.zeros(self._envs.num_envs, bool)
        self._has_stepped = False

    def _step(self, policy: Policy) -> Rollout:
        observations, mask = self._observations, ~self._resetting
        actions = policy(observations)
        *outcome, info = self._envs.step(actions)
        # An environment or a policy may write its next result into the same memory.
        actions, reached, rewards, terminated, truncated = deepcopy((actions, *outcome))
        self._observations, self._has_stepped = reached, True
        ended = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif ended.any() and self._mode is AutoresetMode.SAME_STEP:
            reached = self._with_final(reached, info["final_obs"], ended)
        elif ended.any():
            self._observations = deepcopy(self._envs.reset(options={"reset_mask": ended})[0])
        return Rollout(observations, actions, rewards, reached, terminated, truncated, mask)

    def _with_final(self, observations: Any, final: Sequence[Any], ended: Array) -> Any:
        envs, space = self._envs, self._envs.single_observation_space
        each = enumerate(iterate(envs.observation_space, observations))
        chosen = [final[i] if ended[i] else observation for i, observation in each]
        return concatenate(space, chosen, create_empty_array(space, envs.num_envs))


def _stacked(steps: Sequence[Rollout]) -> Rollout:
    return Rollout(*_stack(steps))


def _stack(steps: Sequence[Any]) -> Any:
    if isinstance(steps[0], Mapping):
        return {key: _stack([step[key] for step in steps]) for key in steps[0]}
    if isinstance(steps[0], tuple):
        return tuple(map(_stack, zip(*steps, strict=True)))
    return np.stack(steps, axis=1)
