"""The part of the array API that anyorder uses, without TensorFlow's global NumPy mode."""

import builtins
from typing import Any

import tensorflow as tf

from anyorder.protocol import Array

float32, float64, int32, bool = tf.float32, tf.float64, tf.int32, tf.bool
exp, expm1, log, log1p, sqrt = tf.exp, tf.math.expm1, tf.math.log, tf.math.log1p, tf.sqrt
abs, tanh, matmul, reshape = tf.abs, tf.tanh, tf.matmul, tf.reshape
ones_like, zeros_like, expand_dims = tf.ones_like, tf.zeros_like, tf.expand_dims
astype, finfo = tf.cast, tf.experimental.numpy.finfo
sum, mean, max = tf.reduce_sum, tf.reduce_mean, tf.reduce_max
stack, concat, matrix_transpose = tf.stack, tf.concat, tf.linalg.matrix_transpose
linalg = tf.linalg


def isdtype(dtype: tf.DType, kind: str) -> builtins.bool:
    return {"real floating": dtype.is_floating, "complex floating": dtype.is_complex}[kind]


def where(condition: Array, x: Any, y: Any) -> Array:
    # On its own, tf.where would make a leading Python number float32.
    return tf.where(condition, x if tf.is_tensor(x) else tf.constant(x, y.dtype), y)


def moveaxis(x: Array, source: int, destination: int) -> Array:
    order = list(range(len(x.shape)))
    order.insert(destination % len(order), order.pop(source))
    return x if order == sorted(order) else tf.transpose(x, order)
