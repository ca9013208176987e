"""JAX's transforms, in any nesting."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from anyorder.conformance.case import Case, Comparison
from anyorder.conformance.cases.transforms import (
    Problem,
    compared,
    exact,
    exact_with_rates,
    rates_along,
    tower,
)
from anyorder.conformance.harness import Harness

Checks = Iterator[Comparison]
POINTS = np.array([0.0, 0.4])


def cases() -> Iterator[Case]:
    checks: dict[str, Any] = {
        f"jit-{'-'.join(modes)}": partial(_nested, modes)
        for modes in product(("fwd", "rev"), repeat=3)
    }
    checks |= {name: partial(_wrapped, name) for name in ("checkpoint", "scan", "map", "cond")}
    checks |= {
        "vmap-over-parameters": _vmap_over_parameters,
        "vmap-over-rows": partial(_wrapped, "vmap"),
        "hessian": _hessian,
        "traced-rates": _traced_rates,
    }
    for name, check in checks.items():
        yield Case(f"transforms/jax-{name}", check, only=("jax",))


def derivatives(function: Callable[..., Any], modes: tuple[str, ...] = ("rev",) * 3) -> Any:
    """A function that gives orders 0 to 3, by "fwd" or "rev" mode each, innermost first."""
    import jax

    def forward(lower: Any) -> Any:
        def orders(theta: Any) -> Any:
            values, tangents = jax.jvp(lower, (theta,), (jax.numpy.ones_like(theta),))
            return *values, tangents[-1]

        return orders

    def reverse(lower: Any) -> Any:
        def orders(theta: Any) -> Any:
            slope, values = jax.grad(lambda x: ((y := lower(x))[-1], y), has_aux=True)(theta)
            return *values, slope

        return orders

    return tower(function, [forward if mode == "fwd" else reverse for mode in modes])


def _jit(function: Any) -> Any:
    import jax

    # XLA still rewrites the program in full. Only the machine code is left unoptimised.
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def _nested(modes: tuple[str, ...], harness: Harness) -> Checks:
    return compared(harness, _jit(derivatives(Problem(harness), modes))(0.0), exact())


def _wrapped(wrapper: str, harness: Harness) -> Checks:
    import jax
    from jax import lax

    problem = Problem(harness)

    def by_scan(theta: Any) -> Any:
        return lax.scan(lambda sum, row: (sum + problem(theta, row), None), 0.0, problem.data)[0]

    function = {
        "checkpoint": jax.checkpoint(problem.__call__),
        "scan": by_scan,
        "map": lambda theta: lax.map(partial(problem, theta), problem.data).sum(),
        "cond": lambda theta: lax.cond(theta < 1, problem.__call__, lambda x: x * x, theta),
        "vmap": lambda theta: jax.vmap(partial(problem, theta))(problem.data).sum(),
    }[wrapper]
    return compared(harness, _jit(derivatives(function, ("rev", "rev", "fwd")))(0.0), exact())


def _vmap_over_parameters(harness: Harness) -> Checks:
    import jax

    found = _jit(jax.vmap(derivatives(Problem(harness))))(POINTS)
    return compared(harness, found, np.transpose([exact(at) for at in POINTS]))


def _hessian(harness: Harness) -> Checks:
    import jax

    problem, mix = Problem(harness), np.array([1.0, -2.0])
    found = _jit(jax.hessian(lambda weights: problem(weights @ mix)))(np.zeros(2))
    yield Comparison(2, exact()[2] * np.outer(mix, mix), found)


def _traced_rates(harness: Harness) -> Checks:
    import jax

    problem, traces = Problem(harness), []

    def objective(theta: Any) -> Any:
        traces.append(theta)
        return problem.with_rates(theta, rates_along(theta))

    orders = _jit(jax.vmap(derivatives(objective, ("rev", "fwd", "rev"))))
    for points in (POINTS, -POINTS):
        yield from compared(
            harness, orders(points), np.transpose([exact_with_rates(at) for at in points])
        )
    yield Comparison(0, 1, len(traces), "times traced")
