"""PyTorch."""

from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from anyorder.backends._recurrence import Recurrence
from anyorder.protocol import Array, Links

name = "torch"
xp: Any = array_api_compat.torch

_ORDINARY = (torch.Tensor, torch.nn.Parameter)


def owns(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def asarray(value: Any, like: Array | None = None) -> Array:
    if not isinstance(value, torch.Tensor):
        # The copy is because torch takes neither negative strides nor read-only memory.
        value = torch.from_numpy(np.array(value))
    return value if like is None or value.device == like.device else value.to(like.device)


def stop_gradient(x: Array) -> Array:
    return x.detach()


def _transformed() -> bool:
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def peek(x: Array) -> Any:
    if _transformed() or type(x) not in _ORDINARY or not x.is_cpu:
        return None
    return x.detach().double().numpy()


def gradient(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def differentiate(x: Array) -> Array:
        if _transformed():
            return torch.func.grad(function)(x)
        with torch.enable_grad():
            # A fresh node, so that other uses of x that `function` closes over stay constants.
            x = x.clone() if x.requires_grad else x.clone().requires_grad_()
            y = function(x)
            if not y.requires_grad:
                return torch.zeros_like(x)
            return torch.autograd.grad(y, x, create_graph=True, materialize_grads=True)[0]

    return differentiate


def gather(x: Array, index: Array) -> Array:
    return x.gather(-1, index.long())


def scatter_add(x: Array, index: Array) -> Array:
    return torch.zeros_like(x).scatter_add(-1, index.long(), x)


def is_plain(*arrays: Array | None) -> bool:
    if (
        _transformed()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    ):
        return False
    for x in arrays:
        if x is None:
            continue
        if type(x) not in _ORDINARY or torch._C._functorch.is_legacy_batchedtensor(x):
            return False
    return True


def is_constant(x: Array) -> bool:
    return is_plain(x) and not (x.requires_grad and torch.is_grad_enabled())


class _PulledBack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Callable[..., Array], pull_back: Any, *arrays: Array) -> Array:
        ctx.pull_back = pull_back
        ctx.save_for_backward(*arrays)
        ctx.set_materialize_grads(False)
        return value(*arrays)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        needed = ctx.needs_input_grad[2:]
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * (2 + len(needed))
        found = ctx.pull_back(needed, *cotangents, *ctx.saved_tensors)
        return None, None, *(x if wanted else None for x, wanted in zip(found, needed, strict=True))


def with_pull_back(value: Callable[..., Array], pull_back: Any, *arrays: Array | None) -> Array:
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in arrays):
        return _PulledBack.apply(value, pull_back, *arrays)
    return value(*arrays)


def recurrence(x: Array, links: Links, reverse: bool) -> Array:
    rate = None if isinstance(links.rate, float) else links.rate
    if not is_plain(x, rate):
        return _formulas.by_doubling(x, links, reverse, x.shape[links.axis])

    def value(x: Array, rate: Array | None) -> Array:
        if not x.is_cpu:
            return _formulas.by_doubling(x, links, reverse, x.shape[links.axis])
        from anyorder.backends import _kernel  # importing numba takes a moment

        detached = links if rate is None else links._replace(rate=rate.detach())
        return torch.from_numpy(_kernel.solve(x.numpy(force=True), detached, reverse))

    def pull_back(needed: Any, cotangent: Array, x: Array, rate: Array | None) -> Any:
        return _formulas.pull_back(recurrence, cotangent, x, links, reverse, needed[1])

    return with_pull_back(value, pull_back, x, rate)


def _delay(x: Array, lag: int, axis: int) -> Array:
    return torch.nn.functional.pad(x, (0, 0) * (-axis - 1) + (lag, -lag)) if x.numel() else x


_formulas = Recurrence(xp, _delay)
