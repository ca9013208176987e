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
    if not on_policy:
        return backend.xp.expm1(d) * weight
    if hasattr(backend, "zero_valued"):
        d, weight = backend.zero_valued(d), _showing_faults(backend, weight, d)
    return (backend.xp.exp(d) - 1.0) * weight  # exact at zero, and its derivatives reuse the exp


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
        """W(p, q)."""
        backend = self._backend
        if p is None and q is None:
            return None
        if not backend.is_plain(d, p, q):
            own = None if p is None else times_change(backend, d, p, on_policy=False)
            return box_of_past(backend, self._links, d, on_policy=False) * total([own, q])

        def value(d: Array, p: Array | None, q: Array | None) -> Array:
            return total([_times(d, p), q]) if q is None or q_is_zero else q

        def pull_back(needed: Sequence[bool], g: Array, d: Array, p: Array, q: Array) -> Any:
            q = None if q_is_zero and q is not None and backend.is_constant(q) else q
            to_q = g if needed[2] else None
            to_d, to_q = self._gradient(d, _times(g, p), _times(g, q), to_q, q_is_zero)
            return to_d, self.weight(d, g, None) if needed[1] else None, to_q

        return backend.with_pull_back(value, pull_back, d, p, q)

    def _gradient(self, d: Array, p: Array, q: Array, h: Array, q_is_zero: bool = False) -> Any:
        """G(p, q), and beside it W(0, h), so that their derivatives share their scans."""
        backend, links = self._backend, self._links
        if p is None and q is None:
            return None, self.weight(d, None, h)
        if not backend.is_plain(d, p, q, h):
            later = _scan(backend, links, self.weight(d, p, q), reverse=True)
            return total([self.weight(d, p, p), later]), self.weight(d, None, h)

        def value(d: Array, p: Array, q: Array, h: Array) -> Any:
            later = None if q_is_zero or q is None else _scan(backend, links, q, reverse=True)
            return total([p, later]), h

        def pull_back(needed: Sequence[bool], u: Array, s: Array, *arrays: Array) -> Any:
            d, p, q, h = arrays
            with_past = None if u is None else backend.recurrence(u, links, False)
            past = None if u is None or q is None else with_past - u
            q = None if q_is_zero and q is not None and backend.is_constant(q) else q
            moved = _times(with_past, p), total([_times(u, p), _times(past, q), _times(s, h)])
            to_d, to_q = self._gradient(d, *moved, past if needed[2] else None)
            to_p = self.weight(d, with_past, u) if needed[1] else None
            return to_d, to_p, to_q, self.weight(d, None, s) if needed[3] else None

        return backend.with_pull_back(value, pull_back, d, p, q, h)


def _times(x: Array | None, y: Array | None) -> Array | None:
    return None if x is None or y is None else x * y
