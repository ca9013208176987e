"""The arrays of one call to a control helper: their shapes checked, their masked steps cleaned."""

from collections.abc import Callable, Mapping
from typing import Any

from anyorder.errors import InputError
from anyorder.inputs import Inputs
from anyorder.protocol import Array, Backend

Psi = Callable[[Array], Array]
"""Maps actions [..., D] to one number a step [...], each read from that step's action alone."""

MASKED_ACTION = 0.5
"""What ψ is given on masked steps. It lies inside every usual support, unlike 0 or 1."""


class Batch:
    """Per-step numbers [...], vectors [..., D] and matrices [..., D, D], sized by `lead`.

    Masked steps are overwritten on the way in and on the way out, so that what they hold reaches
    no value and no derivative.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        mask: Array | None,
        backend: Backend | None,
        lead: str = "actions",
    ) -> None:
        # Plain numbers are set aside, because torch.compile cannot trace their conversion.
        plain = {name: x for name, x in arrays.items() if type(x) is float and name != lead}
        given = {**arrays, **dict.fromkeys(plain), "mask": mask}
        self._inputs = inputs = Inputs(given, backend)
        self.backend, self.xp, self.dtype = inputs.backend, inputs.xp, inputs.dtype
        self.detach = self.backend.stop_gradient
        self._lead, self._step = lead, f"{lead}[..., 0]"
        self.shape = inputs.shape(lead)
        self.size = self.last_size(lead)
        inputs.arrays[self._step] = self.detach(inputs.arrays[lead])[..., 0]
        inputs.arrays |= {name: self.constant(x) for name, x in plain.items()}
        if mask is not None:
            inputs.require_same_shape("mask", self._step)
        self.mask = inputs.flag("mask")
        # A half-precision policy has a half-precision ψ, though the arithmetic here is float32.
        first, held = (inputs.arrays[name].dtype for name in (next(iter(inputs.arrays)), lead))
        half = self.xp.isdtype(held, "real floating") and held != self.xp.float64
        self._psi_dtype = held if half and first == held else self.dtype

    def shape_of(self, name: str) -> tuple[Any, ...]:
        """The named array's shape, with None for a size that is unknown while tracing."""
        return self._inputs.shape(name)

    def last_size(self, name: str) -> int:
        """The size of the named array's last axis, which must be known and not zero."""
        shape = self.shape_of(name)
        if not shape or not shape[-1]:
            raise InputError(
                f"{name} has shape {list(shape)}, but needs a last axis of known, positive size. "
                f"For a single number a step, pass {name}[..., None]."
            )
        return int(shape[-1])

    def unchecked(self, name: str) -> Array:
        """The named array in the working dtype."""
        return self._inputs.number(name)

    def numbers(self, name: str) -> Array:
        """The named array, which has one number a step."""
        self._inputs.require_same_shape(name, self._step)
        return self.only(self.unchecked(name))

    def vectors(self, name: str, fill: float = 0.0) -> Array:
        """The named array, which is shaped like `lead`."""
        self._inputs.require_same_shape(name, self._lead)
        return self.only(self.unchecked(name), 1, fill)

    def features(self, name: str, fill: float = 0.0) -> Array:
        """The named array, which has a vector of any one size a step."""
        self.last_size(name)
        self._inputs.arrays[f"{name}[..., 0]"] = self.detach(self.unchecked(name))[..., 0]
        self._inputs.require_same_shape(f"{name}[..., 0]", self._step)
        return self.only(self.unchecked(name), 1, fill)

    def location(self, name: str) -> Array:
        """A vector for each step, or one that all steps share."""
        if self.shape_of(name) in ((), (self.size,)):
            return self.unchecked(name) * self.constant([1.0] * self.size)
        return self.vectors(name)

    def scale(self, name: str, axes: int, fill: Any) -> Array:
        """A vector (`axes` 1) or a matrix (2) for each step. Steps may share it along any axis."""
        shape, array = self.shape_of(name), self.unchecked(name)
        one = (self.size,) * axes
        if axes == 1 and shape[-1:] in ((), (1,)):
            shape, array = shape[:-1] + one, array * self.constant([1.0] * self.size)
        if shape == one:
            return array
        steps = self.shape[:-1]
        if shape[len(steps) :] != one or any(
            None not in (size, wanted) and size not in (1, wanted)
            for size, wanted in zip(shape, steps, strict=False)
        ):
            raise InputError(
                f"{name} has shape {list(self.shape_of(name))}, but {self._lead} has shape "
                f"{list(self.shape)}. Give it shape {list(steps + one)}, or {list(one)} if every "
                "step shares it."
            )
        return self.only(array, axes, fill)

    def draws(self, name: str) -> list[Array]:
        """The named array [K, ..., D] as K detached arrays, each shaped like `lead`."""
        shape = self.shape_of(name)
        if len(shape) != len(self.shape) + 1 or not shape[0]:
            raise InputError(
                f"{name} has shape {list(shape)}, but {self._lead} has shape {list(self.shape)}. "
                "Give it one more axis in front, of known size, that runs over the draws."
            )
        stacked = self.detach(self.unchecked(name))
        return [self.returned(f"{name}[k]", stacked[k], 1) for k in range(shape[0])]

    def actions(self) -> Array:
        """The continuous actions that were taken, detached."""
        return self.detach(self.vectors("actions", MASKED_ACTION))

    def only(self, x: Array, axes: int = 0, fill: Any = 0.0) -> Array:
        """`x`, which has `axes` more axes than a step, with `fill` on masked steps."""
        if self.mask is None:
            return x
        return self.xp.where(self.mask[(..., *[None] * axes)], x, fill)

    def real(self) -> Array:
        """One on each real step, zero on masked ones."""
        return self.only(self.xp.ones_like(self.unchecked(self._step)))

    def mean(self, x: Array) -> Array:
        """The mean of per-step numbers over the real steps."""
        count = self.xp.sum(self.real())
        return self.xp.sum(self.only(x)) / self.xp.where(count > 0, count, 1.0)

    def constant(self, values: Any) -> Array:
        """Plain data as an array of the working dtype, on the batch's device."""
        import numpy as np

        host = np.asarray(values, np.float64 if self.dtype == self.xp.float64 else np.float32)
        return self.backend.asarray(host, self._inputs.arrays[self._lead])

    def identity(self, size: int) -> Array:
        """An identity matrix."""
        import numpy as np

        return self.constant(np.eye(size))

    def returned(self, name: str, value: Any, axes: int = 0) -> Array:
        """What a user's function gave: checked as numbers (`axes` 0) or vectors (1), and masked."""
        alone = Inputs({name: value}, self.backend)
        alone.shape(name)  # refuses None
        self._inputs.arrays[name] = alone.arrays[name]
        return self.vectors(name, MASKED_ACTION) if axes else self.numbers(name)

    def guarded(self, name: str, function: Any) -> Psi:
        """A user's ψ, with its result checked and masked steps cut off on both sides."""
        if not callable(function):
            raise InputError(
                f"{name} must be a function from actions to one number a step, but is a "
                f"{type(function).__name__}. Close over the states: lambda a: net(states, a)."
            )

        def evaluate(actions: Array) -> Array:
            actions = self.only(actions, 1, MASKED_ACTION)
            if self._psi_dtype != self.dtype:
                actions = self.xp.astype(actions, self._psi_dtype)
            return self.returned(f"{name}(actions)", function(actions))

        return evaluate

    def slope(self, psi: Psi, actions: Array) -> Array:
        """∂ψ/∂a at each step."""
        return self.backend.gradient(lambda x: self.xp.sum(psi(x)))(actions)

    def peek(self, x: Array) -> Any:
        """`x` as a NumPy array, or None if reading it would break tracing or wait for a device."""
        peek = getattr(self.backend, "peek", None)
        return None if peek is None else peek(x)

    def refuse(self, x: Array, wrong: Array, message: str) -> Array:
        """Raise if any of `wrong` is true. If that cannot be read now, give `x` with NaN there."""
        known = self.peek(wrong)
        if known is None:
            # Added, because XLA turns a product with a one-hot into a choice, which drops NaN.
            return x + self.xp.where(wrong, float("nan"), 0.0 * self.xp.ones_like(x))
        if known.any():
            raise InputError(message)
        return x

    def dot(self, x: Array, y: Array) -> Array:
        """The inner product of each step's vectors."""
        return self.xp.sum(x * y, axis=-1)

    def times(self, x: Array, matrix: Array) -> Array:
        """Each step's row vector times its matrix, or times one that all steps share."""
        if len(matrix.shape) == 2 and len(x.shape) >= 2:
            return self.xp.matmul(x, matrix)
        if len(matrix.shape) == len(x.shape) + 1 >= 4 and matrix.shape[-3] == 1:  # one for each row
            return self.xp.matmul(x, matrix[..., 0, :, :])
        return self.xp.sum(x[..., None] * matrix, axis=-2)
