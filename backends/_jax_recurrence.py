"""The linear recurrence as a JAX primitive: linear, so that its transpose is itself reversed."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from anyorder.backends import _jax_solvers
from anyorder.backends._jax_solvers import CUT, DECAY, PASS, weights
from anyorder.backends._recurrence import Recurrence
from anyorder.protocol import Array, Links


@partial(jax.jit, static_argnames=("axis", "reverse"), inline=True)
def _bind(x: Array, rate: Array, ended: Any, mask: Any, axis: int, reverse: bool) -> Array:
    kinds = jnp.full_like(x, DECAY, jnp.uint8)
    if ended is not None:
        kinds = jnp.where(ended, CUT, kinds)
    if mask is not None:
        kinds = jnp.where(mask, kinds, PASS)
    rate = jnp.asarray(rate, x.dtype)
    # XLA folds this away. It gives x the result's type when only the links vary over devices.
    x = x + jnp.zeros_like(weights(rate, kinds))
    return _solve.bind(x, rate, kinds, axis=axis, reverse=reverse)


def recurrence(x: Array, links: Links, reverse: bool) -> Array:
    """`Backend.recurrence`."""
    if links.is_cumsum:
        return lax.cumsum(x, links.axis % x.ndim, reverse)
    return _bind(x, links.rate, links.ended, links.mask, links.axis, reverse)


def _rate_tangent(
    tangent: Array, y: Array, x: Array, rate: Array, kinds: Array, *, axis: int, reverse: bool
) -> Array:
    links = Links(rate, axis, ended=kinds == CUT, mask=kinds != PASS)
    source = Recurrence(jnp, _delay).rate_source(y, links, reverse)
    return _solve.bind(tangent * source, rate, kinds, axis=axis, reverse=reverse)


def _delay(x: Array, lag: int, axis: int) -> Array:
    padding = [(lag, -lag, 0) if each == axis else (0, 0, 0) for each in range(-x.ndim, 0)]
    return lax.pad(x, jnp.zeros((), x.dtype), padding)


def _transpose(
    cotangent: Any, x: Any, rate: Array, kinds: Array, *, axis: int, reverse: bool
) -> Any:
    if not isinstance(cotangent, ad.Zero):
        cotangent = _solve.bind(cotangent, rate, kinds, axis=axis, reverse=not reverse)
    return cotangent, None, None


def _batch(arrays: Any, dims: Any, *, axis: int, reverse: bool) -> tuple[Array, int]:
    # `axis` counts from the end, so a new leading axis leaves it alone.
    x, rate, kinds = arrays
    if dims[1] is None and rate.ndim == 0:
        x, kinds = jax.vmap(lambda *both: both, (dims[0], dims[2]))(x, kinds)
    else:  # each row gets its own rate
        spread = jax.vmap(lambda x, rate, kinds: (x, rate * jnp.ones_like(x), kinds), tuple(dims))
        x, rate, kinds = spread(x, rate, kinds)
    return _solve.bind(x, rate, kinds, axis=axis, reverse=reverse), 0


_solve = Primitive("anyorder_recurrence")
_solve.def_impl(jax.jit(_solve.bind, static_argnames=("axis", "reverse")))
_solve.def_abstract_eval(lambda x, *_, **__: x.update(weak_type=False))
mlir.register_lowering(_solve, mlir.lower_fun(_jax_solvers.in_parallel, multiple_results=False))
mlir.register_lowering(_solve, mlir.lower_fun(_jax_solvers.on_cpu, multiple_results=False), "cpu")
ad.defjvp2(
    _solve,
    lambda tangent, y, x, rate, kinds, **params: _solve.bind(tangent, rate, kinds, **params),
    _rate_tangent,
    None,
)
ad.primitive_transposes[_solve] = _transpose
batching.primitive_batchers[_solve] = _batch
