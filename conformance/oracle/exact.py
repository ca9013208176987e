"""An MDP's exact values and their derivatives, from power series and matrix recursions.

A derivative is in t, for the policy softmax(logits + t·direction), and entry k of a result's first
axis is order k. With a `horizon` T the return is E[Σ_{t<T} γ^t r_t + γ^T final_values[s_T]], where
`final_values` is constant and by default zero. With none it is the infinite sum.
"""

import numpy as np
from numpy.typing import ArrayLike

from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.mdp import MDP, count, table
from anyorder.errors import InputError


class Expansion:
    """The policy, the rewards, V and Q as power series. V and Q have an axis of time."""

    def __init__(
        self,
        mdp: MDP,
        logits: ArrayLike,
        direction: ArrayLike | None = None,
        orders: int = 0,
        horizon: int | None = None,
        final_values: ArrayLike | None = None,
    ) -> None:
        self.mdp, self.horizon = mdp, horizon
        self.log_policy = log_policy(mdp, logits, direction, orders)
        self.policy = series.exp(self.log_policy)
        self.rewards = series.constant(mdp.rewards, orders) - mdp.entropy_bonus * self.log_policy
        self._onward = mdp.discount * mdp.continuing
        self._moves = np.einsum("ksa,sat->kst", self.policy, self._onward)
        paid = series.multiply(self.policy, self.rewards).sum(axis=-1)
        if horizon is None:
            if final_values is not None:
                raise InputError("final_values needs a horizon")
            self.values = after = _resolve(self._moves, paid)[:, None]
        else:
            last = np.zeros(len(mdp.initial)) if final_values is None else final_values
            values = [series.constant(table("final_values", last, mdp.initial.shape), orders)]
            for _ in range(count("horizon", horizon)):
                values.append(paid + series.multiply(self._moves, values[-1], np.matmul))
            self.values = np.stack(values[::-1], axis=1)
            after = self.values[:, 1:]
        self.action_values = self.rewards[:, None] + np.einsum("sat,knt->knsa", self._onward, after)

    def visits(self) -> np.ndarray:
        """γ^t times the chance of each state at step t; summed over t if there is no horizon."""
        backwards = self._moves.transpose(0, 2, 1)
        visits = [series.constant(self.mdp.initial, len(backwards) - 1)]
        if self.horizon is None:
            return _resolve(backwards, visits[0])[:, None]
        for _ in range(self.horizon - 1):
            visits.append(series.multiply(backwards, visits[-1], np.matmul))
        return np.stack(visits, axis=1)

    def by_order(self, timed: np.ndarray) -> np.ndarray:
        """The derivatives of a series, less its axis of time if there is no horizon."""
        return series.derivatives(timed[:, 0] if self.horizon is None else timed)


def log_policy(mdp: MDP, logits: ArrayLike, direction: ArrayLike | None, orders: int) -> np.ndarray:
    """logπ as a power series."""
    shape = mdp.rewards.shape
    slope = 0.0 if direction is None else table("direction", direction, shape)
    line = series.line(table("logits", logits, shape), slope, count("orders", orders, 0))
    return series.log_softmax(line)


def _resolve(matrix: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The series x = source + matrix·x, one coefficient at a time."""
    if np.abs(np.linalg.eigvals(matrix[0])).max() > 1 - 1e-12:
        raise InputError("discount is 1 and episodes need not end, so pass a horizon")
    inverse = np.linalg.inv(np.eye(matrix.shape[-1]) - matrix[0])
    x: list[np.ndarray] = []
    for k in range(len(source)):
        x.append(inverse @ (source[k] + sum(matrix[j] @ x[k - j] for j in range(1, k + 1))))
    return np.array(x)


def values(
    mdp: MDP, logits: ArrayLike, horizon: int | None = None, final_values: ArrayLike | None = None
) -> np.ndarray:
    """V: [S], or with a horizon [horizon + 1, S], where row t is the value before step t."""
    exact = Expansion(mdp, logits, None, 0, horizon, final_values)
    return exact.by_order(exact.values)[0]


def action_values(
    mdp: MDP, logits: ArrayLike, horizon: int | None = None, final_values: ArrayLike | None = None
) -> np.ndarray:
    """Q: [S, A], or with a horizon [horizon, S, A]."""
    exact = Expansion(mdp, logits, None, 0, horizon, final_values)
    return exact.by_order(exact.action_values)[0]


def value_derivatives(
    mdp: MDP,
    logits: ArrayLike,
    direction: ArrayLike,
    orders: int,
    horizon: int | None = None,
    final_values: ArrayLike | None = None,
) -> np.ndarray:
    """Orders 0 to `orders` of `values`."""
    exact = Expansion(mdp, logits, direction, orders, horizon, final_values)
    return exact.by_order(exact.values)


def action_value_derivatives(
    mdp: MDP,
    logits: ArrayLike,
    direction: ArrayLike,
    orders: int,
    horizon: int | None = None,
    final_values: ArrayLike | None = None,
) -> np.ndarray:
    """Orders 0 to `orders` of `action_values`."""
    exact = Expansion(mdp, logits, direction, orders, horizon, final_values)
    return exact.by_order(exact.action_values)


def return_derivatives(
    mdp: MDP,
    logits: ArrayLike,
    direction: ArrayLike,
    orders: int,
    horizon: int | None = None,
    final_values: ArrayLike | None = None,
) -> np.ndarray:
    """Orders 0 to `orders` of the expected return."""
    exact = Expansion(mdp, logits, direction, orders, horizon, final_values)
    return series.derivatives(exact.values[:, 0] @ mdp.initial)


def gradient_derivatives(
    mdp: MDP,
    logits: ArrayLike,
    direction: ArrayLike,
    orders: int,
    horizon: int | None = None,
    final_values: ArrayLike | None = None,
) -> np.ndarray:
    """[orders + 1, S, A]: the return's gradient, its Hessian times `direction`, and so on."""
    exact = Expansion(mdp, logits, direction, orders, horizon, final_values)
    visits = exact.visits()[..., None]
    advantages = exact.action_values - exact.values[:, : visits.shape[1], :, None]
    # The policy gradient theorem holds at every t, so it holds for the series.
    weighted = series.multiply(visits, advantages).sum(axis=1)
    return series.derivatives(series.multiply(exact.policy, weighted))


def gradient(
    mdp: MDP, logits: ArrayLike, horizon: int | None = None, final_values: ArrayLike | None = None
) -> np.ndarray:
    """[S, A]: the gradient of the expected return in the logits."""
    still = np.zeros_like(mdp.rewards)
    return gradient_derivatives(mdp, logits, still, 0, horizon, final_values)[0]


def hessian(
    mdp: MDP, logits: ArrayLike, horizon: int | None = None, final_values: ArrayLike | None = None
) -> np.ndarray:
    """[S, A, S, A]: the Hessian of the expected return in the logits."""
    shape = mdp.rewards.shape
    basis = np.eye(mdp.rewards.size).reshape(-1, *shape)
    rows = [gradient_derivatives(mdp, logits, e, 1, horizon, final_values)[1] for e in basis]
    return np.reshape(rows, shape + shape)
