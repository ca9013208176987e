"""The members of the backend protocol, one at a time. Everything else is built on them."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from anyorder.conformance.batch import ORDERS, SHAPE
from anyorder.conformance.case import FLOAT32_TOLERANCE, Case, Check, Comparison
from anyorder.conformance.harness import Harness
from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.samples import recurrence
from anyorder.protocol import Array, Links

NAMESPACE = (
    *("bool", "float32", "float64", "int32", "astype", "finfo", "isdtype", "ones_like", "where"),
    *("abs", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "max", "sum", "matmul"),
    *("expand_dims", "matrix_transpose", "moveaxis", "reshape", "stack"),
)
"""What `xp` must have."""


def _namespace(harness: Harness) -> Iterator[Comparison]:
    missing = [name for name in NAMESPACE if not hasattr(harness.xp, name)]
    yield Comparison(0, 0, len(missing), f"members missing from xp: {missing}")


def _arrays(harness: Harness) -> Iterator[Comparison]:
    backend = harness.backend
    for name in ("float64", "float32", "int32", "bool"):
        values = (np.arange(np.prod(SHAPE)).reshape(SHAPE) / 3).astype(name)
        array = harness.array(values)
        yield Comparison(0, True, backend.owns(array), f"owns its own {name} array")
        yield Comparison(0, True, array.dtype == getattr(harness.xp, name), f"{name} is kept")
        kept = np.array_equal(harness.host(backend.asarray(array, array)), values)
        yield Comparison(0, True, kept, f"{name} values are kept")
    yield Comparison(0, False, backend.owns([1.0]), "owns a list")


def _gradient(harness: Harness) -> Iterator[Comparison]:
    xp, gradient = harness.xp, harness.backend.gradient
    yield from harness.compare(lambda t: xp.exp(2 * t), [1, 2, 4, 8, 16], "exp(2t)")
    with warnings.catch_warnings(action="ignore"):  # autograd remarks on a constant function
        square = harness.compare(lambda t: t * t, [9, 6, 2, 0, 0], "t² at 3", at=3.0)
    yield from square
    # The inner derivative, 2t³, is in x alone although x and t hold the same array.
    yield from harness.compare(
        lambda t: gradient(lambda x: x * x * t * t)(t), [2, 6, 12, 12], "a closure", at=1.0
    )
    column = np.linspace(-1, 1, ORDERS + 1)[:, None]
    slopes = gradient(lambda x: xp.sum(xp.exp(x)))(harness.array(column))
    yield Comparison(1, np.exp(column), harness.host(slopes), "an array")


def _stop_gradient(harness: Harness) -> list[Comparison]:
    xp, stop_gradient = harness.xp, harness.backend.stop_gradient
    return harness.compare(lambda t: xp.exp(t) * stop_gradient(xp.exp(t)), [1] * (ORDERS + 1))


def _recurrence(axis: int, reverse: bool, harness: Harness) -> list[Comparison]:
    """Σ exp(y), where the inputs and the rate both depend on t, with ends and a mask."""
    xp, solve, rng = harness.xp, harness.backend.recurrence, np.random.default_rng(0)
    x, slope = rng.uniform(-0.5, 0.5, (2, *SHAPE))
    ended, mask = rng.random(SHAPE) < 0.2, rng.random(SHAPE) < 0.8
    own_x, own_slope, own_ended, own_mask = map(harness.array, (x, slope, ended, mask))

    def function(t: Array) -> Array:
        links = Links(0.7 + t, axis, own_ended, own_mask)
        return xp.sum(xp.exp(solve(own_x + t * own_slope, links, reverse)))

    links = series.line(np.where(mask, 0.7 * ~ended, 1.0), mask & ~ended, ORDERS)
    y = recurrence(series.line(x, slope, ORDERS), links, axis, reverse)
    expected = series.derivatives(series.exp(y).sum(axis=(1, 2, 3)))
    return harness.compare(function, expected, staged=True)


def _recurrence_sizes(harness: Harness) -> Iterator[Comparison]:
    """Values only: long rows, a single step, a middle axis, and rates of 0 and 1."""
    rng = np.random.default_rng(0)
    for shape, axis, rate, reverse, ends, dtype in [
        ((1,), -1, 0.5, False, True, np.float64),
        ((2, 37, 3), -2, 0.0, True, False, np.float64),
        ((2, 37, 3), -2, 1.0, False, False, np.float64),
        ((3, 700), -1, 0.99, True, True, np.float64),
        ((700, 3), -2, 0.99, False, True, np.float32),
    ]:
        x, ended = rng.normal(size=shape).astype(dtype), (rng.random(shape) < 0.01) & ends
        links = Links(rate, axis, harness.array(ended) if ends else None)
        y = harness.host(harness.backend.recurrence(harness.array(x), links, reverse))
        [expected] = recurrence(x[None], rate * ~ended[None], axis, reverse)
        label = f"largest error in {x.dtype} of shape {list(shape)}, rate {rate}"
        limits = {} if dtype == np.float64 else {"tolerance": FLOAT32_TOLERANCE}
        worst = np.unravel_index(np.abs(y - expected).argmax(), shape)
        yield Comparison(0, expected[worst], y[worst], label, floor=1.0, **limits)


def _gather_and_scatter(harness: Harness) -> Iterator[Comparison]:
    rng, backend = np.random.default_rng(0), harness.backend
    x, index = rng.normal(size=SHAPE), rng.integers(SHAPE[-1], size=SHAPE, dtype=np.int32)
    chosen = index[..., None] == np.arange(SHAPE[-1])
    for name, expected in [
        ("gather", np.einsum("...tk,...k->...t", chosen, x)),
        ("scatter_add", np.einsum("...tk,...t->...k", chosen, x)),
    ]:
        actual = harness.host(getattr(backend, name)(harness.array(x), harness.array(index)))
        yield Comparison(0, 0, np.abs(actual - expected).max(), f"{name}'s error", floor=1.0)


def cases() -> Iterator[Case]:
    checks: dict[str, Check] = {
        "namespace": _namespace,
        "arrays": _arrays,
        "gradient": _gradient,
        "stop-gradient": _stop_gradient,
        "recurrence-forward": partial(_recurrence, -1, False),
        "recurrence-reverse-time-major": partial(_recurrence, -3, True),
        "recurrence-sizes": _recurrence_sizes,
        "gather-and-scatter": _gather_and_scatter,
    }
    for name, check in checks.items():
        yield Case(f"primitives/{name}", check, gate=True)
