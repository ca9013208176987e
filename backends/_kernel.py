"""The linear recurrence as one compiled pass over host memory, for the eager frameworks."""

import math
from typing import Any

import numba
import numpy as np

from anyorder.protocol import Links


def solve(x: Any, links: Links, reverse: bool) -> np.ndarray:
    """`Backend.recurrence` on anything that NumPy can view, without derivatives."""
    x, rate, axis = np.asarray(x), float(links.rate), links.axis
    y = np.empty(x.shape, x.dtype)
    if x.size:
        # numba drops the branch for a flag that is None when it compiles.
        ended, mask = (None if flag is None else np.asarray(flag).ravel() for flag in links[2:])
        length, width = x.shape[axis], math.prod(x.shape[axis:][1:])
        if width == 1:
            _along_rows(x.ravel(), rate, ended, mask, y.ravel(), length, reverse)
        else:
            _across_rows(x.ravel(), rate, ended, mask, y.ravel(), length, width, reverse)
    return y


_compiled = numba.njit(nogil=True, fastmath={"contract"})


@_compiled
def _step(
    x: Any, rate: float, ended: Any, mask: Any, y: Any, at: int, carry: float, reverse: bool
) -> float:
    """Write y[at], and return the next step's carry. It is float64, whatever the arrays are."""
    at = numba.uint64(at)  # spares the check for a negative index
    link = rate
    if ended is not None:
        link = 0.0 if ended[at] else link
    if mask is not None:
        link = link if mask[at] else 1.0
    total = x[at] + (link * carry if reverse else carry)
    y[at] = total
    return total if reverse else link * total


@_compiled
def _along_rows(
    x: Any, rate: float, ended: Any, mask: Any, y: Any, length: int, reverse: bool
) -> None:
    first, stride = (length - 1, -1) if reverse else (0, 1)
    for row in range(0, x.size, 2 * length):
        # Two rows at once, so that one's arithmetic fills the other's wait. An odd one runs twice.
        other = min(row + length, x.size - length)
        carry = other_carry = 0.0
        for step in range(length):
            t = first + stride * step
            carry = _step(x, rate, ended, mask, y, row + t, carry, reverse)
            other_carry = _step(x, rate, ended, mask, y, other + t, other_carry, reverse)


@_compiled
def _across_rows(
    x: Any, rate: float, ended: Any, mask: Any, y: Any, length: int, width: int, reverse: bool
) -> None:
    for block in range(0, x.size, length * width):
        carry = np.zeros(width)
        for step in range(length):
            start = block + width * (length - 1 - step if reverse else step)
            for row in range(width):
                carry[row] = _step(x, rate, ended, mask, y, start + row, carry[row], reverse)
