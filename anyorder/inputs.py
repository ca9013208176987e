"""Turn arrays as users hold them into one backend's arrays of one dtype, or say what is wrong."""

from collections.abc import Mapping
from typing import Any

from anyorder.dispatch import find_backend, is_host_data
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend
from anyorder.settings import Rate, checked_rate


class Inputs:
    """The arrays of one call, by argument name. Those that are None count as not given.

    The first of the framework's own floating arrays sets the device and the working dtype:
    float64 if it is float64, and float32 otherwise.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        backend: Backend | None = None,
        rates: Mapping[str, Rate] | None = None,
    ) -> None:
        rates = {name: checked_rate(name, rate) for name, rate in (rates or {}).items()}
        self.backend = backend = find_backend({**arrays, **rates}, backend)
        self.xp = xp = backend.xp
        own = {name: x for name, x in arrays.items() if backend.owns(x)}
        self._like = next(iter(own.values()), None)
        if self._like is None:
            self._like = next((rate for rate in rates.values() if backend.owns(rate)), None)
        self.arrays = {
            name: backend.asarray(_host_array(name, x) if is_host_data(x) else x, self._like)
            for name, x in arrays.items()
            if x is not None
        }
        self.dtype = xp.float32
        for name in (*own, *self.arrays):
            dtype = self.arrays[name].dtype
            if xp.isdtype(dtype, "real floating"):
                self.dtype = xp.float64 if dtype == xp.float64 else xp.float32
                break
        self.rates = {name: self._rate(name, rate) for name, rate in rates.items()}

    def number(self, name: str) -> Array:
        """The named array in the working dtype."""
        if name not in self.arrays:
            raise InputError(f"{name} must be an array, but is None")
        return self._cast(name, self.arrays[name])

    def flag(self, name: str) -> Array | None:
        """The named array as booleans, if it was given."""
        array = self.arrays.get(name)
        if array is None:
            return None
        if array.dtype == self.xp.bool:
            return array | array  # a copy: the caller may refill its buffer before differentiating
        known = self._peek(array)
        if known is not None and not ((known == 0) | (known == 1)).all():
            other = known[(known != 0) & (known != 1)][0]
            raise InputError(f"{name} must hold only true and false, or 1 and 0, but holds {other}")
        return array != 0

    def require_same_shape(self, name: str, reference: str) -> None:
        """Refuse to broadcast one per-step array against another."""
        shape, expected = self.shape(name), self.shape(reference)
        if len(shape) != len(expected) or any(
            size is not None and other is not None and size != other
            for size, other in zip(shape, expected, strict=True)
        ):
            raise InputError(
                f"{name} has shape {list(shape)}, but {reference} has shape {list(expected)}. "
                + _likely_fix(name, shape, reference, expected)
            )
        if any(size is None for size in (*shape, *expected)):
            # Only a backend that traces with unknown sizes gets here, and it must check them later.
            check = self.backend.same_shape_at_run_time  # type: ignore[attr-defined]
            self.arrays[name] = check(name, self.arrays[name], reference, self.arrays[reference])

    def shape(self, name: str) -> tuple[Any, ...]:
        """The named array's shape, with None for a size that is unknown while tracing."""
        if name not in self.arrays:
            raise InputError(f"{name} must be an array, but is None")
        try:
            return tuple(self.arrays[name].shape)
        except ValueError:
            raise InputError(
                f"{name} has an unknown number of axes. Declare its rank, "
                "as in tf.ensure_shape(x, [None, None])."
            ) from None

    def _cast(self, name: str, array: Array) -> Array:
        if array.dtype == self.dtype:
            return array
        if self.xp.isdtype(array.dtype, "complex floating"):
            raise InputError(f"{name} must hold real numbers, but has dtype {array.dtype}")
        return self.xp.astype(array, self.dtype)

    def _rate(self, name: str, rate: Rate) -> Rate:
        if isinstance(rate, float):
            return rate
        if not self.backend.owns(rate):
            return checked_rate(name, float(rate))
        known = self._peek(rate)
        if known is not None:
            checked_rate(name, float(known))
        rate = self._cast(name, self.backend.asarray(rate, self._like))
        # A value that cannot be read now cannot raise, so a bad one turns the result into NaN.
        one = self.xp.ones_like(rate)
        return rate * self.xp.where((rate >= 0) & (rate <= 1), one, one * float("nan"))

    def _peek(self, array: Array) -> Any:
        peek = getattr(self.backend, "peek", None)
        return None if peek is None else peek(array)


def _host_array(name: str, value: Any) -> Any:
    import numpy as np

    if isinstance(value, np.ma.MaskedArray):
        raise InputError(
            f"{name} is a NumPy masked array. Pass its .data, and mask= true on the real steps."
        )
    if isinstance(value, (list, tuple)):
        _require_plain_items(name, value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(
            f"{name} has rows of different lengths. Pad them to one length and pass mask=."
        ) from None
    if array.dtype.kind in "OSUMm":
        raise InputError(f"{name} must hold numbers, but has dtype {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _require_plain_items(name: str, items: list[Any] | tuple[Any, ...]) -> None:
    import numpy as np

    for item in items:
        if isinstance(item, (list, tuple)):
            _require_plain_items(name, item)
        elif hasattr(item, "shape") and not isinstance(item, (np.ndarray, np.generic)):
            # Converting through NumPy would cut their derivatives without a word.
            raise InputError(
                f"{name} is a {type(items).__name__} of {type(item).__name__}s. "
                "Stack them into one array with their own framework."
            )


def _likely_fix(name: str, shape: tuple[Any, ...], other: str, expected: tuple[Any, ...]) -> str:
    if len(shape) < len(expected):
        name, shape, other, expected = other, expected, name, shape
    if len(shape) > len(expected):
        for axis in reversed(range(len(shape))):
            if shape[:axis] + shape[axis + 1 :] == expected and shape[axis] == 1:
                return f"Squeeze axis {axis} of {name}."
        if shape[:-1] == expected:
            return f"If the last axis of {name} runs over action dimensions, sum over it."
    elif shape == expected[::-1]:
        return f"Transpose {name}; time_axis applies to every array."
    elif sum(abs(a - b) for a, b in zip(shape, expected, strict=True) if a and b) == 1:
        return "If one has T+1 steps, slice it: values are its first T and next_values its last T."
    return "Give them one shape; anyorder never broadcasts per-step arrays."
