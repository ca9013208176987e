"""The linear recurrence in log₂T rounds of ordinary operations, which any transform can trace."""

from collections.abc import Callable

from anyorder.protocol import Array


def solve(
    x: Array, links: Array, length: int, reverse: bool, delay: Callable[[Array, int], Array]
) -> Array:
    """`Backend.recurrence`, where `delay(x, k)[t]` is x[t − k], and zero outside the row."""
    if not reverse:
        links = delay(links, 1)
    reach = 1
    while reach < length:
        lag = -reach if reverse else reach
        x = x + links * delay(x, lag)
        reach *= 2
        if reach < length:
            links = links * delay(links, lag)
    return x
