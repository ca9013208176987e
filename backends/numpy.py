"""NumPy, differentiated by HIPS autograd."""

import math
from collections.abc import Callable
from typing import Any

import autograd
import numpy as np
from autograd.extend import Box, defjvp, defvjp, primitive
from autograd.numpy.numpy_vjps import unbroadcast
from autograd.tracer import getval

from anyorder.backends import _numpy_namespace
from anyorder.protocol import Array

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


@primitive
def recurrence(x: Array, links: Array | float, axis: int, reverse: bool) -> Array:
    from anyorder.backends import _kernel  # importing numba takes a moment

    return _kernel.solve(np.asarray(x), links, axis, reverse)


def _delay(x: Array, lag: int, axis: int) -> Array:
    inside = np.ones(x.shape[axis:][:1] + (1,) * (-axis - 1), np.bool_)
    inside[slice(lag) if lag > 0 else slice(lag, None)] = False
    return xp.where(inside, xp.roll(x, lag, axis=axis), 0.0)


def _links_vjp(y: Array, x: Array, links: Array, axis: int, reverse: bool) -> Array:
    def pull_back(g: Array) -> Array:
        adjoint = recurrence(g, links, axis, not reverse)
        early, late = (adjoint, y) if reverse else (y, adjoint)
        return unbroadcast(early * _delay(late, -1, axis), xp.metadata(links))

    return pull_back


def _links_jvp(g: Array, y: Array, x: Array, links: Array, axis: int, reverse: bool) -> Array:
    source = g * _delay(y, -1, axis) if reverse else _delay(g * y, 1, axis)
    return recurrence(source, links, axis, reverse)


defvjp(
    recurrence,
    lambda _, x, links, axis, reverse: lambda g: recurrence(g, links, axis, not reverse),
    _links_vjp,
)
defjvp(recurrence, "same", _links_jvp)


def gather(x: Array, index: Array) -> Array:
    return x[(*np.indices(x.shape, sparse=True)[:-1], index)]


@primitive
def scatter_add(x: Array, index: Array) -> Array:
    rows = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)
    sums = np.bincount((rows * x.shape[-1] + index).ravel(), x.ravel(), minlength=x.size)
    return sums.reshape(x.shape).astype(x.dtype)


defvjp(scatter_add, lambda _, x, index: lambda g: gather(g, index))
defjvp(scatter_add, "same")
