"""The timed task: GAE, γ^t, Loaded DiCE and one of its derivatives, on a float32 batch."""

from typing import Any, NamedTuple

import numpy as np

import anyorder as ao

DISCOUNT, GAE_LAMBDA = 0.99, 0.95
SHAPES = [(20, 100), (512, 50), (4096, 200), (64, 2048), (1, 100_000)]
ORDERS = (1, 2, 3)


class Batch(NamedTuple):
    """Arrays of shape [rows, steps].

    `all_values` is values and next_values as rlax takes them. Only the mask's own timing uses it.
    """

    log_probs: Any
    direction: Any
    rewards: Any
    values: Any
    next_values: Any
    all_values: Any
    terminated: Any
    mask: Any


def make_batch(rows: int, steps: int, ends: bool) -> Batch:
    """Random NumPy arrays. With `ends`, 1% of the steps terminate an episode."""
    rng = np.random.default_rng(0)
    log_probs, direction, rewards = rng.standard_normal((3, rows, steps), np.float32)
    values = rng.standard_normal((rows, steps + 1), np.float32)
    terminated = rng.random((rows, steps)) < 0.01 if ends else None
    before, after = values[:, :-1].copy(), values[:, 1:].copy()
    mask = rng.random((rows, steps)) < 0.9
    return Batch(log_probs, direction, rewards, before, after, values, terminated, mask)


def ours(
    log_probs: Any,
    batch: Batch,
    dice_lambda: float,
    weight_rate: float = DISCOUNT,
    reduce: Any = "sum",
    **both: Any,
) -> Any:
    """The objective through anyorder's public functions, to both of which `both` goes."""
    both["terminated"] = batch.terminated
    critic = batch.values, batch.next_values
    advantages = ao.gae(batch.rewards, *critic, discount=DISCOUNT, gae_lambda=GAE_LAMBDA, **both)
    return ao.loaded_dice(
        log_probs, advantages, discount=weight_rate, dice_lambda=dice_lambda, reduce=reduce, **both
    )
