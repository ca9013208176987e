"""Checks that several adapters share."""

from numbers import Integral

from anyorder.errors import InputError


def check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"{name} must be a whole number from 1, but is {count!r}")
