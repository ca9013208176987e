"""The parts of the linear recurrence that are the same in every framework."""

from collections.abc import Callable
from typing import Any, NamedTuple

from anyorder.protocol import Array, Links


def _while_loop(condition: Callable[..., bool], body: Callable[..., Any], state: Any) -> Any:
    while condition(*state):
        state = body(*state)
    return state


class Recurrence(NamedTuple):
    """Formulas over a namespace and `delay(x, k, axis)`: x[t − k], or zero outside the row."""

    xp: Any
    delay: Callable[[Array, int, int], Array]

    def by_doubling(
        self, x: Array, links: Links, reverse: bool, length: Any, while_loop: Any = _while_loop
    ) -> Array:
        """Solve it in log₂ `length` rounds of plain operations, which any transform can trace."""

        def double(reach: Any, x: Array, weights: Array) -> tuple[Any, Array, Array]:
            lag = -reach if reverse else reach
            x = x + weights * self.delay(x, lag, links.axis)
            return 2 * reach, x, weights * self.delay(weights, lag, links.axis)

        weights = links.weights(self.xp, x)
        if not reverse:
            weights = self.delay(weights, 1, links.axis)
        return while_loop(lambda reach, *_: reach < length, double, (1, x, weights))[1]

    def rate_source(self, y: Array, links: Links, reverse: bool) -> Array:
        """Raising the rate by ε moves the solution `y` as adding ε times this to x would."""
        at_one, at_zero = (links._replace(rate=rate).weights(self.xp, y) for rate in (1.0, 0.0))
        if reverse:
            return (at_one - at_zero) * self.delay(y, -1, links.axis)
        return self.delay((at_one - at_zero) * y, 1, links.axis)

    def pull_back(
        self,
        solve: Callable[[Array, Links, bool], Array],
        cotangent: Array,
        x: Array,
        links: Links,
        reverse: bool,
        to_rate: bool,
    ) -> tuple[Array, Array | None]:
        """The cotangents of x and of the rate. They use `solve`, so any order follows."""
        adjoint = solve(cotangent, links, not reverse)
        if not to_rate:
            return adjoint, None
        source = self.rate_source(solve(x, links, reverse), links, reverse)
        return adjoint, self.xp.sum(adjoint * source)
