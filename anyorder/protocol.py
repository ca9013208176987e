"""What a framework must offer for anyorder's formulas to run on it. See docs/backends.md."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

Array: TypeAlias = Any
"""A framework's array, or its tracer."""

AllSum: TypeAlias = Callable[[Array], Array]
"""Sums a small array over all workers, and returns the total to each."""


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

    def recurrence(self, x: Array, links: Array | float, axis: int, reverse: bool) -> Array:
        """Solve y[t] = x[t] + links[t-1]·y[t-1], or in reverse y[t] = x[t] + links[t]·y[t+1].

        `links[t]` joins step t to step t+1, so the two directions are each other's transpose.
        It is a number, a scalar array or an array shaped like `x`. `axis` is negative. The result
        is differentiable to any order in `x` and in `links`.
        """

    def gather(self, x: Array, index: Array) -> Array:
        """x[..., index[..., t]] for each t, where `index` is int32 and shaped like `x`."""

    def scatter_add(self, x: Array, index: Array) -> Array:
        """The transpose of `gather`: [..., k] sums the x[..., t] whose index[..., t] is k."""

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The gradient of a scalar function of one array, itself differentiable."""
