"""JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from anyorder.protocol import Array

name = "jax"
xp: Any = jnp


def owns(value: object) -> bool:
    return isinstance(value, jax.Array)


def asarray(value: Any, like: Array | None = None) -> Array:
    # An array made here is uncommitted, so it follows the others to their device.
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def stop_gradient(x: Array) -> Array:
    return jax.lax.stop_gradient(x)


def peek(x: Array) -> Any:
    if isinstance(x, jax.core.Tracer) or not x.is_fully_addressable:
        return None
    return np.asarray(x) if all(device.platform == "cpu" for device in x.devices()) else None


def gradient(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return jax.grad(function)


def gather(x: Array, index: Array) -> Array:
    return jnp.take_along_axis(x, index, axis=-1)


def scatter_add(x: Array, index: Array) -> Array:
    rows = jnp.indices(x.shape, sparse=True)[:-1]
    return jnp.zeros_like(x).at[(*rows, index)].add(x)


@jax.jit(static_argnums=(2, 3))
def recurrence(x: Array, links: Array | float, axis: int, reverse: bool) -> Array:
    def step(carry: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        y = row[0] + (row[1] * carry if reverse else carry)
        return (y if reverse else row[1] * y), y

    rows = jnp.moveaxis(x, axis, 0), jnp.moveaxis(links * jnp.ones_like(x), axis, 0)
    start = jnp.zeros_like(jnp.sum(rows[0] * rows[1], axis=0))
    return jnp.moveaxis(jax.lax.scan(step, start, rows, reverse=reverse)[1], 0, axis)
