"""PyTorch."""

from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from anyorder.backends import _doubling
from anyorder.protocol import Array

name = "torch"
xp: Any = array_api_compat.torch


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
    if _transformed() or type(x) not in (torch.Tensor, torch.nn.Parameter) or not x.is_cpu:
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


def recurrence(x: Array, links: Array | float, axis: int, reverse: bool) -> Array:
    def delay(values: Array, lag: int) -> Array:
        return torch.nn.functional.pad(values, (0, 0) * (-axis - 1) + (lag, -lag))

    return _doubling.solve(x, links * torch.ones_like(x), x.shape[axis], reverse, delay)
