"""Enumerated episodes as one batch of a backend's arrays, whose mean is their expectation.

Every estimator is linear in the rewards, values and baselines together. So an episode's probability
is multiplied into those, and episodes can then share rows and be repeated at will.

Nearly all batches have one shape, because eager JAX compiles each operation once for each shape.
"""

import math
from collections.abc import Callable
from functools import cache
from random import Random
from typing import Any, Literal, Protocol

import numpy as np

from anyorder.conformance.harness import Harness
from anyorder.conformance.oracle import series
from anyorder.protocol import Array

ORDERS = 4
SHAPE = (4, 256, 4)
"""Two batch axes and time. It reads the same backwards, so time can come first at no new shape."""

Style = Literal["plain", "right", "left", "interior", "packed", "reset-steps"]
"""No flags at all; where the padding is; or packed, maybe with a masked step after each episode."""

_RATES = np.linspace(-1, 1, ORDERS + 1)
_FROM_DERIVATIVES = np.linalg.inv(np.vander(_RATES, increasing=True))


class Episodes(Protocol):
    """One episode a row, padded on the right."""

    @property
    def mask(self) -> np.ndarray: ...
    @property
    def terminated(self) -> np.ndarray: ...
    @property
    def weights(self) -> np.ndarray: ...


class Batch:
    """Lays out arrays that are given as [episodes, steps]. Padding holds `padding`.

    Args:
        time_axis: -1, 0, or None for episodes of one step.
        groups: Episodes share a row only if they are equal in this.
        flat: Give the arrays one batch axis instead of two.

    Attributes:
        flags: The keyword arguments that say where the episodes are.
        episode: For each slot of [rows, time], the episode in it.
        step: The same for the step within that episode, which is -1 for padding.
        count: How many episodes there are, with repeats.
    """

    def __init__(
        self,
        harness: Harness,
        episodes: Episodes,
        style: Style,
        time_axis: int | None = -1,
        *,
        dtype: Any = np.float64,
        groups: np.ndarray | None = None,
        padding: float = np.nan,
        flat: bool = False,
    ) -> None:
        self.harness, self.dtype, self._padding, self._flat = harness, dtype, padding, flat
        self._time_axis = time_axis
        lengths, horizon = episodes.mask.sum(axis=1), episodes.mask.shape[1]
        width = horizon if style == "plain" else max(horizon, SHAPE[-1])
        block = math.prod(SHAPE if time_axis is None else SHAPE[:-1])
        rows = block * math.ceil((len(lengths) + (style == "interior")) / block)
        groups = np.zeros_like(lengths) if groups is None else groups
        self.episode, self.step = _arrange(
            tuple(lengths.tolist()), tuple(groups.tolist()), style, rows, width
        )
        self.has_usual_shape = (rows, width) == (math.prod(SHAPE[:-1]), SHAPE[-1])
        self._real = real = self.step >= 0
        copies = np.bincount(self.episode[self.step == 0], minlength=len(lengths))
        self.count = int(copies.sum())
        self.weights = episodes.weights / np.maximum(copies, 1) * self.count

        self._terminated = terminated = real & episodes.terminated[self.episode, self.step]
        cut = real & (self.step == lengths[self.episode] - 1) & ~terminated
        flags = {"mask": real} if not real.all() else {}
        if terminated.any():
            flags["terminated"] = terminated | ~real  # a flag on padding must be ignored too
        if style in ("packed", "reset-steps"):
            flags["truncated"] = cut
        self.flags: dict[str, Any] = {name: self.own(flag) for name, flag in flags.items()}
        self.flags["time_axis"] = time_axis

    def placed(self, x: np.ndarray, weighted: bool = True) -> np.ndarray:
        """[..., episodes, steps] as [..., rows, time], with zeros for padding."""
        x = x * self.weights[:, None] if weighted else x
        return np.where(self._real, x[..., self.episode, self.step], 0.0)

    def own(self, x: np.ndarray) -> Array:
        """[rows, time] as the backend's array, in the batch's shape."""
        return self.harness.array(self._shaped(x), self.dtype if x.dtype.kind == "f" else None)

    def constant(self, x: np.ndarray, weighted: bool = True, *, once: bool = False) -> Array:
        """An array that is constant. If it is `once`, all but first steps hold padding."""
        return self.own(np.where(self._counts(once), self.placed(x, weighted), self._padding))

    def next_values(self, x: np.ndarray) -> Array:
        """The same, with padding after each termination too."""
        return self.own(np.where(self._real & ~self._terminated, self.placed(x), self._padding))

    def curve(
        self, x: np.ndarray, weighted: bool = True, *, once: bool = False
    ) -> Callable[[Array], Array]:
        """A function of t whose power series starts with `x`, which is [order, episodes, steps].

        It is a sum of exponentials, which takes few operations and has no vanishing derivative.
        """
        xp, level = self.harness.xp, self.constant(x[0], weighted, once=once)
        change = series.derivatives(x)
        change[0] = 0
        combine = self.linear(np.tensordot(_FROM_DERIVATIVES.T, change, 1), weighted)
        rates = self.harness.array(_RATES[:, None], self.dtype)
        return lambda t: level + combine(xp.exp(t * rates))

    def linear(self, terms: np.ndarray, weighted: bool = True) -> Callable[[Array], Array]:
        """The function Σ_k x[k]·terms[k] of a column x. `terms` is [k, episodes, steps]."""
        xp, shaped = self.harness.xp, [self._shaped(term) for term in self.placed(terms, weighted)]
        matrix = self.harness.array(np.reshape(shaped, (len(terms), -1)).T.copy(), self.dtype)
        return lambda x: xp.reshape(xp.matmul(matrix, x), shaped[0].shape)

    def per_row(self, x: Array) -> Array:
        """A `once` array without its time axis, taken from each row's first episode."""
        starts, xp = self.step == 0, self.harness.xp
        first = self.own(starts & (np.cumsum(starts, axis=1) == 1))
        return xp.sum(xp.where(first, x, 0.0), axis=self._time_axis)

    def _counts(self, once: bool) -> np.ndarray:
        return self.step == 0 if once else self._real

    def _shaped(self, x: np.ndarray) -> np.ndarray:
        if self._time_axis is None:
            return x.reshape(SHAPE[0], -1, SHAPE[-1])
        x = x if self._flat else x.reshape(SHAPE[0], -1, x.shape[-1])
        return np.ascontiguousarray(x.T) if self._time_axis == 0 else x


@cache
def _arrange(
    lengths: tuple[int, ...], groups: tuple[int, ...], style: Style, rows: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The episode and the step in each slot. Rows past the last episode start over."""
    random, gap = Random(0), [(0, -1)] * (style == "reset-steps")
    alike: dict[tuple[int, int], list[int]] = {}
    for episode, kind in enumerate(zip(groups, lengths, strict=True)):
        alike.setdefault(kind, []).append(episode)

    def row(first: int) -> list[tuple[int, int]]:
        chosen, room = [first], width - lengths[first] - len(gap)
        while style in ("packed", "reset-steps") and (
            fitting := [
                alike[kind] for kind in alike if kind[0] == groups[first] and kind[1] <= room
            ]
        ):
            chosen.insert(random.randint(0, len(chosen)), random.choice(random.choice(fitting)))
            room = width - sum(lengths[each] + len(gap) for each in chosen)
        slots = [slot for e in chosen for slot in [*((e, t) for t in range(lengths[e])), *gap]]
        while len(slots) < width:
            places = {"left": 0, "interior": random.randint(0, len(slots))}
            slots.insert(places.get(style, width), (0, -1))
        return slots[:width]

    table = np.array([row(index % len(lengths)) for index in range(rows)])
    if style == "interior":
        table[-1] = 0, -1  # a row with no real step at all
    return table[..., 0], table[..., 1]
