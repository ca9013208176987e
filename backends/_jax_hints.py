"""Identity functions that tell XLA about zeros, so that it drops the work of computing them.

They are real primitives because `lax.scan` and `lax.map` can discard a `custom_jvp` rule, and
would then differentiate the zeros.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from anyorder.protocol import Array


def zero_valued(x: Array) -> Array:
    """`x`, whose value the caller knows to be zero. Its derivatives are untouched."""
    return _zero_valued.bind(x)


def stationary(x: Array) -> Array:
    """`x`, where the caller knows that the first derivative with respect to it is zero."""
    return _stationary.bind(x)


def _elementwise(name: str, value: Callable[[Array], Array], jvp: Any) -> Primitive:
    primitive = Primitive(f"anyorder_{name}")
    primitive.def_impl(value)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(value, multiple_results=False))
    batching.defvectorized(primitive)
    ad.primitive_jvps[primitive] = lambda primals, tangents: jvp(*primals, *tangents)
    return primitive


_zero_valued = _elementwise("zero_valued", jnp.zeros_like, lambda x, dx: (zero_valued(x), dx))
# The promise covers one derivative only, so differentiating either mark removes it.
_idle_tangent = _elementwise("idle_tangent", lambda x: x, lambda x, dx: (x, dx))
_stationary = _elementwise("stationary", lambda x: x, lambda x, dx: (x, _idle_tangent.bind(dx)))
ad.primitive_transposes[_idle_tangent] = lambda cotangent, _: [
    cotangent if isinstance(cotangent, ad.Zero) else zero_valued(cotangent)
]
