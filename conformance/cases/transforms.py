"""The batch that the transform cases differentiate, and its exact derivatives.

It has packed episodes, both kinds of end, masked steps that hold NaN, and log-probs that are not
linear in θ. Its objective adds the plain functions to a compiled objective with a control variate
and rewards that depend on θ, so that each transform meets every fast path.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import anyorder as ao
from anyorder.conformance.case import Comparison
from anyorder.conformance.harness import Harness
from anyorder.conformance.oracle import series, stepwise
from anyorder.protocol import Array

ORDERS = 3
RATES: dict[str, Any] = {"discount": 0.9, "gae_lambda": 0.7, "dice_lambda": 0.8}
_RATE_SLOPES = {"discount": 0.1, "gae_lambda": -0.3, "dice_lambda": 0.2}


class Data(NamedTuple):
    """Arrays of shape [rows, time]."""

    slopes: Array
    offsets: Array
    rewards: Array
    values: Array
    next_values: Array
    terminated: Array
    truncated: Array
    mask: Array


def host_data(rows: int = 3, length: int = 6) -> Data:
    """A seeded batch as NumPy arrays."""
    random = np.random.default_rng(rows * length)
    slopes, offsets, rewards, values, next_values = random.normal(size=(5, rows, length))
    place = np.arange(rows * length).reshape(rows, length)
    terminated, truncated, mask = place % 7 == 2, place % 11 == 3, place % 8 != 0
    values[~mask] = next_values[~mask | terminated] = np.nan
    return Data(slopes, offsets, rewards, values, next_values, terminated, truncated, mask)


def rates_along(theta: Any, at: float = 0.0) -> dict[str, Any]:
    """Rates that move with θ, so that derivatives along θ include the mixed ones."""
    return {name: rate + _RATE_SLOPES[name] * (theta - at) for name, rate in RATES.items()}


class Problem:
    """The objective, as a function of a scalar θ and the data."""

    def __init__(self, harness: Harness) -> None:
        self.harness, self._xp = harness, harness.xp
        self.data = self.converted(host_data())
        graph, estimator = ao.graphs.controlled_mdp(), ao.LoadedDiCE(**RATES)
        self._compiled = ao.compile(graph, estimator, harness.backend)

    def converted(self, data: Data) -> Data:
        """`data` as the backend's arrays."""
        return Data(*map(self.harness.array, data))

    def __call__(self, theta: Array, data: Data | None = None) -> Array:
        data = self.data if data is None else data
        return self.of_logits(theta * data.slopes + data.offsets, data)

    def of_logits(self, logits: Array, data: Data) -> Array:
        """The objective, given what a model made of θ."""
        advantages = ao.gae(
            data.rewards,
            data.values,
            data.next_values,
            discount=RATES["discount"],
            gae_lambda=RATES["gae_lambda"],
            terminated=data.terminated,
            truncated=data.truncated,
            mask=data.mask,
        )
        plain = ao.loaded_dice(
            self._log_probs(logits),
            advantages,
            discount=RATES["discount"],
            dice_lambda=RATES["dice_lambda"],
            terminated=data.terminated,
            truncated=data.truncated,
            mask=data.mask,
            reduce="sum",
        )
        return plain + self._controlled(logits, data, {})

    def with_rates(self, theta: Array, rates: dict[str, Array]) -> Array:
        """The compiled part alone, with rates that are arrays."""
        return self._controlled(theta * self.data.slopes + self.data.offsets, self.data, rates)

    def _log_probs(self, logits: Array) -> Array:
        return -self._xp.log(1 + self._xp.exp(logits))

    def _controlled(self, logits: Array, data: Data, rates: dict[str, Array]) -> Array:
        log_probs = self._log_probs(logits)
        return self._compiled(
            a=log_probs,
            r=data.rewards - 0.5 * log_probs,
            v=(data.values, data.next_values),
            c=ao.ControlVariate(logits * logits, logits * log_probs),
            terminated=data.terminated,
            truncated=data.truncated,
            mask=data.mask,
            reduce="sum",
            **rates,
        )


def exact(at: float = 0.0, data: Data | None = None) -> np.ndarray:
    """Orders 0 to 3 of `Problem.__call__`."""
    controlled = _series(at, data or host_data())
    zeros = 0 * controlled.sampled
    rewards = series.constant((data or host_data()).rewards, ORDERS)
    plain = controlled._replace(rewards=rewards, sampled=zeros, expected=zeros)
    rates = [series.constant(rate, ORDERS) for rate in RATES.values()]
    without_value = stepwise.summed_objective(plain, *rates) * (np.arange(ORDERS + 1) > 0)
    return without_value + stepwise.summed_objective(controlled, *rates)


def exact_with_rates(at: float = 0.0) -> np.ndarray:
    """Orders 0 to 3 of `Problem.with_rates(θ, rates_along(θ))`."""
    rates = [
        series.line(rate, _RATE_SLOPES[name], ORDERS) for name, rate in rates_along(at).items()
    ]
    return stepwise.summed_objective(_series(at, host_data()), *rates)


def _series(at: float, data: Data) -> stepwise.Steps:
    logits = series.line(at * data.slopes + data.offsets, data.slopes, ORDERS)
    log_probs = -series.log(series.constant(np.ones_like(logits[0]), ORDERS) + series.exp(logits))
    rewards = series.constant(data.rewards, ORDERS) - 0.5 * log_probs
    variate = series.multiply(logits, logits), series.multiply(logits, log_probs)
    return stepwise.Steps(log_probs, rewards, *variate, *data[3:])


def tower(function: Callable[..., Any], modes: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """A function that gives orders 0 to len(modes), innermost mode first, in one pass.

    Each mode turns a function of θ that gives a tuple into one that appends its last's derivative.
    """

    def orders(theta: Array) -> Any:
        return (function(theta),)

    for mode in modes:
        orders = mode(orders)
    return orders


def compared(
    harness: Harness, found: Sequence[Array], expected: Any, label: str = "", **limits: float
) -> Iterator[Comparison]:
    """Entry k of each is order k."""
    for order, actual in enumerate(found):
        yield Comparison(order, expected[order], harness.host(actual), label, **limits)
