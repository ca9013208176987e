"""Eager PyTorch. The peers pair TorchRL's GAE functions with hand-written objectives."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchrl.objectives.value import functional

from benchmarks.task import DISCOUNT, GAE_LAMBDA, Batch
from benchmarks.timing import Job, finalists

convert = torch.from_numpy
LONGEST_LOOP = 4096  # a Python loop over more steps loses by so much that timing it takes minutes


def prepare(objective: Callable[..., Any], batch: Batch, order: int) -> Job:
    log_probs = batch.log_probs.clone().requires_grad_()

    def job() -> torch.Tensor:
        (result,) = torch.autograd.grad(
            objective(log_probs, batch), log_probs, create_graph=order > 1
        )
        for done in range(2, order + 1):
            (result,) = torch.autograd.grad(
                result, log_probs, batch.direction, create_graph=done < order
            )
        return result

    return job


def peers(batch: Batch, dice_lambda: float) -> dict[str, Callable[..., Any]]:
    gaes = {"vectorised GAE": functional.vec_generalized_advantage_estimate}
    pasts = {"doubling": _doubling}
    if batch.rewards.shape[1] <= LONGEST_LOOP:
        gaes["loop GAE"] = functional.generalized_advantage_estimate
        pasts["loop"] = _loop
    if batch.terminated is None and dice_lambda == 1:
        pasts = {"cumsum": lambda d, _: d.cumsum(1)}
    quick = finalists({name: partial(_advantages, gae, batch) for name, gae in gaes.items()})
    return {
        f"{gae} + {name}": partial(_objective, gaes[gae], past, dice_lambda)
        for gae in quick
        for name, past in pasts.items()
    }


def _advantages(gae: Callable[..., Any], batch: Batch) -> torch.Tensor:
    done = batch.terminated
    if done is None:
        done = torch.zeros_like(batch.rewards, dtype=torch.bool)
    arrays = (batch.values, batch.next_values, batch.rewards, done, done)
    return gae(DISCOUNT, GAE_LAMBDA, *(x.unsqueeze(-1) for x in arrays))[0].squeeze(-1)


def _objective(
    gae: Callable[..., Any],
    past: Callable[..., Any],
    dice_lambda: float,
    log_probs: torch.Tensor,
    batch: Batch,
) -> torch.Tensor:
    time, decay = torch.arange(log_probs.shape[1], dtype=log_probs.dtype), None
    if batch.terminated is not None:
        starts = batch.terminated.roll(1, 1)
        time = time - (time * starts).cummax(1).values
        decay = dice_lambda * ~starts
    weights = torch.exp(time * math.log(DISCOUNT)) * _advantages(gae, batch)
    d = log_probs - log_probs.detach()
    w = past(d, decay)
    return ((w.exp() - (w - d).exp()) * weights).sum()


def _loop(d: torch.Tensor, decay: torch.Tensor) -> torch.Tensor:
    w, rows = torch.zeros(len(d)), []
    for d_t, decay_t in zip(d.T.contiguous().unbind(), decay.T.contiguous().unbind(), strict=True):
        w = torch.addcmul(d_t, decay_t, w)
        rows.append(w)
    return torch.stack(rows).T


def _doubling(w: torch.Tensor, decay: torch.Tensor) -> torch.Tensor:
    for level in range(math.ceil(math.log2(w.shape[1]))):
        shift = (2**level, -(2**level))
        w = torch.addcmul(w, decay, torch.nn.functional.pad(w, shift))
        decay = decay * torch.nn.functional.pad(decay, shift)
    return w
