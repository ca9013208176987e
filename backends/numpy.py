"""NumPy, differentiated by HIPS autograd."""

import math
from collections.abc import Callable
from typing import Any

import autograd
import numpy as np
from autograd.extend import Box, defjvp, defvjp, primitive
from autograd.tracer import getval

from anyorder.backends import _numpy_namespace
from anyorder.protocol import Array, Links

name = "numpy"
xp: Any = _numpy_namespace


def owns(value: object) -> bool:
    return type(value) is np.ndarray or isinstance(value, Box)


def asarray(value: Any, like: Array | None = None) -> Array:
    return value if isinstance(value, Box) else np.asarray(value)


def stop_gradient(x: Array) -> Array:
    return getval(x)


def peek(x: Array) -> Any:
    return np.asarray(getval(x))


def gradient(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return autograd.grad(function)


def recurrence(x: Array, links: Links, reverse: bool) -> Array:
    return _solve(x, links.rate, links, reverse)


@primitive
def _solve(x: Array, rate: Array | float, links: Links, reverse: bool) -> Array:
    from anyorder.backends import _kernel  # importing numba takes a moment

    return _kernel.solve(np.asarray(x), links._replace(rate=float(rate)), reverse)


def _rate_source(y: Array, links: Links, reverse: bool) -> Array:
    """What a unit change of the rate adds to x, given the solution y."""
    axis, shape = links.axis, np.zeros(y.shape, y.dtype)
    scaled = links._replace(rate=1.0).weights(np, shape) - links._replace(rate=0.0).weights(
        np, shape
    )
    np.moveaxis(scaled, axis, 0)[-1:] = 0  # the last step leads nowhere
    return scaled * xp.roll(y, -1, axis=axis) if reverse else xp.roll(scaled * y, 1, axis=axis)


defvjp(
    _solve,
    lambda _, x, rate, links, reverse: lambda g: _solve(g, rate, links, not reverse),
    lambda y, x, rate, links, reverse: (
        lambda g: xp.sum(_solve(g, rate, links, not reverse) * _rate_source(y, links, reverse))
    ),
)
defjvp(
    _solve,
    "same",
    lambda g, y, x, rate, links, reverse: _solve(
        g * _rate_source(y, links, reverse), rate, links, reverse
    ),
)


def gather(x: Array, index: Array) -> Array:
    return x[(*np.indices(x.shape, sparse=True)[:-1], index)]


@primitive
def scatter_add(x: Array, index: Array) -> Array:
    rows = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)
    sums = np.bincount((rows * x.shape[-1] + index).ravel(), x.ravel(), minlength=x.size)
    return sums.reshape(x.shape).astype(x.dtype)


defvjp(scatter_add, lambda _, x, index: lambda g: gather(g, index))
defjvp(scatter_add, "same")
