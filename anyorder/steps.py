"""A batch of steps: where its episodes start and end, and sums that respect those edges."""

import math
from collections.abc import Collection, Iterable, Mapping
from operator import index
from typing import Any, Literal

from anyorder.errors import InputError
from anyorder.inputs import Inputs
from anyorder.protocol import AllSum, Array, Backend, Links
from anyorder.settings import Rate, is_exactly

Reduce = Literal["mean", "sum", "none"]


class Steps:
    """The per-step arrays of one call, all shaped like the first, and their episodes.

    Masked steps are absent: arrays read as zero there, and sums pass straight over them.
    Arrays named in `per_row` may leave out the time axis. `time_axis=None` says that no array
    has one, so that each element is an episode of one step.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        terminated: Array | None,
        truncated: Array | None,
        mask: Array | None,
        time_axis: int | None,
        backend: Backend | None,
        rates: Mapping[str, Rate] | None = None,
        per_row: Collection[str] = (),
    ) -> None:
        flags = {"terminated": terminated, "truncated": truncated, "mask": mask}
        self._inputs = inputs = Inputs({**arrays, **flags}, backend, rates)
        self.backend, self.xp, self.rates = inputs.backend, inputs.xp, inputs.rates
        self._lead = lead = next(name for name in arrays if name not in per_row)
        self._time_axis = _checked_time_axis(time_axis, lead, inputs.shape(lead))
        self._rank = len(inputs.shape(lead)) + (time_axis is None)
        self.axis = -1 if self._time_axis is None else self._time_axis
        has_edges = any(flag is not None for flag in flags.values())
        if has_edges and time_axis is not None and hasattr(self.backend, "time_first"):
            self.axis = -self._rank
        for name in list(inputs.arrays):
            lacks_time = time_axis is not None and len(inputs.shape(name)) == self._rank - 1
            if lacks_time and name in per_row:
                self._repeat_over_time(name)
            elif name != lead:
                inputs.require_same_shape(name, lead)
        terminated, truncated, mask = (inputs.flag(name) for name in flags)
        self._terminated, self._given_mask = terminated, mask
        self._ended, self.mask = (
            None if flag is None else self._laid_out(flag)
            for flag in (_either(terminated, truncated), mask)
        )
        self._cache: dict[str, Array] = {}

    def as_given(self, name: str) -> Array:
        """The named array, neither masked nor laid out. Combine such arrays, then `adopt` one."""
        return self._inputs.number(name)

    def adopt(self, x: Array, keep: Array | None = None, *, reused: bool = False) -> Array:
        """`x` laid out for the sums here, on the real steps or on just those in `keep`."""
        if reused and self._time_axis not in (None, self.axis):
            x = self.backend.time_first(x, self._time_axis)  # type: ignore[attr-defined]
        else:
            x = self._laid_out(x)
        return self.only(self.mask if keep is None else keep, x)

    def variable(self, name: str, keep: Array | None = None) -> Array:
        """The named array, adopted."""
        return self.adopt(self.as_given(name), keep)

    def constant(self, name: str, keep: Array | None = None) -> Array:
        """The same, detached."""
        return self.adopt(self.backend.stop_gradient(self.as_given(name)), keep)

    def without_future(self) -> Array | None:
        """As given: true on the steps that terminate an episode or are masked out."""
        return _either(self._terminated, None if self._given_mask is None else ~self._given_mask)

    def result(self, x: Array) -> Array:
        """A per-step result, laid out as the caller's arrays are and zero on masked steps."""
        x = self.only(self.mask, x)
        if self._time_axis is None:
            return x[..., 0]
        return (
            x if self._time_axis == self.axis else self.xp.moveaxis(x, self.axis, self._time_axis)
        )

    def only(self, keep: Array | None, x: Array) -> Array:
        """`x` where `keep` is true and zero elsewhere, even if it holds NaN there."""
        return x if keep is None else self.xp.where(keep, x, 0.0)

    def as_number(self, flag: Array) -> Array:
        """Booleans as ones and zeros."""
        return self.xp.astype(flag, self._inputs.dtype)

    def real(self) -> Array:
        """One on each real step, zero on masked ones."""
        return self._ones() if self.mask is None else self.as_number(self.mask)

    def accumulate(self, x: Array, rate: Rate, *, reverse: bool) -> Array:
        """Within each episode, y[t] = x[t] + rate·y[t-1], or in reverse x[t] + rate·y[t+1]."""
        if is_exactly(rate, 0):
            return x
        return self.backend.recurrence(x, self.links(rate), reverse)

    def links(self, rate: Rate) -> Links:
        """What joins each step to the next, when sums decay at `rate`."""
        return Links(rate, self.axis, self._ended, self.mask)

    def position(self) -> Array:
        """How many real steps of its episode precede each step. It may need broadcasting."""
        if "position" not in self._cache:
            real = self.real()
            if self._ended is None and self.mask is None:  # every row is alike, so count one
                axes = range(-self._rank, 0)
                real = real[tuple(slice(None if axis == self.axis else 1) for axis in axes)]
            self._cache["position"] = self.accumulate(real, 1.0, reverse=False) - real
        return self._cache["position"]

    def starts(self) -> Array:
        """True on the first step of each episode."""
        if "starts" not in self._cache:
            self._cache["starts"] = self.position() < self.real()
        return self._cache["starts"]

    def discounted(self, x: Array, discount: Rate) -> Array:
        """γ^t · x, with t counted from the start of the episode."""
        if is_exactly(discount, 1):
            return x
        if isinstance(discount, float) and discount > 0:
            # More accurate than repeated products, which round γ itself to float32.
            return self.xp.exp(self.position() * math.log(discount)) * x
        first = self.as_number(self.starts())
        return self.accumulate(first, discount, reverse=False) * x

    def reduce(self, x: Array, how: Reduce, all_sum: AllSum | None) -> Array:
        """Sum `x` over time; then over rows too; then divide by the number of episodes."""
        if how == "none":
            return self.xp.sum(x, axis=self.axis)
        if how == "sum":
            return self.xp.sum(x)
        if how != "mean":
            raise InputError(f'reduce must be "mean", "sum" or "none", but is {how!r}')
        episodes = self._episode_count()
        if all_sum is not None:
            episodes = all_sum(episodes)
        return self.xp.sum(x) / self.xp.where(episodes > 0, episodes, 1.0)

    def batch_axes(self, name: str, axis: int | None) -> tuple[int, ...]:
        """The caller's `axis`, or all of them but time, as axes of an array with time last."""
        if axis is None:
            return tuple(range(self._rank - 1))
        axis = checked_axis(name, axis, self._lead, self._inputs.shape(self._lead))
        if axis == self._time_axis:
            raise InputError(f"{name} must be a batch axis, but is the time axis")
        before_time = self._time_axis is None or axis < self._time_axis
        return (axis + self._rank - (self._time_axis is None or not before_time),)

    def _episode_count(self) -> Array:
        if self.mask is not None:
            return self.xp.sum(self.as_number(self.starts()))
        # Each row starts one, and so does each end before the row's last step. This needs no scan.
        after_time = (slice(None),) * (-self.axis - 1)
        lead = self._laid_out(self.backend.stop_gradient(self.as_given(self._lead)))
        rows = self.xp.sum(self.xp.ones_like(lead[(..., slice(1), *after_time)]))
        if self._ended is None:
            return rows
        return rows + self.xp.sum(self.as_number(self._ended[(..., slice(-1), *after_time)]))

    def _ones(self) -> Array:
        return self.xp.ones_like(self._laid_out(self._inputs.number(self._lead)))

    def _laid_out(self, x: Array) -> Array:
        if self._time_axis is None:
            return x[..., None]
        return (
            x if self._time_axis == self.axis else self.xp.moveaxis(x, self._time_axis, self.axis)
        )

    def _repeat_over_time(self, name: str) -> None:
        inputs = self._inputs
        ones = self.xp.ones_like(inputs.number(self._lead))
        one_step = f"one step of {self._lead}"
        inputs.arrays[one_step] = self.xp.sum(ones, axis=self._time_axis)
        inputs.require_same_shape(name, one_step)
        del inputs.arrays[one_step]
        inputs.arrays[name] = self.xp.expand_dims(inputs.number(name), axis=self._time_axis) * ones


def _either(one: Array | None, other: Array | None) -> Array | None:
    if one is None or other is None:
        return other if one is None else one
    return one | other


def checked_axis(name: str, axis: Any, array: str, shape: tuple[Any, ...]) -> int:
    """`axis` counted from the end, which stays right when a transform adds a leading axis."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise InputError(f"{name} must be an integer, but is {axis!r}")
    if not -len(shape) <= index(axis) < len(shape):
        raise InputError(f"{name} is {axis}, but {array} has shape {list(shape)}")
    return index(axis) % len(shape) - len(shape)


def _checked_time_axis(time_axis: int | None, array: str, shape: tuple[Any, ...]) -> int | None:
    if time_axis is None:
        return None
    if not shape:
        raise InputError(f"{array} is a scalar. Pass time_axis=None for steps with no time axis.")
    return checked_axis("time_axis", time_axis, array, shape)


def total(arrays: Iterable[Array | None]) -> Array | None:
    """The sum of those that are not None, or None if all are."""
    result = None
    for x in arrays:
        if x is not None:
            result = x if result is None else result + x
    return result
