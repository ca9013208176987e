"""An objective's gradient, and that gradient's derivatives along a direction, on any backend."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyorder.errors import InputError
from anyorder.protocol import Array, Backend
from anyorder.settings import checked_count
from anyorder.tuning.trees import Flattened, Tree, host_vector

MAX_ORDER = 8
"""Each order costs about three times the last."""


def derivatives(
    objective: Callable[..., Array],
    parameters: Tree,
    *,
    orders: int = 2,
    direction: Tree = None,
    jit: Callable[..., Any] | None = None,
    backend: Backend | None = None,
) -> Callable[..., list[Array]]:
    """A function from `objective`'s other arguments to one flat vector for each order.

    These are the gradient, the Hessian times `direction`, that product's own derivative along
    `direction`, and so on.

    Args:
        objective: `(parameters, *arguments)` → a scalar.
        parameters: An array, or dicts, lists and tuples of arrays. They are not changed.
        orders: The highest order.
        direction: Arranged like `parameters`. By default a fixed random unit vector.
        jit: Such as `jax.jit` or `tf.function`. Python floats then reach `objective` as arrays, so
            that a new value compiles nothing.
        backend: Needed only for a third party's arrays.
    """
    if not callable(objective):
        raise InputError(f"objective must be a function, but is a {type(objective).__name__}")
    if checked_count("orders", orders) > MAX_ORDER:
        raise InputError(f"orders must be at most {MAX_ORDER}, but is {orders}")
    flat = Flattened(parameters, backend)
    along = flat.like(_direction(direction, flat.size, backend))
    gradient, xp = flat.backend.gradient, flat.backend.xp

    def scalar(arguments: tuple[Any, ...], vector: Array) -> Array:
        value = objective(flat.tree(vector), *arguments)
        if getattr(value, "shape", None) != ():
            given = (
                f"shape {list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
            )
            raise InputError(f"objective must return a scalar array, but returns {given}")
        return value

    def slope(lower: Callable[[Array], Array], vector: Array) -> Array:
        return xp.sum(lower(vector) * along)

    def tower(vector: Array, *arguments: Any) -> list[Array]:
        function, found = gradient(partial(scalar, arguments)), []
        for _ in range(orders):
            found.append(flat.backend.stop_gradient(function(vector)))
            function = gradient(partial(slope, function))
        return found

    if jit is None:
        return partial(tower, flat.vector)
    compiled = partial(jit(tower), flat.vector)
    return lambda *arguments: compiled(
        *(flat.like(x) if type(x) is float else x for x in arguments)
    )


def _direction(direction: Tree, size: int, backend: Backend | None) -> np.ndarray:
    if direction is None:
        drawn = np.random.default_rng(0).normal(size=size)
        return drawn / np.linalg.norm(drawn)
    vector = host_vector("direction", direction, backend)
    if len(vector) != size:
        raise InputError(f"direction has {len(vector)} numbers, but parameters has {size}")
    if not (np.isfinite(vector).all() and vector.any()):
        raise InputError("direction must be finite, and not all zero")
    return vector
