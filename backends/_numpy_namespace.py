"""`autograd.numpy`, with the derivatives that it lacks or gets wrong filled in."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp, defvjp, primitive
from autograd.numpy.numpy_vjps import unbroadcast_f

from anyorder.protocol import Array


def __getattr__(name: str) -> Any:
    return getattr(anp, name)


float32, float64, int32, bool = np.float32, np.float64, np.int32, np.bool_
finfo = np.finfo


def isdtype(dtype: Any, kind: str) -> Any:
    # By letter, because np.isdtype raises on extension types such as bfloat16.
    return np.dtype(dtype).kind in {"real floating": "fV", "complex floating": "c"}[kind]


@primitive
def astype(x: Array, dtype: Any) -> Array:
    return np.asarray(x).astype(dtype)


defvjp(astype, lambda _, x, dtype: lambda g: astype(g, anp.result_type(x)))
defjvp(astype, lambda g, _, x, dtype: astype(g, dtype))

# autograd's own rule neither undoes broadcasting nor keeps float32.
where = primitive(lambda condition, x, y: np.where(condition, x, y))
defvjp(
    where,
    None,
    lambda _, condition, x, y: unbroadcast_f(x, lambda g: where(condition, g, 0.0)),
    lambda _, condition, x, y: unbroadcast_f(y, lambda g: where(condition, 0.0, g)),
)
defjvp(
    where,
    None,
    lambda g, result, condition, x, y: where(condition, g, anp.zeros_like(result)),
    lambda g, result, condition, x, y: where(condition, anp.zeros_like(result), g),
)


def concat(arrays: Any, axis: int = 0) -> Array:
    return anp.concatenate(arrays, axis=axis)


def matrix_transpose(x: Array) -> Array:
    return anp.swapaxes(x, -1, -2)
