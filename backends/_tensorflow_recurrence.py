"""The linear recurrence in TensorFlow."""

from functools import lru_cache
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.eager import record

from anyorder.backends import _tensorflow_namespace
from anyorder.backends._recurrence import Recurrence
from anyorder.protocol import Array, Links


def recurrence(x: Array, links: Links, reverse: bool) -> Array:
    """`Backend.recurrence`, as one operation whose derivative is itself, reversed."""
    if links.is_cumsum:
        return tf.cumsum(x, links.axis, reverse=reverse)
    fixed_rate = isinstance(links.rate, float)
    if not tf.executing_eagerly():
        # A later derivative is built in a new graph, which can reach this one but not its parent.
        x, links = tf.nest.map_structure(
            lambda t: tf.identity(t) if tf.is_tensor(t) else t, (x, links)
        )
    inputs = [x] if fixed_rate else [x, links.rate]

    def pull_back(cotangent: Array) -> list[Array]:
        cotangent = shaped(tf.convert_to_tensor(cotangent), x.shape)
        both = _formulas.pull_back(recurrence, cotangent, x, links, reverse, not fixed_rate)
        return list(both[: len(inputs)])

    # Tapes and accumulators are told of the operation directly: inside tf.function, a
    # ForwardAccumulator ignores custom_gradient and differentiates what it wraps.
    with record.stop_recording():
        if tf.executing_eagerly():
            y = _solve(x, links, reverse)
        else:
            # The graph needs the rule too, for when the whole function is differentiated.
            y = tf.custom_gradient(lambda *_: (_solve(x, links, reverse), pull_back))(*inputs)
    record.record_operation("recurrence", [y], inputs, pull_back)
    return y


def _solve(x: Array, links: Links, reverse: bool) -> Array:
    length = x.shape[links.axis]
    if length is None:  # compiling the loop afresh for each length would cost more than it saves
        y = _formulas.by_doubling(x, links, reverse, tf.shape(x)[links.axis], tf.while_loop)
        return shaped(y, x.shape)
    if length < 2 or any(each.device_type != "CPU" for each in tf.config.list_logical_devices()):
        return tf.identity(_formulas.by_doubling(x, links, reverse, length))
    if not tf.executing_eagerly():
        return shaped(_in_place(x, links, reverse), x.shape)
    from anyorder.backends import _kernel  # importing numba takes a moment

    return tf.convert_to_tensor(_kernel.solve(x, links, reverse))


def _delay(x: Array, lag: Any, axis: int) -> Array:
    # Not tf.pad or tf.concat: XLA cannot take their third derivative.
    length = tf.shape(x)[axis]
    source = tf.reshape(tf.range(length), [-1] + [1] * (-axis - 1)) - lag
    delayed = tf.where((source >= 0) & (source < length), tf.roll(x, lag, axis), 0.0)
    return shaped(delayed, x.shape)


_formulas = Recurrence(_tensorflow_namespace, _delay)


def _in_place(x: Array, links: Links, reverse: bool) -> Array:
    xp = _tensorflow_namespace
    x, ended, mask = (
        None if each is None else xp.moveaxis(each, links.axis, 0)
        for each in (x, links.ended, links.mask)
    )
    arguments = x, tf.convert_to_tensor(links.rate, x.dtype), ended, mask
    specs = (None if each is None else tf.TensorSpec(each.shape, each.dtype) for each in arguments)
    return xp.moveaxis(_compiled_loop(*specs, reverse)(*arguments, reverse), 0, links.axis)


@lru_cache(maxsize=256)
def _compiled_loop(*specs: Any) -> Any:
    return tf.function(_loop, jit_compile=True, autograph=False).get_concrete_function(*specs)


def _loop(x: Array, rate: Array, ended: Array | None, mask: Array | None, reverse: bool) -> Array:
    """Time comes first, and XLA updates one step of all rows in place."""
    last = x.shape[0] - 1

    def corner(t: Array) -> Array:
        return tf.stack([t] + [0] * (len(x.shape) - 1))

    def at(array: Array | None, t: Array) -> Array | None:
        if array is None:
            return None
        return xla.dynamic_slice(array, corner(t), tf.concat([[1], tf.shape(x)[1:]], 0))

    def step(done: Array, y: Array) -> tuple[Array, Array]:
        link = last - 1 - done if reverse else done
        source, target = (link + 1, link) if reverse else (link, link + 1)
        carry = at(y, source)
        weights = Links(rate, 0, at(ended, link), at(mask, link)).weights(
            _tensorflow_namespace, carry
        )
        return done + 1, xla.dynamic_update_slice(
            y, at(y, target) + weights * carry, corner(target)
        )

    return tf.while_loop(lambda done, _: done < last, step, (0, x))[1]


def shaped(x: Array, shape: tf.TensorShape) -> Array:
    """`x` with its static shape restored. A ForwardAccumulator cannot pass tf.ensure_shape."""
    x.set_shape(shape)
    return x
