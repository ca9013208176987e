"""The linear recurrence on NumPy arrays, as one compiled pass. NumPy and torch on CPU share it."""

import math
from typing import Any

import numba
import numpy as np


def solve(x: np.ndarray, links: np.ndarray | float, axis: int, reverse: bool) -> np.ndarray:
    """`Backend.recurrence`, without derivatives."""
    shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:][1:]))
    links = np.broadcast_to(np.asarray(links, x.dtype), x.shape)
    y = np.empty(shape, x.dtype)
    x_view = x.reshape(shape)
    x_view.flags.writeable = False
    _scan(x_view, links.reshape(shape), y, reverse)
    return y.reshape(x.shape)


@numba.njit(nogil=True)
def _scan(x: Any, links: Any, y: Any, reverse: bool) -> None:
    outer, length, inner = x.shape
    for i in range(outer):
        for j in range(inner):
            carry = 0.0
            for step in range(length):
                t = length - 1 - step if reverse else step
                link = 0.0 if step == 0 else links[i, t if reverse else t - 1, j]
                carry = x[i, t, j] + link * carry
                y[i, t, j] = carry
