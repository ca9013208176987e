"""NumPy, differentiated by HIPS autograd."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import autograd
import numpy as np
from autograd.extend import Box, defjvp, defvjp, primitive
from autograd.tracer import getval

from anyorder.backends import _numpy_namespace
from anyorder.backends._recurrence import Recurrence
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

    return _kernel.solve(x, links._replace(rate=rate), reverse)


def _delay(x: Array, lag: int, axis: int) -> Array:
    source = np.arange(x.shape[axis]).reshape(-1, *[1] * (-axis - 1)) - lag
    return xp.where((source >= 0) & (source < len(source)), xp.roll(x, lag, axis=axis), 0.0)


def _pull_back(argument: int, _: Array, x: Array, rate: Array, links: Links, reverse: bool) -> Any:
    links = links._replace(rate=rate)
    return lambda g: _formulas.pull_back(recurrence, g, x, links, reverse, argument == 1)[argument]


def _push_rate(g: Array, y: Array, _: Array, rate: Array, links: Links, reverse: bool) -> Array:
    return _solve(g * _formulas.rate_source(y, links, reverse), rate, links, reverse)


_formulas = Recurrence(xp, _delay)
defvjp(_solve, partial(_pull_back, 0), partial(_pull_back, 1))
defjvp(_solve, "same", _push_rate)


def gather(x: Array, index: Array) -> Array:
    return x[(*np.indices(x.shape, sparse=True)[:-1], index)]


@primitive
def scatter_add(x: Array, index: Array) -> Array:
    rows = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)
    sums = np.bincount((rows * x.shape[-1] + index).ravel(), x.ravel(), minlength=x.size)
    return sums.reshape(x.shape).astype(x.dtype)


defvjp(scatter_add, lambda _, x, index: lambda g: gather(g, index))
defjvp(scatter_add, "same")
