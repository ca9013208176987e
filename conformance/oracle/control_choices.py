"""A process with five kinds of binary choice, each with its own control variate, enumerated.

`goal` is drawn once. At each step `first` and then `second` move both the reward and the state,
`now` moves the reward alone and `later` the state alone.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from anyorder.conformance.oracle import series

NAMES = ("goal", "first", "second", "now", "later")
"""In the order in which an estimator chains them."""

HORIZON = 2
DISCOUNT = 0.9


class Choice(NamedTuple):
    """Arrays over [rows, time], or [rows] for the goal; `logit` is that of outcome 1.

    Attributes:
        slope: The derivative of the logit in the parameter t.
        table: An arbitrary ψ of both outcomes, on one more axis.
    """

    taken: np.ndarray
    logit: np.ndarray
    slope: np.ndarray
    table: np.ndarray

    def log_prob(self, orders: int = 0, at: float = 0.0) -> np.ndarray:
        """logπ of what was taken, as a power series around t = `at`."""
        logit = series.line(self.logit + at * self.slope, self.slope, orders)
        both = series.log_softmax(np.stack([np.zeros_like(logit), logit], axis=-1))
        return np.where(self.taken, both[..., 1], both[..., 0])


class Process(NamedTuple):
    """Every episode, one a row."""

    choices: dict[str, Choice]
    states: np.ndarray
    rewards: np.ndarray

    def chances(self, orders: int = 0, at: float = 0.0) -> np.ndarray:
        """Each row's probability, as a power series around t = `at`."""
        logs = [choice.log_prob(orders, at) for choice in self.choices.values()]
        by_row = [x.reshape(orders + 1, len(self.rewards), -1) for x in logs]
        return series.exp(np.concatenate(by_row, axis=-1).sum(axis=-1))

    def return_derivatives(self, orders: int) -> np.ndarray:
        """Orders 0 to `orders` of the expected return, at t = 0."""
        returns = self.rewards @ DISCOUNT ** np.arange(HORIZON)
        return series.derivatives(self.chances(orders) @ returns)


def process() -> Process:
    """The process, with dependencies as in the module's docstring and otherwise arbitrary."""
    outcomes = np.array(list(product([0, 1], repeat=1 + 4 * HORIZON)))
    goal = outcomes[:, :1]
    first, second, now, later = outcomes[:, 1:].reshape(-1, 4, HORIZON).transpose(1, 0, 2)
    push = first - 0.7 * second * later + 0.4 * later
    states = 0.3 + np.cumsum(push, axis=1) - push
    rewards = np.sin(2 * states + goal) + first * (1 - second) + now * (states - goal + second)

    def choice(taken: np.ndarray, read: np.ndarray, read_by_psi: np.ndarray) -> Choice:
        table = np.stack([np.cos(3 * read_by_psi), 2 - read_by_psi], axis=-1)
        return Choice(taken, np.sin(read) - 0.2, 0.5 + np.cos(2 * read), table)

    nothing = np.full(len(goal), 0.6)
    choices = (
        choice(goal[:, 0], nothing, nothing),
        choice(first, states + goal, states - goal + now),
        choice(second, states - first, states + 2 * first),
        choice(now, 2 * states, states + first),
        choice(later, 1 - states, states + second),
    )
    return Process(dict(zip(NAMES, choices, strict=True)), states, rewards)
