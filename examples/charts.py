"""Results over seeds, drawn and printed. Bands and bars are one standard error."""

import math

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import uniform_filter1d

SMOOTHING = 10


def last_fifth(curves: np.ndarray) -> np.ndarray:
    """Each seed's mean over the end of its curve, from [seeds, iterations]."""
    return curves[:, -math.ceil(curves.shape[1] / 5) :].mean(1)


def curve(axes: Axes, curves: np.ndarray, label: str, colour: str, spacing: float = 1) -> None:
    """The smoothed mean of [seeds, iterations], with `spacing` along x for each iteration."""
    mean, error = mean_and_error(uniform_filter1d(curves, min(SMOOTHING, curves.shape[1])))
    x = spacing * np.arange(len(mean))
    axes.plot(x, mean, label=label, color=colour, linewidth=1.2)
    axes.fill_between(x, mean - error, mean + error, color=colour, alpha=0.2, lw=0)


def point(axes: Axes, place: float, values: np.ndarray, colour: str) -> None:
    """Each seed's value, and their mean."""
    axes.errorbar(place, *mean_and_error(values), fmt="_", color=colour, capsize=3, markersize=14)
    axes.plot([place] * len(values), values, ".", color=colour, alpha=0.5)


def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis. One value has no error bar, which NaN stands for."""
    mean, count = values.mean(0), len(values)
    return mean, values.std(0, ddof=1) / math.sqrt(count) if count > 1 else np.nan * mean


def summary(values: np.ndarray, digits: int = 1) -> str:
    mean, error = mean_and_error(values)
    spread = f"± {error:.{digits}f}" if len(values) > 1 else "(one seed)"
    return f"{mean:.{digits}f} {spread}"
