"""A quadratic ψ in closed form, by least squares: the gain without a network."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

from anyorder.control.batch import Batch
from anyorder.control.quadratic import CrossFitted, Quadratic
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend, Links
from anyorder.settings import checked_count
from anyorder.steps import checked_axis

MAX_COEFFICIENTS = 4096
"""The fit solves a dense system of this size at most."""


class QuadraticModel(NamedTuple):
    """ψ(s, a), quadratic in a − μ(s), with a level and a slope that are affine in s's features.

    Use it for later batches only. To correct the batch in hand, call `fit_quadratic`.

    Attributes:
        origin: The mean of the features that it was fitted on, [F].
        weights: Maps (1, features − origin) to (level, slope), [1 + F, 1 + D].
        curvature: [D, D].
    """

    origin: Array
    weights: Array
    curvature: Array

    @classmethod
    def fit(
        cls,
        features: Array,
        actions: Array,
        mean: Array,
        advantages: Array,
        *,
        ridge: float = 1.0,
        mask: Array | None = None,
        backend: Backend | None = None,
    ) -> "QuadraticModel":
        """Fit on every real step. The arguments are as in `fit_quadratic`."""
        data = _Data(features, actions, mean, advantages, ridge, mask, backend)
        return data.fit([data.moments(())])

    def at(
        self,
        features: Array,
        mean: Array,
        *,
        mask: Array | None = None,
        backend: Backend | None = None,
    ) -> Quadratic:
        """ψ for the steps of another batch, given their features and the policy's mean."""
        batch = Batch({"mean": mean, "features": features, **self._asdict()}, mask, backend, "mean")
        fitted = tuple(size - 1 for size in batch.shape_of("weights"))
        if fitted != (batch.last_size("features"), batch.size):
            raise InputError(
                f"features and mean have last axes of {batch.last_size('features')} and "
                f"{batch.size}, but the model was fitted on {fitted[0]} and {fitted[1]}"
            )
        model = QuadraticModel(*map(batch.unchecked, self._fields))
        affine = _affine(batch, model, batch.detach(batch.features("features")))
        return _quadratic(batch.detach(batch.vectors("mean")), affine, model.curvature)


def fit_quadratic(
    features: Array,
    actions: Array,
    mean: Array,
    advantages: Array,
    *,
    folds: int = 4,
    ridge: float = 1.0,
    mask: Array | None = None,
    time_axis: int | None = -1,
    backend: Backend | None = None,
) -> Quadratic:
    """A quadratic ψ for this batch, cross-fitted: each row's comes from other rows alone.

    Whole rows are held out, because the episodes in a row are not independent: the length of one
    decides where the next is cut. Everything is detached.

    Args:
        features: Anything known before the action, such as the state, [..., F].
        actions: The actions that were taken, [..., D].
        mean: The policy's mean, [..., D].
        advantages: The targets, one a step. One-step TD errors are usually best.
        folds: How many groups the rows are dealt into. Each is fitted on the rest.
        ridge: Shrinks ψ towards zero, as if by this many extra steps for each coefficient.
        mask: True on real steps.
        time_axis: The axis of time in `advantages`, or None if every step is independent.
        backend: Needed only for a third party's arrays.
    """
    folds = checked_count("folds", folds, least=2)
    data = _Data(features, actions, mean, advantages, ridge, mask, backend)
    batch, xp = data.batch, data.batch.xp
    axis, row = _rows(batch, data.targets, time_axis)
    before = (slice(None),) * axis
    moments = [data.moments((*before, slice(k, None, folds))) for k in range(folds)]
    affine, curvature = 0.0, 0.0
    for k in range(folds):
        model = data.fit(moments[:k] + moments[k + 1 :])
        own = xp.astype(row % folds == k, batch.dtype)[..., None]
        affine = affine + own * _affine(batch, model, data.features)
        curvature = curvature + own[..., None] * model.curvature
    return CrossFitted(*_quadratic(data.mean, affine, curvature))


class _Moments(NamedTuple):
    """Some steps' sums of products of (terms of ψ, target), with features taken from `origin`."""

    steps: Array
    origin: Array
    gram: Array


class _Data:
    """The checked, detached arrays of a fit."""

    def __init__(
        self,
        features: Array,
        actions: Array,
        mean: Array,
        advantages: Array,
        ridge: Any,
        mask: Array | None,
        backend: Backend | None,
    ) -> None:
        if not isinstance(ridge, Real) or not 0 <= float(ridge) < math.inf:
            raise InputError(f"ridge must be a finite number from 0, but is {ridge!r}")
        arrays = {"mean": mean, "actions": actions, "features": features, "advantages": advantages}
        self.batch = batch = Batch(arrays, mask, backend)
        self.features = batch.detach(batch.features("features"))
        self.mean = batch.detach(batch.location("mean"))
        self.targets = batch.detach(batch.numbers("advantages"))
        self._offsets, self._ridge = batch.only(batch.actions() - self.mean, 1), float(ridge)
        self._affine = (1 + batch.last_size("features"), 1 + batch.size)
        self._linear = math.prod(self._affine)
        self._count = self._linear + math.comb(batch.size + 1, 2)
        if self._count > MAX_COEFFICIENTS:
            raise InputError(
                f"features of size {self._affine[0] - 1} and actions of size {batch.size} need "
                f"{self._count} coefficients, but the limit is {MAX_COEFFICIENTS}. Pass fewer "
                "features, or fit a network with fit_q_loss."
            )

    def moments(self, rows: tuple[slice, ...]) -> _Moments:
        """All that a fit needs from these rows. No statistic of the others enters it."""
        batch, xp = self.batch, self.batch.xp
        real, targets = (xp.reshape(x[rows], (-1, 1)) for x in (batch.real(), self.targets))
        features = xp.reshape(self.features[rows], (-1, self._affine[0] - 1))
        offsets = xp.reshape(self._offsets[rows], (-1, batch.size))
        steps = xp.sum(real)
        origin = xp.sum(features, axis=0) / xp.where(steps > 0, steps, 1.0)
        left = xp.concat([real, features - origin], axis=-1)
        right = xp.concat([real, offsets], axis=-1)
        columns = [xp.reshape(left[:, :, None] * right[:, None, :], (-1, self._linear))]
        columns += [offsets[:, i : i + 1] * offsets[:, i:] for i in range(batch.size)]
        design = xp.concat([*columns, targets], axis=-1)
        return _Moments(steps, origin, xp.matmul(xp.matrix_transpose(design), design))

    def fit(self, parts: Sequence[_Moments]) -> QuadraticModel:
        """Ridge regression on terms of unit length, so that no unit of measure matters."""
        xp, eye = self.batch.xp, self.batch.identity(self._count)
        steps = sum(part.steps for part in parts)
        steps = xp.where(steps > 0, steps, 1.0)
        origin = sum(part.steps * part.origin for part in parts) / steps
        pooled: Array = sum(self._moved(part.gram, part.origin - origin) for part in parts)
        gram = pooled[:-1, :-1]
        squares = self.batch.dot(gram, eye)
        length = xp.sqrt(xp.where(squares <= 0, 1.0, squares))[:, None]
        # The floor keeps the system solvable when features repeat one another.
        penalty = self._count * (self._ridge / steps + 4 * float(xp.finfo(gram.dtype).eps))
        system = gram / (length * length[:, 0]) + penalty * eye
        solution = (xp.linalg.solve(system, pooled[:-1, -1:] / length) / length)[:, 0]
        weights = xp.reshape(solution[: self._linear], self._affine)
        return QuadraticModel(origin, weights, self._unpacked(solution[self._linear :]))

    def _moved(self, gram: Array, shift: Array) -> Array:
        """The sums of products, had `shift` been added to the features."""
        xp, width = self.batch.xp, self._affine[1]
        for _ in ("rows", "columns"):
            gained = xp.reshape(shift[:, None, None] * gram[:width], (-1, self._count + 1))
            parts = [gram[:width], gram[width : self._linear] + gained, gram[self._linear :]]
            gram = xp.matrix_transpose(xp.concat(parts, axis=0))
        return gram

    def _unpacked(self, products: Array) -> Array:
        """The curvature, from the coefficients of x_i·x_j for j ≥ i."""
        xp, size = self.batch.xp, self.batch.size
        rows, start = [], 0
        for i in range(size):
            zeros = self.batch.constant([0.0] * i)
            rows.append(xp.concat([zeros, products[start : start + size - i]], axis=0))
            start += size - i
        upper = xp.stack(rows, axis=0)
        return upper + xp.matrix_transpose(upper)


def _affine(batch: Batch, model: QuadraticModel, features: Array) -> Array:
    return model.weights[0] + batch.times(features - model.origin, model.weights[1:])


def _quadratic(mean: Array, affine: Array, curvature: Array) -> Quadratic:
    return Quadratic(mean, affine[..., 1:], curvature, affine[..., 0])


def _rows(batch: Batch, like: Array, time_axis: int | None) -> tuple[int, Array]:
    """The longest axis besides time, and each row's number along it, ready to broadcast."""
    shape = batch.shape[:-1]
    time = None if time_axis is None else checked_axis("time_axis", time_axis, "advantages", shape)
    axes = range(-len(shape), 0)
    sizes = {
        axis: math.inf if shape[axis] is None else shape[axis] for axis in axes if axis != time
    }
    if max(sizes.values(), default=1) == 1:
        raise InputError(
            f"advantages has shape {list(shape)}, which is one row, so there is no other to fit "
            "on. Give each episode its own row, pass time_axis=None if the steps are independent, "
            "or fit a QuadraticModel on the previous batch."
        )
    longest = max(sizes, key=sizes.__getitem__)
    ones = batch.xp.ones_like(like[tuple(slice(None if axis == longest else 1) for axis in axes)])
    return longest + len(shape), batch.backend.recurrence(ones, Links(1.0, longest), False) - ones
