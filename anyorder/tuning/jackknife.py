"""Unbiased variance and squared bias from independent vectors, with errors by the jackknife.

A *series* has the statistic of all n vectors at entry 0, and without vector i at entry i + 1. Any
linear combination of series is a series, so a difference between two settings gets an error that
allows for their shared batches.
"""

import numpy as np

FEWEST = 3


def variance(vectors: np.ndarray) -> np.ndarray:
    """The series of the variance of [n, size], summed over the last axis."""
    n = len(vectors)
    squares = np.square(vectors - vectors.mean(axis=0)).sum(axis=1)
    return np.r_[squares.sum() / (n - 1), (squares.sum() - squares * n / (n - 1)) / (n - 2)]


def squared_mean(vectors: np.ndarray) -> np.ndarray:
    """The series of ‖E x‖²: the sample mean's square, less what noise adds. It can be negative."""
    n, mean = len(vectors), vectors.mean(axis=0)
    without = (n * mean - vectors) / (n - 1)
    squares = np.r_[mean @ mean, np.square(without).sum(axis=1)]
    return squares - variance(vectors) / np.r_[n, np.full(n, n - 1)]


def standard_error(series: np.ndarray) -> np.ndarray:
    """Of the statistic, from series along the last axis."""
    return np.sqrt((series.shape[-1] - 2) * series[..., 1:].var(axis=-1))
