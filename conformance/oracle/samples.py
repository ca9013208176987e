"""Estimators on one fixed episode, written step by step from their definitions.

An expectation cannot show whether a baseline was subtracted at all. These can.
"""

from collections.abc import Sequence

import numpy as np

from anyorder.conformance.oracle import series


def returns_to_go(rewards: np.ndarray, discount: float) -> np.ndarray:
    """Σ_{k≥t} γ^(k−t) r_k, where time is the last axis and padding is zero."""
    steps = np.arange(rewards.shape[-1])
    return rewards @ np.tril(discount ** np.abs(steps[:, None] - steps))


def loaded_dice_derivatives(
    log_probs: Sequence[np.ndarray],
    advantages: Sequence[np.ndarray],
    discount: float,
    dice_lambda: float = 1.0,
) -> np.ndarray:
    """[order, episodes]: Σ_t γ^t Σ_i (box(past, choices up to i) − box(past, those before i))·A.

    Args:
        log_probs: For each choice of a step, in order, a power series [order, episodes, steps].
        advantages: For each choice, [episodes, steps], and zero on padding.
    """
    changes = [x - series.constant(x[0], len(x) - 1) for x in log_probs]
    total = np.zeros(changes[0].shape[:2])
    for t in range(changes[0].shape[-1]):
        before = np.zeros_like(total)
        for k in range(t):
            before += dice_lambda ** (t - k) * sum(change[..., k] for change in changes)
        for change, advantage in zip(changes, advantages, strict=True):
            after = before + change[..., t]
            total += discount**t * (series.exp(after) - series.exp(before)) * advantage[:, t]
            before = after
    return series.derivatives(total)


def recurrence(x: np.ndarray, links: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    """y[t] = x[t] + links[t−1]·y[t−1], or in reverse x[t] + links[t]·y[t+1], as power series."""
    y, links = np.moveaxis(x, axis, 0).astype(np.float64), np.moveaxis(links, axis, 0)
    for t in reversed(range(len(y) - 1)) if reverse else range(len(y) - 1):
        to, source = (t, t + 1) if reverse else (t + 1, t)
        y[to] += series.multiply(links[t], y[source])
    return np.moveaxis(y, 0, axis)
