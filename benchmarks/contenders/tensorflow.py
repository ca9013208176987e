"""TensorFlow under `tf.function` with XLA. The peers are hand-written on `tf.scan`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks.task import DISCOUNT, GAE_LAMBDA, Batch
from benchmarks.timing import Job

convert = tf.constant
OUT_OF_MEMORY = tf.errors.ResourceExhaustedError  # a third derivative of tf.scan takes T² floats


def prepare(objective: Callable[..., Any], batch: Batch, order: int, xla: bool = True) -> Job:
    def derivative(batch: Batch, order: int) -> tf.Tensor:
        if order == 0:
            return objective(batch.log_probs, batch)
        with tf.GradientTape() as tape:
            tape.watch(batch.log_probs)
            lower = derivative(batch, order - 1)
        return tape.gradient(lower, batch.log_probs, batch.direction if order > 1 else None)

    compiled = tf.function(lambda batch: derivative(batch, order), jit_compile=xla, autograph=False)
    return partial(compiled.get_concrete_function(batch), batch)


def peers(batch: Batch, dice_lambda: float) -> dict[str, Callable[..., Any]]:
    if batch.terminated is None and dice_lambda == 1:
        return {"tf.scan + cumsum": _cumsum}
    return {"tf.scan": partial(_scans, dice_lambda)}


def _advantages(batch: Batch, continues: tf.Tensor) -> tf.Tensor:
    """Time-major."""
    errors = batch.rewards + DISCOUNT * continues * batch.next_values - batch.values
    rows = tf.transpose(errors), tf.transpose(DISCOUNT * GAE_LAMBDA * continues)
    return tf.scan(lambda a, x: x[0] + x[1] * a, rows, tf.zeros_like(errors[:, 0]), reverse=True)


def _cumsum(log_probs: tf.Tensor, batch: Batch) -> tf.Tensor:
    weights = tf.exp(tf.range(log_probs.shape[1], dtype=log_probs.dtype) * math.log(DISCOUNT))
    advantages = tf.transpose(_advantages(batch, tf.ones_like(batch.rewards)))
    d = log_probs - tf.stop_gradient(log_probs)
    w = tf.cumsum(d, axis=1)
    return tf.reduce_sum((tf.exp(w) - tf.exp(w - d)) * weights * advantages)


def _scans(dice_lambda: float, log_probs: tf.Tensor, batch: Batch) -> tf.Tensor:
    continues = 1 - tf.cast(batch.terminated, log_probs.dtype)
    continued = tf.roll(tf.transpose(continues), 1, 0)
    d = tf.transpose(log_probs - tf.stop_gradient(log_probs))
    zeros = tf.zeros_like(continued[0])
    w = tf.scan(lambda w, x: x[0] + x[1] * w, (d, dice_lambda * continued), zeros)
    weights = tf.scan(lambda g, on: DISCOUNT * on * g + (1 - on), continued, zeros + 1 / DISCOUNT)
    return tf.reduce_sum((tf.exp(w) - tf.exp(w - d)) * weights * _advantages(batch, continues))
