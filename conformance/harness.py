"""What a case is given: a backend, and ways to make its arrays and take its derivatives."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from anyorder.conformance.case import Comparison
from anyorder.dispatch import to_host
from anyorder.protocol import Array, Backend

Function = Callable[[Array], Array]


class Harness:
    """One backend on one device, with float64 available.

    Attributes:
        device: As the user named it, or None for the framework's default.
    """

    def __init__(
        self, backend: Backend, device: str | None = None, like: Array | None = None
    ) -> None:
        self.backend, self.xp, self.device, self._like = backend, backend.xp, device, like

    def array(self, value: Any, dtype: Any = None) -> Array:
        """Numbers as the backend's array on the device. NumPy arrays keep their dtype."""
        return self.backend.asarray(np.asarray(value, dtype), self._like)

    def host(self, x: Array) -> np.ndarray:
        """The backend's array as a NumPy array."""
        return to_host(self.backend, x)

    def stage(self, function: Function) -> Function:
        """`function`, compiled whole if that is quicker than running new shapes eagerly."""
        return function

    def derivatives(
        self,
        function: Function,
        orders: int,
        at: float = 0.0,
        dtype: Any = np.float64,
        staged: bool = False,
    ) -> list[float]:
        """Orders 0 to `orders` of a scalar function of a scalar, through `stage` if `staged`."""
        every_order = partial(self._every_order, function, orders)
        found = (self.stage(every_order) if staged else every_order)(self.array(at, dtype))
        return [float(self.host(each)) for each in found]

    def _every_order(self, function: Function, orders: int, point: Array) -> Sequence[Array]:
        found = [function(point)]
        for _ in range(orders):
            function = self.backend.gradient(function)
            found.append(function(point))
        return found

    def hessian(self, function: Function, at: np.ndarray) -> np.ndarray:
        """Every second derivative of a scalar function of an array, shaped `at.shape` twice."""
        gradient, point = self.backend.gradient, self.array(at)

        def row(unit: Array) -> np.ndarray:
            return self.host(gradient(lambda x: self.xp.sum(gradient(function)(x) * unit))(point))

        basis = np.eye(at.size, dtype=at.dtype).reshape(-1, *at.shape)
        return np.reshape([row(self.array(unit)) for unit in basis], at.shape + at.shape)

    def compare(
        self,
        function: Function,
        expected: Sequence[float | None] | np.ndarray,
        label: str = "",
        *,
        at: float = 0.0,
        dtype: Any = np.float64,
        staged: bool = False,
        **limits: float,
    ) -> list[Comparison]:
        """Compare order k of a scalar function of a scalar with `expected[k]`, unless it is None.

        `limits` are a `Comparison`'s `tolerance` and `floor`.
        """
        found = self.derivatives(function, len(expected) - 1, at, dtype, staged)
        return [
            Comparison(order, wanted, found[order], label, **limits)
            for order, wanted in enumerate(expected)
            if wanted is not None
        ]


class JaxHarness(Harness):
    """Eager JAX compiles each operation once for each shape, so it pays to run less of it."""

    def stage(self, function: Function) -> Function:
        import jax

        return jax.jit(function, compiler_options=_quick_compilation())

    def _every_order(self, function: Function, orders: int, point: Array) -> Sequence[Array]:
        import jax

        def up_to(order: int, t: Array) -> tuple[Array, list[Array]]:
            if order == 0:
                return (value := function(t)), [value]
            derivative, lower = jax.grad(partial(up_to, order - 1), has_aux=True)(t)
            return derivative, [*lower, derivative]

        return up_to(orders, point)[1]


@cache
def _quick_compilation() -> dict[str, Any]:
    """XLA's options for a program that runs once."""
    import jax

    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:
        # It saves a third of the time, but jaxlib 0.12 no longer has it.
        del options["xla_cpu_use_fusion_emitters"]
    return options
