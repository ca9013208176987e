"""PyTorch's two families of transforms, autocast and `torch.compile`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from anyorder.conformance.case import FLOAT32_TOLERANCE, Case, Comparison
from anyorder.conformance.cases.transforms import (
    Data,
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
MIX = np.array([1.0, -2.0])


def cases() -> Iterator[Case]:
    checks: dict[str, Any] = {
        f"func-{'-'.join(modes)}": partial(_nested, modes)
        for modes in product(("jvp", "grad"), repeat=3)
    }
    checks |= {
        "create-graph": lambda harness: harness.compare(Problem(harness), exact()),
        "func-vmap": _vmap,
        "hessians": _hessians,
        "dual-tensors": _dual_tensors,
        "checkpoint": _checkpoint,
        "autocast": _autocast,
        "compile": _compile,
        "make-fx": _make_fx,
        "tensor-rates": _tensor_rates,
    }
    for name, check in checks.items():
        yield Case(f"transforms/torch-{name}", check, only=("torch",))


def _tower(function: Callable[..., Any], modes: tuple[str, ...] = ("grad",) * 3) -> Any:
    import torch

    def forward(lower: Any) -> Any:
        def orders(theta: Any) -> Any:
            values, tangents = torch.func.jvp(lower, (theta,), (torch.ones_like(theta),))
            return *values, tangents[-1]

        return orders

    def reverse(lower: Any) -> Any:
        def last_and_all(theta: Any) -> Any:
            values = lower(theta)
            return values[-1], values

        def orders(theta: Any) -> Any:
            slope, values = torch.func.grad(last_and_all, has_aux=True)(theta)
            return *values, slope

        return orders

    return tower(function, [forward if mode == "jvp" else reverse for mode in modes])


def _nested(modes: tuple[str, ...], harness: Harness) -> Checks:
    return compared(harness, _tower(Problem(harness), modes)(harness.array(0.0)), exact())


def _vmap(harness: Harness) -> Checks:
    from torch.func import vmap

    problem = Problem(harness)
    found = vmap(_tower(problem))(harness.array(POINTS))
    yield from compared(harness, found, np.transpose([exact(at) for at in POINTS]), "over θ")

    def by_rows(theta: Any) -> Any:
        return vmap(partial(problem, theta))(problem.data).sum()

    yield from compared(harness, _tower(by_rows)(harness.array(0.0)), exact(), "over rows")
    yield from harness.compare(by_rows, exact(), "over rows, inside autograd")


def _hessians(harness: Harness) -> Checks:
    import torch

    problem, mix, point = Problem(harness), harness.array(MIX), harness.array(np.zeros(2))

    def objective(weights: Any) -> Any:
        return problem(weights @ mix)

    functional = partial(torch.autograd.functional.hessian, objective, vectorize=True)
    hessians = {
        "func.hessian": torch.func.hessian(objective),
        "batched backward": partial(functional, create_graph=True),
        "forward over backward": partial(functional, outer_jacobian_strategy="forward-mode"),
    }
    for label, hessian in hessians.items():
        yield Comparison(2, exact()[2] * np.outer(MIX, MIX), harness.host(hessian(point)), label)
    third = harness.backend.gradient(lambda x: hessians["batched backward"](x)[0, 0])(point)
    yield Comparison(3, exact()[3] * MIX, harness.host(third), "batched backward")


def _dual_tensors(harness: Harness) -> Checks:
    from torch.autograd import forward_ad

    function: Any = Problem(harness)
    for order in (1, 2, 3):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(harness.array(0.0), harness.array(1.0))
            tangent = forward_ad.unpack_dual(function(dual)).tangent
        yield Comparison(order, exact()[order], harness.host(tangent))
        function = harness.backend.gradient(function)


def _checkpoint(harness: Harness) -> Checks:
    from torch.utils.checkpoint import checkpoint

    yield from harness.compare(partial(checkpoint, Problem(harness), use_reentrant=False), exact())


def _autocast(harness: Harness) -> Checks:
    import torch

    problem = Problem(harness)
    data = Data(*(x.float() if x.is_floating_point() else x for x in problem.data))
    with torch.autocast(data.rewards.device.type, dtype=torch.bfloat16):
        found = harness.compare(
            partial(problem, data=data), exact(), dtype=np.float32, tolerance=FLOAT32_TOLERANCE
        )
    yield from found


def _compile(harness: Harness) -> Checks:
    import torch

    # This captures and differentiates the graph as the default does, but needs no C++ compiler.
    compile = partial(torch.compile, fullgraph=True, backend="aot_eager")
    problem = Problem(harness)
    yield from compared(
        harness, compile(_tower(problem))(harness.array(0.0)), exact(), "torch.func"
    )
    # From outside, torch itself differentiates a compiled function only once.
    yield from harness.compare(compile(lambda theta: problem(theta)), exact()[:2], "backward")


def _make_fx(harness: Harness) -> Checks:
    from torch.fx.experimental.proxy_tensor import make_fx

    problem, gradient = Problem(harness), harness.backend.gradient
    traced = make_fx(lambda theta: gradient(gradient(problem))(theta))(harness.array(0.0))
    yield Comparison(2, exact(0.4)[2], harness.host(traced(harness.array(0.4))), "at a new point")


def _tensor_rates(harness: Harness) -> Checks:
    problem = Problem(harness)

    def objective(theta: Any) -> Any:
        return problem.with_rates(theta, rates_along(theta))

    yield from harness.compare(objective, exact_with_rates(), "autograd")
    found = _tower(objective, ("grad", "jvp", "grad"))(harness.array(0.0))
    yield from compared(harness, found, exact_with_rates(), "torch.func")
