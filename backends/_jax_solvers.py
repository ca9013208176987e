"""How XLA computes the recurrence. Nothing here is differentiated."""

import math

import jax.numpy as jnp
from jax import lax

from anyorder.protocol import Array

DECAY, CUT, PASS = 0, 1, 2
"""Each link as one byte, which is a quarter of the memory traffic of its weight."""

_BLOCK = 64
_SHORTEST_BLOCKED = 2**15  # blocks run three times faster, but take twice as long to compile


def weights(rate: Array, kinds: Array) -> Array:
    """The links as numbers."""
    return jnp.where(kinds == DECAY, rate, (kinds == PASS).astype(rate.dtype))


def in_parallel(x: Array, rate: Array, kinds: Array, *, axis: int, reverse: bool) -> Array:
    """Log-depth, for accelerators."""
    links = weights(rate, kinds)
    pairs = links if reverse else jnp.roll(links, 1, axis), x
    return lax.associative_scan(
        lambda a, b: (a[0] * b[0], b[1] + b[0] * a[1]), pairs, reverse, axis % x.ndim
    )[1]


def on_cpu(x: Array, rate: Array, kinds: Array, *, axis: int, reverse: bool) -> Array:
    """A loop over time that updates all rows in place."""
    if x.size == 0 or x.shape[axis] == 1:
        return x
    x, rate, kinds = (
        jnp.moveaxis(each, axis, 0) if each.ndim else each for each in (x, rate, kinds)
    )
    narrow = math.prod(x.shape[1:]) < 8 and len(x) >= _SHORTEST_BLOCKED
    return jnp.moveaxis((_in_blocks if narrow else _loop)(x, rate, kinds, reverse), 0, axis)


def _loop(x: Array, rate: Array, kinds: Array, reverse: bool) -> Array:
    def at(array: Array, t: Array) -> Array:
        if not array.ndim:
            return array
        return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)

    def step(done: Array, y: Array) -> Array:
        link = len(x) - 2 - done if reverse else done
        source, target = (link + 1, link) if reverse else (link, link + 1)
        row = at(y, target) + weights(at(rate, link), at(kinds, link)) * at(y, source)
        return lax.dynamic_update_index_in_dim(y, row, target, 0, allow_negative_indices=False)

    return lax.fori_loop(0, len(x) - 1, step, x)


def _in_blocks(x: Array, rate: Array, kinds: Array, reverse: bool) -> Array:
    """Cut long, narrow rows into blocks that run side by side, then pass carries between them."""
    length, rows = len(x), x.shape[1:]

    def blocked(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -length % _BLOCK)] + [(0, 0)] * len(rows))
        return jnp.moveaxis(padded.reshape(-1, _BLOCK, *rows), 1, 0)

    x, rate, kinds = (blocked(each) if each.ndim else each for each in (x, rate, kinds))
    links = weights(rate, kinds)
    local = _loop(x, rate, kinds, reverse)
    entry = jnp.zeros_like(x).at[-1 if reverse else 0].set(links[-1] if reverse else 1)
    reach = _loop(
        entry, rate, kinds, reverse
    )  # how much of a block's incoming carry each step gets
    leaving, through = (
        (local[0], reach[0]) if reverse else (local[-1] * links[-1], reach[-1] * links[-1])
    )
    carries = lax.scan(
        lambda carry, block: (block[0] + block[1] * carry, carry),
        jnp.zeros_like(leaving[0]),
        (leaving, through),
        reverse=reverse,
    )[1]
    return jnp.moveaxis(local + reach * carries, 0, 1).reshape(-1, *rows)[:length]
