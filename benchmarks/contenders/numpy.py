"""NumPy with autograd. The peer is the paper's Algorithm 1, a step at a time over all rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from benchmarks.task import DISCOUNT, GAE_LAMBDA, Batch
from benchmarks.timing import Job

convert = np.asarray


def prepare(objective: Callable[..., Any], batch: Batch, order: int) -> Job:
    def along(derivative: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, batch: anp.sum(derivative(x, batch) * batch.direction)

    derivative = autograd.grad(objective)
    for _ in range(order - 1):
        derivative = autograd.grad(along(derivative))
    return partial(derivative, batch.log_probs, batch)


def peers(batch: Batch, dice_lambda: float) -> dict[str, Callable[..., Any]]:
    return {"loop": partial(_loop, dice_lambda)}


def _loop(dice_lambda: float, log_probs: Any, batch: Batch) -> Any:
    ended = np.zeros(log_probs.shape, bool) if batch.terminated is None else batch.terminated
    continues = np.ascontiguousarray(~ended.T, np.float32)
    advantages = (batch.rewards - batch.values).T + DISCOUNT * continues * batch.next_values.T
    weights = np.ones_like(advantages)
    for t in range(1, len(weights)):
        weights[t] = np.where(continues[t - 1], DISCOUNT * weights[t - 1], 1)
        advantages[-t - 1] += DISCOUNT * GAE_LAMBDA * continues[-t - 1] * advantages[-t]
    d = (log_probs - getval(log_probs)).T
    sums = [d[0]]
    for t in range(1, len(weights)):
        sums.append(d[t] + dice_lambda * continues[t - 1] * sums[-1])
    w = anp.stack(sums)
    return anp.sum((anp.exp(w) - anp.exp(w - d)) * weights * advantages)
