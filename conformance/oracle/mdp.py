"""Tabular MDPs under a softmax policy, and their episodes: sampled, or all of them."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from anyorder.errors import InputError

MAX_EPISODES = 2_000_000

Seed = int | np.random.Generator


@dataclass(frozen=True, eq=False)
class MDP:
    """S states and A actions.

    Attributes:
        initial: [S], the distribution of the first state.
        transitions: [S, A, S], the distribution of the next state.
        rewards: [S, A].
        discount: γ.
        terminal: The states that end an episode when it enters them.
        entropy_bonus: α. Each reward gains −α·logπ(a|s), and so depends on the logits.
    """

    initial: np.ndarray
    transitions: np.ndarray
    rewards: np.ndarray
    discount: float
    terminal: tuple[int, ...] = ()
    entropy_bonus: float = 0.0

    def __post_init__(self) -> None:
        if np.ndim(self.rewards) != 2:
            raise InputError(f"rewards must be [states, actions], but is {np.shape(self.rewards)}")
        states, actions = np.shape(self.rewards)
        object.__setattr__(self, "rewards", table("rewards", self.rewards, (states, actions)))
        for name, shape in (("initial", (states,)), ("transitions", (states, actions, states))):
            chances = table(name, getattr(self, name), shape)
            if (chances < 0).any() or not np.allclose(chances.sum(axis=-1), 1):
                raise InputError(f"{name} must hold probabilities that sum to 1 on its last axis")
            object.__setattr__(self, name, chances)
        if not 0 <= self.discount <= 1:
            raise InputError(f"discount must be in [0, 1], but is {self.discount}")
        if not all(isinstance(s, Integral) and 0 <= s < states for s in self.terminal):
            raise InputError(f"terminal must list states below {states}, but is {self.terminal}")

    @property
    def continuing(self) -> np.ndarray:
        """[S, A, S]: the chance of each next state, or zero where it ends the episode."""
        return self.transitions * ~np.isin(np.arange(len(self.initial)), self.terminal)


class Episodes(NamedTuple):
    """One episode a row, padded on the right. Each array is [rows, time], but for `weights`.

    Attributes:
        rewards: With the entropy bonus, if any, of the policy that acted.
        weights: [rows]. They sum to one: each episode's probability, or 1/rows for a sample.
    """

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    mask: np.ndarray
    weights: np.ndarray

    def values(self, critic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(values, next_values)` from a table that is [S], or [time + 1, S] by step."""
        time = np.arange(self.states.shape[1])
        critic = np.broadcast_to(critic, (len(time) + 1, np.shape(critic)[-1]))
        return critic[time, self.states], critic[time + 1, self.next_states]


def random_mdp(seed: Seed, states: int = 5, actions: int = 4, discount: float = 0.95) -> MDP:
    """An MDP as in Farquhar et al. (2019).

    Each state and action leads to a random subset of the states, with random weights. A reward
    depends on the state alone, with mean 5 and deviation 10. The first state is uniform.
    """
    shape = (count("states", states), count("actions", actions), states)
    rng = np.random.default_rng(seed)
    draws = rng.random(shape)
    reached = (draws > rng.random((*shape[:2], 1))) | (draws == draws.max(axis=-1, keepdims=True))
    weights = reached * rng.random(shape)
    rewards = np.repeat(rng.normal(5, 10, (states, 1)), actions, axis=1)
    return MDP(np.full(states, 1 / states), weights / weights.sum(-1)[..., None], rewards, discount)


def policy(mdp: MDP, logits: ArrayLike) -> np.ndarray:
    """[S, A]: π(a|s), the softmax of each state's logits."""
    return softmax(table("logits", logits, mdp.rewards.shape), axis=-1)


def sample_episodes(mdp: MDP, logits: ArrayLike, horizon: int, rows: int, seed: Seed) -> Episodes:
    """`rows` independent episodes, cut after `horizon` steps."""
    rng, chances = np.random.default_rng(seed), policy(mdp, logits)
    states = np.empty((count("horizon", horizon) + 1, count("rows", rows)), np.intp)
    actions = np.empty((horizon, rows), np.intp)
    # A draw is the number of cumulative probabilities, bar the last, that a uniform exceeds.
    act, move = (np.cumsum(p, -1)[..., :-1].T.copy() for p in (chances, mdp.transitions))
    states[0] = rng.choice(len(mdp.initial), rows, p=mdp.initial / mdp.initial.sum())
    for t in range(horizon):
        actions[t] = (rng.random(rows) >= act[:, states[t]]).sum(axis=0)
        states[t + 1] = (rng.random(rows) >= move[:, actions[t], states[t]]).sum(axis=0)
    return _episodes(mdp, chances, states.T.copy(), actions.T.copy(), np.full(rows, 1 / rows))


def enumerate_episodes(mdp: MDP, logits: ArrayLike, horizon: int) -> Episodes:
    """Every episode of up to `horizon` steps that can happen, weighted by its probability."""
    chances = policy(mdp, logits)
    states = np.flatnonzero(mdp.initial)[:, None]
    actions, weights = states[:, :0], mdp.initial[states[:, 0]]
    outcomes = chances[..., None] * mdp.transitions
    for t in range(count("horizon", horizon)):
        if (outcomes > 0).sum(axis=(1, 2))[states[:, -1]].sum() > MAX_EPISODES:
            raise InputError(f"horizon {horizon} gives more than {MAX_EPISODES:,} episodes")
        row, action, state = np.nonzero(outcomes[states[:, -1]])
        weights = weights[row] * outcomes[states[row, -1], action, state]
        states, actions = np.c_[states[row], state], np.c_[actions[row], action]
        if t == 0:  # From now on, an episode in a terminal state is over and has one filler.
            for end in mdp.terminal:
                outcomes[end] = 0
                outcomes[end, 0, end] = 1
    return _episodes(mdp, chances, states, actions, weights)


def _episodes(
    mdp: MDP, chances: np.ndarray, visited: np.ndarray, actions: np.ndarray, weights: np.ndarray
) -> Episodes:
    states, next_states = visited[:, :-1], visited[:, 1:]
    ends = np.isin(next_states, mdp.terminal)
    mask = np.cumsum(ends, axis=1) == ends
    rewards = (mdp.rewards - mdp.entropy_bonus * np.log(chances))[states, actions]
    return Episodes(states, actions, rewards * mask, next_states, ends & mask, mask, weights)


def table(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    """`value` as a finite float64 array with one of these shapes."""
    array = np.asarray(value, np.float64)
    if array.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"{name} must have shape {wanted}, but has {list(array.shape)}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    return array


def count(name: str, value: Any, least: int = 1) -> int:
    """`value` as a whole number."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}, but is {value!r}")
    return int(value)
