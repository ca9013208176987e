"""Hyperparameters, which are either Python numbers or a framework's scalar arrays."""

from numbers import Integral, Real
from typing import Any, TypeAlias

from anyorder.errors import InputError

Rate: TypeAlias = Any
"""A number in [0, 1], or a scalar array holding one. An array may be traced or differentiated."""


def checked_rate(name: str, rate: Rate) -> Rate:
    """Return a number as a float in [0, 1], and a scalar array as it is.

    An array's value is not read here: that would force a device sync, or break tracing.
    """
    if type(rate) is float or (isinstance(rate, Real) and not isinstance(rate, bool)):
        if not 0 <= float(rate) <= 1:
            raise InputError(f"{name} must be in [0, 1], but is {rate}")
        return float(rate)
    if not hasattr(rate, "shape"):
        raise InputError(f"{name} must be a number in [0, 1] or a scalar array, but is {rate!r}")
    if len(rate.shape) != 0:
        raise InputError(f"{name} must be a scalar, but has shape {list(rate.shape)}")
    return rate


def checked_count(name: str, count: Any, least: int = 1) -> int:
    """Return a whole number from `least` up as an int."""
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < least:
        raise InputError(f"{name} must be a whole number from {least}, but is {count!r}")
    return int(count)


def is_exactly(rate: Rate, number: float) -> bool:
    """Whether a checked rate is known to equal `number`. An array could hold anything."""
    return isinstance(rate, float) and rate == number
