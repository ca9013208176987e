"""What a framework must offer for anyorder's formulas to run on it. See docs/backends.md."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from anyorder.settings import is_exactly

Array: TypeAlias = Any
"""A framework's array, or its tracer."""

AllSum: TypeAlias = Callable[[Array], Array]
"""Sums a small array over all workers, and returns the total to each."""


class Links(NamedTuple):
    """What joins each step to the next: 1 where masked out, else 0 where ended, else `rate`.

    Attributes:
        rate: A float or a scalar array.
        axis: The axis of time, which is negative.
        ended, mask: Boolean arrays shaped like the steps, or None.
    """

    rate: Array | float
    axis: int
    ended: Array | None = None
    mask: Array | None = None

    @property
    def is_cumsum(self) -> bool:
        """Whether every link is known to be 1."""
        return self.ended is None and self.mask is None and is_exactly(self.rate, 1)

    def weights(self, xp: Any, like: Array) -> Array:
        """The links as numbers, in an array of the shape and dtype of `like`."""
        weights = self.rate * xp.ones_like(like)
        if self.ended is not None:
            weights = xp.where(self.ended, 0.0, weights)
        return weights if self.mask is None else xp.where(self.mask, weights, 1.0)


@runtime_checkable
class Backend(Protocol):
    """A module or any other object with these members. It holds primitives, never estimators."""

    name: str

    xp: Any
    """A namespace in the style of the array API standard."""

    def owns(self, value: object) -> bool:
        """Whether `value` is one of this framework's own arrays."""

    def asarray(self, value: Any, like: Array | None = None) -> Array:
        """A NumPy array, or an own array, as an own array on the device of `like`."""

    def stop_gradient(self, x: Array) -> Array:
        """`x`, as a constant at every order and in every mode of differentiation."""

    def recurrence(self, x: Array, links: Links, reverse: bool) -> Array:
        """Solve y[t] = x[t] + c[t-1]·y[t-1], or in reverse y[t] = x[t] + c[t]·y[t+1].

        c is `links.weights(xp, x)`. The two directions are each other's transpose. The result is
        differentiable to any order in `x` and in `links.rate`.
        """

    def gather(self, x: Array, index: Array) -> Array:
        """x[..., index[..., t]] for each t, where `index` is int32 and shaped like `x`."""

    def scatter_add(self, x: Array, index: Array) -> Array:
        """The transpose of `gather`: [..., k] sums the x[..., t] whose index[..., t] is k."""

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The gradient of a scalar function of one array, itself differentiable."""
