"""Linear-Gaussian control problems: exact values and derivatives, and episodes to test them on.

With z = (s, 1), every value is a quadratic form zᵀPz, and P follows a matrix recursion. An
estimator's derivatives are polynomials in the noise, so Gauss–Hermite quadrature gives their mean.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.linalg import block_diag

from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.mdp import MAX_EPISODES, Seed, count
from anyorder.errors import InputError


@dataclass(frozen=True, eq=False)
class LQG:
    """s′ = transition·s + control·a + noise·ε, with reward −‖s‖² − action_cost·‖a‖².

    The first state is start + start_noise·ε, and the episode terminates after `horizon` steps.
    """

    transition: np.ndarray
    control: np.ndarray
    start: np.ndarray
    horizon: int
    discount: float
    action_cost: float = 0.1
    noise: float = 0.0
    start_noise: float = 0.0


class LinearPolicy(NamedTuple):
    """a = gain·s + offset + √(1 + spread·‖s‖²)·cholesky·ξ. A direction has the same fields."""

    gain: np.ndarray
    offset: np.ndarray
    cholesky: np.ndarray
    spread: float = 0.0


class Episodes(NamedTuple):
    """One episode a row. `states` is [rows, time + 1, S], and `weights` sums to one over rows."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    weights: np.ndarray

    def values(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(values, next_values)` from the quadratic forms that `values` returns."""
        z = np.concatenate([self.states, np.ones_like(self.states[..., :1])], axis=-1)
        value = np.einsum("nti,tij,ntj->nt", z, forms, z, optimize=True)
        return value[:, :-1], value[:, 1:]


def values(problem: LQG, policy: LinearPolicy) -> np.ndarray:
    """[horizon + 1, S + 1, S + 1]: the value before step t is zᵀ·result[t]·z."""
    return _value_series(problem, policy, policy, 0)[:, 0]


def return_derivatives(
    problem: LQG, policy: LinearPolicy, direction: LinearPolicy, orders: int
) -> np.ndarray:
    """Orders 0 to `orders`, in t, of the expected return of policy + t·direction."""
    z = np.append(problem.start, 1.0)
    moments = np.outer(z, z) + block_diag(problem.start_noise**2 * np.eye(len(z) - 1), 0.0)
    first = _value_series(problem, policy, direction, count("orders", orders, 0))[0]
    return series.derivatives(np.einsum("kij,ij->k", first, moments))


def _value_series(
    problem: LQG, policy: LinearPolicy, direction: LinearPolicy, orders: int
) -> np.ndarray:
    states, actions = problem.control.shape
    pairs: Any = zip(policy, direction, strict=True)
    gain, offset, factor, spread = (series.line(here, along, orders) for here, along in pairs)
    on_states, on_one = block_diag(np.eye(states), 0.0), block_diag(0 * np.eye(states), 1.0)
    # `act` takes z to the mean of y = (z, a), and `move` takes y to the mean of the next z.
    chosen = np.concatenate([gain, offset[..., None]], axis=-1)
    act = np.concatenate([series.constant(np.eye(states + 1), orders), chosen], axis=1)
    move = np.c_[block_diag(problem.transition, 1.0), np.r_[problem.control, [[0.0] * actions]]]
    reward = series.constant(-block_diag(on_states, problem.action_cost * np.eye(actions)), orders)
    covariance = series.multiply(factor, factor.mT, np.matmul)
    width = series.constant(on_one, orders) + spread[:, None, None] * on_states
    forms = [np.zeros((orders + 1, states + 1, states + 1))]
    for _ in range(problem.horizon):
        shaken = problem.noise**2 * np.einsum("kij,ij->k", forms[-1], on_states)
        q = reward + problem.discount * move.T @ (forms[-1] + shaken[:, None, None] * on_one) @ move
        at_mean = series.multiply(act.mT, series.multiply(q, act, np.matmul), np.matmul)
        explored = series.multiply(q[:, -actions:, -actions:], covariance).sum(axis=(1, 2))
        forms.append(at_mean + series.multiply(explored, width))
    return np.array(forms[::-1])


def sample_episodes(problem: LQG, policy: LinearPolicy, rows: int, seed: Seed) -> Episodes:
    """`rows` independent episodes."""
    draws = np.random.default_rng(seed).normal(size=(count("rows", rows), _dimensions(problem)))
    return _run(problem, policy, draws, np.full(rows, 1 / rows))


def quadrature_episodes(problem: LQG, policy: LinearPolicy, nodes: int) -> Episodes:
    """Episodes whose weighted sum is the mean of any polynomial of degree below 2·`nodes`."""
    dimensions = _dimensions(problem)
    if count("nodes", nodes) ** dimensions > MAX_EPISODES:
        raise InputError(f"{nodes} nodes for each of {dimensions} noises is too many episodes")
    points, weights = hermegauss(nodes)
    grid = np.stack(np.meshgrid(*[points] * dimensions, indexing="ij"), axis=-1)
    products = reduce(np.multiply.outer, [weights / weights.sum()] * dimensions)
    return _run(problem, policy, grid.reshape(-1, dimensions), products.ravel())


def _dimensions(problem: LQG) -> int:
    """The number of scalar noises that matter. The last state's does not: its value is zero."""
    states, actions = problem.control.shape
    shaken = bool(problem.start_noise) + bool(problem.noise) * (problem.horizon - 1)
    return problem.horizon * actions + shaken * states


def _run(problem: LQG, policy: LinearPolicy, draws: np.ndarray, weights: np.ndarray) -> Episodes:
    columns, rows = iter(draws.T), len(draws)

    def noise(size: int, scale: float) -> np.ndarray:
        if not scale:
            return np.zeros((rows, size))
        return scale * np.stack([next(columns) for _ in range(size)], axis=-1)

    state_size, action_size = problem.control.shape
    states, actions = [problem.start + noise(state_size, problem.start_noise)], []
    for left in reversed(range(problem.horizon)):
        state = states[-1]
        width = np.sqrt(1 + policy.spread * np.square(state).sum(axis=-1, keepdims=True))
        explored = width * noise(action_size, 1.0) @ policy.cholesky.T
        actions.append(state @ policy.gain.T + policy.offset + explored)
        moved = state @ problem.transition.T + actions[-1] @ problem.control.T
        states.append(moved + noise(state_size, problem.noise if left else 0.0))
    visited, taken = np.stack(states, axis=1), np.stack(actions, axis=1)
    cost = np.square(visited[:, :-1]).sum(-1) + problem.action_cost * np.square(taken).sum(-1)
    return Episodes(visited, taken, -cost, weights)
