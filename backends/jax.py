"""JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from anyorder.backends import _jax_hints, _jax_recurrence
from anyorder.protocol import Array

name = "jax"
xp: Any = jnp
recurrence = _jax_recurrence.recurrence
zero_valued, stationary = _jax_hints.zero_valued, _jax_hints.stationary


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


def time_first(x: Array, axis: int) -> Array:
    # Left inline, the transpose is fused into each reader, which then cannot be vectorised.
    with set_xla_metadata(inlineable="false"):
        return jax.jit(jnp.moveaxis, static_argnums=(1, 2))(x, axis, 0)


def gather(x: Array, index: Array) -> Array:
    return jnp.take_along_axis(x, index, axis=-1)


def scatter_add(x: Array, index: Array) -> Array:
    rows = jnp.indices(x.shape, sparse=True)[:-1]
    return jnp.zeros_like(x).at[(*rows, index)].add(x)
