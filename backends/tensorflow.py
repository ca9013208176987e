"""TensorFlow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import forwardprop_util

from anyorder.backends import _tensorflow_namespace, _tensorflow_recurrence
from anyorder.backends._tensorflow_recurrence import shaped
from anyorder.errors import InputError
from anyorder.protocol import Array

name = "tensorflow"
xp: Any = _tensorflow_namespace
recurrence = _tensorflow_recurrence.recurrence


def owns(value: object) -> bool:
    return tf.is_tensor(value) or hasattr(value, "__tf_tensor__")  # the latter is a Keras variable


def asarray(value: Any, like: Array | None = None) -> Array:
    if isinstance(value, (tf.RaggedTensor, tf.SparseTensor)):
        raise InputError(f"A {type(value).__name__} cannot be used. Pad it, and pass mask=.")
    return tf.convert_to_tensor(value)


def stop_gradient(x: Array) -> Array:
    # Every objective comes through here. See github.com/tensorflow/tensorflow/issues/127753.
    x = tf.convert_to_tensor(x)
    if len(forwardprop_util.pack_tangents([x]).indices) > 1:
        raise InputError(
            "One ForwardAccumulator is inside another, where TensorFlow gives wrong derivatives "
            "without an error. Keep one, and use a GradientTape for each other order."
        )
    return tf.stop_gradient(x)


def peek(x: Array) -> Any:
    if not tf.executing_eagerly():
        return None
    x = tf.convert_to_tensor(x)
    return x.numpy() if "CPU" in x.device else None


def same_shape_at_run_time(name: str, x: Array, reference_name: str, reference: Array) -> Array:
    shape, expected = tf.shape(x), tf.shape(reference)
    same = tf.reduce_all(shape == expected)
    message = [f"{name} has shape", shape, f"but {reference_name} has shape", expected]
    with tf.control_dependencies([tf.Assert(same, message, summarize=len(x.shape))]):
        # XLA drops assertions, but refuses this impossible shape, and its error gives the name.
        checked = tf.reshape(x, tf.where(same, shape, -2), name="per_step_shapes_must_be_equal")
    return shaped(checked, x.shape.merge_with(reference.shape))


def gradient(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def differentiate(x: Array) -> Array:
        x = tf.identity(x)  # so that other uses of x that `function` closes over stay constants
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            y = function(x)
        return tf.convert_to_tensor(tape.gradient(y, x, unconnected_gradients="zero"))

    return differentiate


def time_first(x: Array, axis: int) -> Array:
    return xp.moveaxis(x, axis, 0)


def gather(x: Array, index: Array) -> Array:
    taken = tf.gather(tf.reshape(x, [-1]), _flat_index(x, index))
    return shaped(tf.reshape(taken, tf.shape(x)), x.shape)


def _flat_index(x: Array, index: Array) -> Array:
    shape = tf.shape(x)
    rows = tf.reshape(tf.range(tf.reduce_prod(shape[:-1])), shape[:-1])[..., None]
    return tf.reshape(rows * shape[-1] + index, [-1])


def scatter_add(x: Array, index: Array) -> Array:
    sums = tf.math.unsorted_segment_sum(tf.reshape(x, [-1]), _flat_index(x, index), tf.size(x))
    return shaped(tf.reshape(sums, tf.shape(x)), x.shape)
