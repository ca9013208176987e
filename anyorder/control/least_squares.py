"""A quadratic ψ in closed form, by least squares: the gain without a network."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

from anyorder.control.batch import Batch
from anyorder.control.quadratic import Quadratic
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend, Links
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
        return data.fit(data.batch.real())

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
        features, mean = batch.detach(batch.features("features")), batch.vectors("mean")
        return _predict(batch, model, features, batch.detach(mean))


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
        folds: How many groups the rows are dealt into. Each group costs one fit.
        ridge: Shrinks ψ towards zero, as if by this many extra steps for each coefficient.
        mask: True on real steps.
        time_axis: The axis of time in `advantages`, or None if every step is independent.
        backend: Needed only for a third party's arrays.
    """
    if not isinstance(folds, Integral) or folds < 2:
        raise InputError(f"folds must be a whole number from 2, but is {folds!r}")
    data = _Data(features, actions, mean, advantages, ridge, mask, backend)
    batch, xp = data.batch, data.batch.xp
    fold = _row_numbers(batch, data.targets, time_axis) % folds
    slope, curvature, level = 0.0, 0.0, 0.0
    for k in range(folds):
        own = xp.astype(fold == k, batch.dtype)
        model = data.fit(batch.real() * (1.0 - own))
        part = _predict(batch, model, data.features, data.mean)
        slope = slope + own[..., None] * part.slope
        curvature = curvature + own[..., None, None] * part.curvature
        level = level + own * part.level
    return Quadratic(data.mean, slope, curvature, level)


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
        self._offsets, self._ridge = batch.actions() - self.mean, float(ridge)
        self._affine = (1 + batch.last_size("features"), 1 + batch.size)
        self._count = math.prod(self._affine) + math.comb(batch.size + 1, 2)
        if self._count > MAX_COEFFICIENTS:
            raise InputError(
                f"features of size {self._affine[0] - 1} and actions of size {batch.size} need "
                f"{self._count} coefficients, but the limit is {MAX_COEFFICIENTS}. Pass fewer "
                "features, or fit a network with fit_q_loss."
            )

    def fit(self, used: Array) -> QuadraticModel:
        """The fit to the steps where `used` is one. No statistic of the others enters it."""
        batch, xp = self.batch, self.batch.xp
        used = xp.reshape(used, (-1, 1))
        features = xp.reshape(self.features, (-1, self._affine[0] - 1))
        offsets = xp.reshape(self._offsets, (-1, batch.size)) * used
        steps = xp.sum(used)
        steps = xp.where(steps > 0, steps, 1.0)
        origin = xp.sum(features * used, axis=0) / steps
        left = xp.concat([used, features - origin], axis=-1)
        right = xp.concat([used, offsets], axis=-1)
        linear = math.prod(self._affine)
        columns = [xp.reshape(left[:, :, None] * right[:, None, :], (-1, linear))]
        columns += [offsets[:, i : i + 1] * offsets[:, i:] for i in range(batch.size)]
        solution = self._solve(xp.concat(columns, axis=-1), steps)
        return QuadraticModel(
            origin, xp.reshape(solution[:linear], self._affine), self._unpacked(solution[linear:])
        )

    def _solve(self, design: Array, steps: Array) -> Array:
        """Ridge regression on columns of unit length, so that no unit of measure matters."""
        import numpy as np

        xp = self.batch.xp
        length = xp.sqrt(xp.sum(design * design, axis=0))
        length = xp.where(length != 0, length, 1.0)
        design = design / length
        transposed = xp.matrix_transpose(design)
        # The floor keeps the system solvable when features repeat one another.
        penalty = self._count * (self._ridge / steps + 4 * float(xp.finfo(design.dtype).eps))
        gram = xp.matmul(transposed, design) + penalty * self.batch.constant(np.eye(self._count))
        moments = xp.matmul(transposed, xp.reshape(self.targets, (-1, 1)))
        return xp.linalg.solve(gram, moments)[:, 0] / length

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


def _predict(batch: Batch, model: QuadraticModel, features: Array, mean: Array) -> Quadratic:
    affine = model.weights[0] + batch.times(features - model.origin, model.weights[1:])
    return Quadratic(mean, affine[..., 1:], model.curvature, affine[..., 0])


def _row_numbers(batch: Batch, like: Array, time_axis: int | None) -> Array:
    """For each step, a number that is constant along time and rises along every other axis."""
    shape = batch.shape[:-1]
    time = None if time_axis is None else checked_axis("time_axis", time_axis, "advantages", shape)
    axes = [axis for axis in range(-len(shape), 0) if axis != time]
    if all(shape[axis] == 1 for axis in axes):
        raise InputError(
            f"advantages has shape {list(shape)}, which is one row, so there is no other to fit "
            "on. Give each episode its own row, pass time_axis=None if the steps are independent, "
            "or fit a QuadraticModel on the previous batch."
        )
    ones = batch.xp.ones_like(like)
    return sum(batch.backend.recurrence(ones, Links(1.0, axis), False) for axis in axes)
