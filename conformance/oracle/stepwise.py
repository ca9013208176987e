"""The whole objective on one fixed batch, a step at a time, as a power series."""

from typing import Any, NamedTuple

import numpy as np

from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.series import multiply


class Steps(NamedTuple):
    """Series of shape [order, rows, time]. Values and flags are plain, of shape [rows, time]."""

    log_probs: Any
    rewards: Any
    sampled: Any
    expected: Any
    values: Any
    next_values: Any
    terminated: Any
    truncated: Any
    mask: Any


def summed_objective(
    steps: Steps, discount: np.ndarray, gae_lambda: np.ndarray, dice_lambda: np.ndarray
) -> np.ndarray:
    """Entry k is the k-th derivative of the sum over episodes. Each rate is a series too."""
    one = series.constant(1.0, len(discount) - 1)
    total = 0 * one
    for row, times in _episodes(steps):
        advantages, ahead = {}, 0 * one
        for t in reversed(times):
            bootstrap = 0.0 if steps.terminated[row, t] else steps.next_values[row, t]
            error = (steps.rewards[0, row, t] - steps.values[row, t]) * one + bootstrap * discount
            advantages[t] = error + multiply(multiply(discount, gae_lambda), ahead)
            ahead = advantages[t] + (steps.expected[0, row, t] - steps.sampled[0, row, t]) * one
        weight, past = one, 0 * one
        for t in times:
            log_prob, reward, sampled, expected = (x[:, row, t] for x in steps[:4])
            change = log_prob - log_prob[0] * one
            box = series.exp(change)
            control = expected - multiply(box, sampled)
            bracket = multiply(box - one, advantages[t]) + control - control[0] * one
            bracket += multiply(box, reward - reward[0] * one)
            total += multiply(weight, multiply(series.exp(past), bracket) + reward[0] * one)
            weight, past = multiply(weight, discount), multiply(dice_lambda, past + change)
    return series.derivatives(total)


def _episodes(steps: Steps) -> list[tuple[int, list[int]]]:
    episodes = []
    for row, real in enumerate(steps.mask):
        times = np.flatnonzero(real)
        ends = np.flatnonzero((steps.terminated | steps.truncated)[row, times])
        episodes += [(row, part.tolist()) for part in np.split(times, ends + 1)]
    return episodes
