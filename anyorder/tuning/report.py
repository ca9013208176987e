"""What was measured, and which setting it favours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from anyorder.errors import InputError
from anyorder.settings import checked_count
from anyorder.tuning import display, jackknife

CLOSE_ENOUGH, CONFIDENCE = 1.5, 0.8
"""A choice is settled when, with this confidence, no setting has 1.5 times less error."""

TIE = 1e-4
"""Errors this close, relatively, differ by rounding alone."""


class Setting(NamedTuple):
    """A point of the grid."""

    gae_lambda: float
    dice_lambda: float

    def __str__(self) -> str:
        return f"gae_lambda={self.gae_lambda:g}, dice_lambda={self.dice_lambda:g}"


class Errors(NamedTuple):
    """Estimates for each of `Report.settings`, with one standard error each.

    Vectors are summed over the parameters: `bias` is a length, and `mse` is bias² + variance.
    """

    bias: np.ndarray
    bias_error: np.ndarray
    variance: np.ndarray
    variance_error: np.ndarray
    mse: np.ndarray
    mse_error: np.ndarray


@dataclass(frozen=True)
class Recommendation:
    """The setting with the least estimated mean squared error.

    Attributes:
        rivals: The settings whose error might be 1.5 times smaller, for all that the data shows.
    """

    setting: Setting
    order: int
    mse: float
    mse_error: float
    rivals: tuple[Setting, ...]

    @property
    def settled(self) -> bool:
        """Whether there was enough data."""
        return not self.rivals

    def __str__(self) -> str:
        error = display.with_error(self.mse, self.mse_error)
        text = f"Order {self.order}: use {self.setting} (mean squared error {error})."
        if self.settled:
            return text
        return (
            f"{text}\nToo little data to be sure: {len(self.rivals)} of the other settings may "
            f"have {CLOSE_ENOUGH:g} times less error. Measure more batches."
        )


class Report:
    """The result of `tune` or `compare`. `print` it for a table and a recommendation by order.

    Its methods take an `order`, by default the highest, and a `batch_size` in episodes, by default
    that of the batches measured.

    Attributes:
        settings: The grid, with `dice_lambda` changing fastest.
        reference: The setting that bias is measured against, or None for a given truth.
    """

    def __init__(
        self,
        settings: Sequence[Setting],
        variances: np.ndarray,
        squared_biases: np.ndarray,
        *,
        reference: Setting | None,
        batch_size: int | None,
    ) -> None:
        self.settings, self.reference, self.batch_size = tuple(settings), reference, batch_size
        self.orders, self.batches = len(variances), variances.shape[-1] - 1
        self._variances, self._squared_biases = variances, squared_biases

    def errors(self, order: int | None = None, batch_size: int | None = None) -> Errors:
        """Every setting's bias, variance and mean squared error."""
        squared, variance = self._series(order, batch_size)
        squared_error = jackknife.standard_error(squared)
        floor = np.maximum(squared[:, 0], 0)
        low, high = np.sqrt(np.maximum(floor - squared_error, 0)), np.sqrt(floor + squared_error)
        return Errors(
            np.sqrt(floor),
            np.where(low > 0, (high - low) / 2, np.maximum(high - np.sqrt(floor), np.sqrt(floor))),
            variance[:, 0],
            jackknife.standard_error(variance),
            floor + variance[:, 0],
            jackknife.standard_error(squared + variance),
        )

    def recommend(self, order: int | None = None, batch_size: int | None = None) -> Recommendation:
        """The setting with the least mean squared error; among equals, the largest λs."""
        errors, mse = self.errors(order, batch_size), np.add(*self._series(order, batch_size))
        best = np.flatnonzero(errors.mse <= errors.mse.min() * (1 + TIE))[-1]
        margin = stdtrit(self.batches - 1, CONFIDENCE)
        doubt = margin * jackknife.standard_error(mse[best] - CLOSE_ENOUGH * mse)
        beaten = errors.mse[best] + doubt > CLOSE_ENOUGH * errors.mse
        beaten &= ~np.isclose(mse, mse[best], rtol=TIE, atol=0).all(axis=1)
        return Recommendation(
            self.settings[best],
            order or self.orders,
            float(errors.mse[best]),
            float(errors.mse_error[best]),
            tuple(self.settings[i] for i in np.flatnonzero(beaten)),
        )

    def table(self, order: int | None = None, batch_size: int | None = None) -> str:
        """One order's figures and its recommendation, as text."""
        return display.table(
            self, self.errors(order, batch_size), self.recommend(order, batch_size)
        )

    def plot(self, batch_size: int | None = None) -> Any:
        """A matplotlib figure, with a row for each order. Keep it with `.savefig(path)`."""
        return display.plot(self, batch_size)

    def __str__(self) -> str:
        return "\n\n".join(self.table(order) for order in range(1, self.orders + 1))

    def __repr__(self) -> str:
        sizes = f"{len(self.settings)} settings, {self.batches} batches, {self.orders} orders"
        return f"<Report of {sizes}>"

    def _series(self, order: int | None, batch_size: int | None) -> tuple[np.ndarray, np.ndarray]:
        order = self.orders if order is None else checked_count("order", order)
        if order > self.orders:
            raise InputError(f"order is {order}, but only {self.orders} were measured")
        scale = 1.0
        if batch_size is not None:
            if self.batch_size is None:
                raise InputError(
                    "batch_size needs the size of the measured batches: pass that as batch_size= "
                    "to tune or compare."
                )
            scale = self.batch_size / checked_count("batch_size", batch_size)
        return self._squared_biases[order - 1], scale * self._variances[order - 1]
