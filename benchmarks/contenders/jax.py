"""Jitted JAX. The peers pair rlax's GAE with objectives hand-written on `lax.scan`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import rlax

from benchmarks.task import DISCOUNT, GAE_LAMBDA, Batch
from benchmarks.timing import Job

convert = jnp.asarray


def prepare(objective: Callable[..., Any], batch: Batch, order: int) -> Job:
    def along(derivative: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, batch: jnp.vdot(derivative(x, batch), batch.direction)

    derivative = jax.grad(objective)
    for _ in range(order - 1):
        derivative = jax.grad(along(derivative))
    compiled = jax.jit(lambda batch: derivative(batch.log_probs, batch))
    return lambda: compiled(batch).block_until_ready()


def peers(batch: Batch, dice_lambda: float) -> dict[str, Callable[..., Any]]:
    if batch.terminated is None and dice_lambda == 1:
        return {"rlax + cumsum": _cumsum}
    return {
        "rlax + one scan": partial(_one_scan, dice_lambda),
        "rlax + two scans": partial(_two_scans, dice_lambda),
    }


def _advantages(batch: Batch, continues: jax.Array) -> jax.Array:
    gae = jax.vmap(rlax.truncated_generalized_advantage_estimation, in_axes=(0, 0, None, 0))
    return gae(batch.rewards, DISCOUNT * continues, GAE_LAMBDA, batch.all_values)


def _cumsum(log_probs: jax.Array, batch: Batch) -> jax.Array:
    weights = jnp.exp(jnp.arange(log_probs.shape[1], dtype=log_probs.dtype) * math.log(DISCOUNT))
    d = log_probs - jax.lax.stop_gradient(log_probs)
    w = jnp.cumsum(d, axis=1)
    return jnp.sum((jnp.exp(w) - jnp.exp(w - d)) * weights * _advantages(batch, jnp.ones_like(d)))


def _one_scan(dice_lambda: float, log_probs: jax.Array, batch: Batch) -> jax.Array:
    def step(carry: Any, row: Any) -> Any:
        (past, weight), (d, ended) = carry, row
        decayed = dice_lambda * (past + d), DISCOUNT * weight
        return (jnp.where(ended, 0, decayed[0]), jnp.where(ended, 1, decayed[1])), carry

    d = (log_probs - jax.lax.stop_gradient(log_probs)).T
    start = jnp.zeros_like(d[0]), jnp.ones_like(d[0])
    past, weights = jax.lax.scan(step, start, (d, batch.terminated.T))[1]
    advantages = _advantages(batch, 1 - batch.terminated.astype(d.dtype)).T
    return jnp.sum(jnp.exp(past) * jnp.expm1(d) * weights * advantages)


def _two_scans(dice_lambda: float, log_probs: jax.Array, batch: Batch) -> jax.Array:
    def scan(step: Callable[..., Any], start: float, *rows: jax.Array) -> jax.Array:
        first = jnp.full(len(log_probs), start, log_probs.dtype)
        return jax.lax.scan(lambda y, x: (step(y, *x), y), first, [x.T for x in rows])[1].T

    continues = 1 - batch.terminated.astype(log_probs.dtype)
    d = log_probs - jax.lax.stop_gradient(log_probs)
    past = scan(lambda v, d, on: dice_lambda * on * (v + d), 0, d, continues)
    weights = scan(lambda g, on: DISCOUNT * on * g + (1 - on), 1, continues)
    return jnp.sum((jnp.exp(past + d) - jnp.exp(past)) * weights * _advantages(batch, continues))
