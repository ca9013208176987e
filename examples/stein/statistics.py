"""Variance, its parts and bias, from independent estimates. The last axis runs over weights."""

import torch
from torch import Tensor

FEWEST_BATCHES, SIGN_FLIPS = 4, 10_000


def deviations(rows: Tensor) -> Tensor:
    """Each row's share of the variance, summed over weights. Their mean is unbiased."""
    count = rows.shape[-2]
    return (rows - rows.mean(-2, keepdim=True)).square().sum(-1) * count / (count - 1)


def batch_sizes(rows: int) -> list[int]:
    return [2**power for power in range((rows // FEWEST_BATCHES).bit_length())]


def variance_by_size(rows: Tensor) -> Tensor:
    """The variance across disjoint batches of each size, [..., sizes]."""
    batches = (rows.unfold(-2, size, size).mean(-1) for size in batch_sizes(rows.shape[-2]))
    return torch.stack([deviations(each).mean(-1) for each in batches], -1)


def gap(differences: Tensor) -> Tensor:
    """The length of the rows' mean, in standard errors. It is about 1 if the true mean is zero."""
    squared_error = deviations(differences).mean(-1) / differences.shape[-2]
    return (differences.mean(-2).square().sum(-1) / squared_error).sqrt()


def p_value(differences: Tensor) -> Tensor:
    """How often the rows' mean is at least as long when each row gets a random sign."""
    products = differences.double() @ differences.double().mT
    signs = torch.randn(SIGN_FLIPS, differences.shape[-2], dtype=torch.float64).sign()
    signs[0] = 1
    lengths = (signs @ products * signs).sum(-1)
    return (lengths >= lengths[..., :1]).double().mean(-1)


def split(branches: Tensor) -> Tensor:
    """Nested analysis of variance of [..., states, actions, continuations, weights].

    The result is [..., 3, states]: each state's share of the variance that is due to the state,
    the action and the rest of the trajectory. Their means are unbiased, so one may be negative.
    """
    actions, continuations = branches.shape[-3:-1]
    rest = deviations(branches).mean((-2, -1))
    between_actions = deviations(branches.mean(-2)).mean(-1)
    between_states = deviations(branches.mean((-3, -2)))
    state = between_states - between_actions / actions
    return torch.stack([state, between_actions - rest / continuations, rest], -2)
