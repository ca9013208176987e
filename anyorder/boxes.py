"""The magic boxes of a step and of its past, without the work that zeros make needless.

On-policy the log-ratios d are zero in value. A compiler only has to be told so. Eager reverse
mode needs derivative rules. With v = Sd the discounted sum of earlier log-ratios, a weighted
step and its gradient are

    W(p, q) = exp(v) · (expm1(d)·p + q)
    G(p, q) = ∂ΣW/∂d = exp(v + d)·p + Sᵀ W(p, q)

Both are linear in (p, q), and moving d along u changes either as if (p, q) had changed by
(p·(u + Su), p·u + q·Su). So every derivative is again a W or a G. At d = 0, W = q and G = p + Sᵀq:
no derivative needs an exponential, and the first needs no scan.

`backend` is untyped here because these functions use its optional members.
"""

from collections.abc import Sequence
from typing import Any

from anyorder.protocol import Array, Links
from anyorder.steps import total


def times_change(backend: Any, d: Array, weight: Array, on_policy: bool) -> Array:
    """expm1(d) · weight."""
    if on_policy and hasattr(backend, "zero_valued"):
        d, weight = backend.zero_valued(d), _showing_faults(backend, weight, d)
    return backend.xp.expm1(d) * weight


def box_of_past(backend: Any, links: Links, d: Array, on_policy: bool) -> Array:
    """exp(v). On-policy, it must multiply only what is zero in value."""
    if on_policy and hasattr(backend, "zero_valued"):
        return backend.xp.exp(backend.zero_valued(_scan(backend, links, backend.stationary(d))))
    return backend.xp.exp(_scan(backend, links, d))


def staged_weight(backend: Any, links: Links, d: Array, p: Array, q: Array | None) -> Array:
    """W(p, q) on-policy, for a `q` that is zero in value."""
    return _Rules(backend, links).weight(d, _showing_faults(backend, p, d), q, q_is_zero=True)


def _showing_faults(backend: Any, weight: Array, d: Array) -> Array:
    """`weight`, but NaN where the log-prob is not finite, which taking d for zero would hide."""
    return weight + backend.stop_gradient(d)


def _scan(backend: Any, links: Links, x: Array, reverse: bool = False) -> Array:
    """Sx, or Sᵀx in reverse."""
    return backend.recurrence(x, links, reverse) - x


class _Rules:
    """W and G, each with its value and its pull-back. None stands for zeros."""

    def __init__(self, backend: Any, links: Links) -> None:
        self._backend, self._links = backend, links

    def weight(self, d: Array, p: Array | None, q: Array | None, q_is_zero: bool = False) -> Array:
        backend = self._backend
        if not backend.is_plain(d, p, q):
            own = None if p is None else times_change(backend, d, p, on_policy=False)
            return box_of_past(backend, self._links, d, on_policy=False) * total([own, q])

        def value(d: Array, p: Array | None, q: Array | None) -> Array:
            return total([_times(d, p), q])

        def pull_back(g: Array, needed: Sequence[bool], d: Array, p: Array, q: Array) -> Any:
            return (
                self._gradient(d, _times(g, p), _times(g, q), q_is_zero) if needed[0] else None,
                self.weight(d, g, None) if needed[1] else None,
                self.weight(d, None, g) if needed[2] else None,
            )

        return backend.with_pull_back(value, pull_back, d, p, q)

    def _gradient(self, d: Array, p: Array | None, q: Array | None, q_is_zero: bool) -> Array:
        backend, links = self._backend, self._links
        if not backend.is_plain(d, p, q):
            own = None if p is None else self.weight(d, p, p)
            return total([own, _scan(backend, links, self.weight(d, p, q), reverse=True)])

        def value(d: Array, p: Array | None, q: Array | None) -> Array:
            if q_is_zero or q is None:
                return p
            return total([p, _scan(backend, links, q, reverse=True)])

        def pull_back(u: Array, needed: Sequence[bool], d: Array, p: Array, q: Array) -> Any:
            with_past = backend.recurrence(u, links, False)
            past = None if q is None else with_past - u
            moved = _times(with_past, p), total([_times(u, p), _times(past, q)])
            return (
                self._gradient(d, *moved, q_is_zero=False) if needed[0] else None,
                self.weight(d, with_past, u) if needed[1] else None,
                self.weight(d, None, past) if needed[2] else None,
            )

        return backend.with_pull_back(value, pull_back, d, p, q)


def _times(x: Array, y: Array | None) -> Array | None:
    return None if y is None else x * y
