"""Each row's gradient and Hessian-vector product, for one policy and one estimator."""

import torch
from torch import Tensor
from torch.func import functional_call, grad, jvp, vmap

import anyorder as ao
from stein import rollouts
from stein.agent import Agent
from stein.branches import ACTIONS, CONTINUATIONS, Branches
from stein.rollouts import Steps

STEPS_AT_ONCE = 4096


def of_rows(agent: Agent, rows: Steps, dice_lambda: float) -> Tensor:
    """[gradient or product, rows, weights], of the mean over a row's steps."""
    weights = torch.full_like(rows.rewards, 1 / rows.rewards.shape[1])
    return _derivatives(agent, rows, _advantages(agent, rows), weights, dice_lambda)


def of_branches(agent: Agent, branches: Branches, dice_lambda: float) -> Tensor:
    """[gradient or product, states, actions, continuations, weights], of one step's term."""
    past, future = branches
    rows = rollouts.joined([past, future.map(lambda array: array[:, :1])], axis=1)
    weights = torch.zeros_like(rows.rewards)
    weights[:, -1] = 1
    advantages = weights * _advantages(agent, future)[:, :1]
    found = _derivatives(agent, rows, advantages, weights, dice_lambda)
    return found.unflatten(1, (-1, ACTIONS, CONTINUATIONS))


def _advantages(agent: Agent, rows: Steps) -> Tensor:
    settings = agent.settings
    options = settings.gae_lambda, settings.baseline.trajectory_wise
    chunks = zip(*(array.split(_rows_at_once(rows)) for array in rows), strict=True)
    return torch.cat([agent.samples(Steps(*chunk), *options).advantages for chunk in chunks])


@torch.no_grad()
def _derivatives(
    agent: Agent, rows: Steps, advantages: Tensor, weights: Tensor, dice_lambda: float
) -> Tensor:
    """Of the sum of each step's term times its weight. As in PPO, γ^t is left out."""
    parameters = {name: each.detach() for name, each in agent.policy.named_parameters()}
    generator = torch.Generator().manual_seed(agent.settings.seed)
    direction = {name: torch.randn(x.shape, generator=generator) for name, x in parameters.items()}

    def objective(at: dict[str, Tensor], row: Steps, advantage: Tensor, weight: Tensor) -> Tensor:
        states = agent.observations(row.observations)
        policy = functional_call(agent.policy, at, states)
        variate = None
        if agent.psi:
            fields = agent.psi.variate(states, policy.mean.detach(), row.actions, policy)
            variate = ao.ControlVariate(*(weight * each for each in fields))
        return ao.loaded_dice(
            policy.log_prob(row.actions),
            weight * advantage,
            discount=1.0,
            dice_lambda=dice_lambda,
            control_variate=variate,
            reduce="sum",
            **row.ends,
        )

    def both(*row: Steps | Tensor) -> Tensor:
        found = jvp(lambda at: grad(objective)(at, *row), (parameters,), (direction,))
        return torch.stack([torch.cat([x.flatten() for x in each.values()]) for each in found])

    return vmap(both, out_dims=1, chunk_size=_rows_at_once(rows))(rows, advantages, weights)


def _rows_at_once(rows: Steps) -> int:
    return max(1, STEPS_AT_ONCE // rows.rewards.shape[1])
