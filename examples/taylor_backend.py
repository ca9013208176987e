"""A fifth backend: forward mode on nested, truncated Taylor series. See docs/backends.md."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np

from anyorder.protocol import Array, Links

_levels = count(1)


class Taylor:
    """value + slope·ε, cut at ε². Each `gradient` has its own ε, numbered by `level`."""

    __array_ufunc__ = None  # leaves `array * series` to the series

    def __init__(self, value: Array, slope: Array, level: int) -> None:
        self.value, self.slope, self.level = value, slope, level
        self.shape, self.dtype = value.shape, value.dtype


def lift(function: Callable, rule: Any, *args: Any, **options: Any) -> Array:
    """Apply a function that is linear in "all" its arguments, or in "each", or has f′ = rule."""
    if not (level := max(getattr(x, "level", 0) for x in args)):
        return function(*args, **options)
    apply = partial(lift, function, rule, **options)
    slopes = {i: x.slope for i, x in enumerate(args) if getattr(x, "level", 0) == level}
    result = apply(*(values := [x.value if i in slopes else x for i, x in enumerate(args)]))
    if rule == "all":
        zeros = [0.0 if np.isscalar(x) else np.zeros(x.shape, x.dtype) for x in values]
        return Taylor(result, apply(*(slopes.get(i, zero) for i, zero in enumerate(zeros))), level)
    if rule == "each":
        first, *rest = (apply(*values[:i], slopes[i], *values[i + 1 :]) for i in slopes)
        return Taylor(result, sum(rest, first), level)
    return Taylor(result, slopes[0] * rule(values[0], result), level)


def stop_gradient(x: Array) -> Array:
    return stop_gradient(x.value) if isinstance(x, Taylor) else x


def gradient(function: Callable[[Array], Array], x: Array) -> Array:
    """One pass for each entry of `x`."""
    slopes = []
    for unit in np.eye(np.prod(x.shape, dtype=int), dtype=x.dtype):
        y = function(Taylor(x, unit.reshape(x.shape), level := next(_levels)))
        slopes.append(y.slope if getattr(y, "level", 0) == level else np.zeros((), x.dtype))
    return xp.reshape(xp.stack(slopes), x.shape)


def recurrence(x: Array, links: Links, reverse: bool) -> Array:
    rows, weights = (xp.moveaxis(z, links.axis, 0) for z in (x, links.weights(xp, x)))
    y = [rows[t] for t in range(rows.shape[0])]
    for t in range(len(y) - 1)[:: -1 if reverse else 1]:
        y[t + (not reverse)] = y[t + (not reverse)] + weights[t] * y[t + reverse]
    return xp.stack(y, axis=links.axis)


# The namespace, and then the operators.
xp = SimpleNamespace(
    **{name: getattr(np, name) for name in ["bool", "float32", "float64", "int32"]}
)
xp.finfo, xp.isdtype, xp.max = np.finfo, np.isdtype, np.max  # only constants are given to max
xp.ones_like = lambda x: np.ones(x.shape, x.dtype)
xp.where = lambda keep, x, y: lift(partial(np.where, keep), "all", x, y)
xp.stack = lambda arrays, axis=0: lift(lambda *xs: np.stack(xs, axis), "all", *arrays)
LINEAR = ["astype", "expand_dims", "matmul", "matrix_transpose", "moveaxis", "reshape", "sum"]
RULES = {"exp": lambda x, y: y, "expm1": lambda x, y: y + 1, "log": lambda x, y: 1 / x}
RULES |= {"log1p": lambda x, y: 1 / (1 + x), "sqrt": lambda x, y: 0.5 / y}
RULES |= {"tanh": lambda x, y: 1 - y * y, "abs": lambda x, y: np.sign(stop_gradient(x))}
for name in [*LINEAR, *RULES]:
    setattr(xp, name, partial(lift, getattr(np, name), RULES.get(name, "each")))

inverse = partial(lift, lambda x: 1 / x, lambda x, y: -y * y)
METHODS: dict[str, Any] = {"truediv": lambda x, y: x * inverse(y), "neg": lambda x: -1 * x}
for name, rule in {"add": "all", "sub": "all", "mul": "each", "getitem": "each"}.items():
    METHODS[name] = partial(lift, getattr(operator, name), rule)
for name in ["lt", "le", "gt", "ge", "eq", "ne"]:
    METHODS[name] = lambda *xs, name=name: getattr(operator, name)(*map(stop_gradient, xs))
for name, method in METHODS.items():
    setattr(Taylor, f"__{name}__", lambda *xs, method=method: method(*xs))
    setattr(Taylor, f"__r{name}__", lambda x, y, method=method: method(y, x))

backend = SimpleNamespace(name="taylor", xp=xp, forward_mode_only=True, recurrence=recurrence)
backend.owns = lambda value: isinstance(value, Taylor | np.ndarray)
backend.asarray = lambda value, like=None: value if backend.owns(value) else np.asarray(value)
backend.stop_gradient, backend.gradient = stop_gradient, lambda f: partial(gradient, f)
backend.gather = partial(lift, partial(np.take_along_axis, axis=-1), "each")
backend.scatter_add = lambda x, index: xp.sum(
    xp.where(index[..., None] == np.arange(x.shape[-1]), x[..., None], 0.0), axis=-2
)
