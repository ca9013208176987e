"""An environment whose every step can be checked by eye, and rlax as a second opinion."""

import gymnasium
import jax
import numpy as np
import rlax
from gymnasium import spaces

LIMIT = 4
RATES = {"discount": 0.9, "gae_lambda": 0.8}


class Counter(gymnasium.Env):
    """Shows (steps taken, a random number), and pays one plus the new number. Ends at random."""

    observation_space = spaces.Box(0, LIMIT, (2,), np.float32)

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Discrete(3)
        self.history = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.random()], np.float32)
        return self.state, {}

    def step(self, action):
        before = self.state
        self.state = np.array([before[0] + 1, self.np_random.random()], np.float32)
        reward = 1 + float(self.state[1])
        terminated, truncated = bool(self.state[1] < 0.25), bool(self.state[0] == LIMIT)
        self.history.append((before, np.array(action), reward, self.state, terminated, truncated))
        return self.state, reward, terminated, truncated, {}

    def record(self):
        """Observations, actions, rewards, next observations, terminated and truncated."""
        return [np.array(column) for column in zip(*self.history, strict=True)]


def as_dict(env):
    space = spaces.Dict(count=spaces.Discrete(LIMIT + 1), number=spaces.Box(0, 1, (1,), np.float32))
    return gymnasium.wrappers.TransformObservation(
        env, lambda state: {"count": int(state[0]), "number": state[1:]}, space
    )


def critic(observations):
    return np.cos(observations[..., 0]) + 2 * observations[..., 1]


_rlax_gae = jax.jit(rlax.truncated_generalized_advantage_estimation)


def rlax_advantages(rewards, values, next_values, terminated, truncated):
    """One row's advantages. rlax has no time limits, so it is given one episode at a time."""
    edges = np.flatnonzero((terminated | truncated)[:-1]) + 1
    advantages = []
    for steps in np.split(np.arange(len(rewards)), edges):
        discounts = RATES["discount"] * ~terminated[steps]
        all_values = np.append(values[steps], next_values[steps[-1]]).astype(float)
        paid = rewards[steps].astype(float)
        advantages.append(_rlax_gae(paid, discounts, RATES["gae_lambda"], all_values))
    return np.concatenate(advantages)
