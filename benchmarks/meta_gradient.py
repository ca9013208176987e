"""One task's whole MAML meta-gradient in PyTorch: `python -m benchmarks.meta_gradient`.

The policy is a Gaussian with two hidden layers of 100. The peer is the paper's Algorithm 1, with
GAE, as loops over time that handle all trajectories at once.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

import anyorder as ao
from benchmarks.speed import require_agreement
from benchmarks.timing import interleaved

DISCOUNT, GAE_LAMBDA, DICE_LAMBDA, INNER_RATE = 0.97, 0.9, 0.5, 1e-3
SIZES = (17, 100, 100, 6)
Estimator = Callable[[Tensor, Tensor, Tensor], Tensor]


def ours(log_probs: Tensor, rewards: Tensor, values: Tensor) -> Tensor:
    advantages = ao.gae(
        rewards, values[:, :-1], values[:, 1:], discount=DISCOUNT, gae_lambda=GAE_LAMBDA
    )
    return ao.loaded_dice(log_probs, advantages, discount=DISCOUNT, dice_lambda=DICE_LAMBDA)


def algorithm_1(log_probs: Tensor, rewards: Tensor, values: Tensor) -> Tensor:
    advantages = list((rewards + DISCOUNT * values[:, 1:] - values[:, :-1]).unbind(1))
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] = advantages[t] + DISCOUNT * GAE_LAMBDA * advantages[t + 1]
    total = w = torch.zeros(len(log_probs))
    for t, log_prob in enumerate(log_probs.unbind(1)):
        w = DICE_LAMBDA * w + log_prob
        v = w - log_prob
        total = total + ((w - w.detach()).exp() - (v - v.detach()).exp()) * (
            DISCOUNT**t * advantages[t]
        )
    return total.mean()


def network_alone(log_probs: Tensor, rewards: Tensor, values: Tensor) -> Tensor:
    return (log_probs * rewards).mean()


def meta_gradient(
    estimator: Estimator, weights: list[Tensor], batches: list[list[Tensor]]
) -> Tensor:
    def objective(weights: list[Tensor], states: Tensor, actions: Tensor, *rest: Tensor) -> Tensor:
        hidden = (states @ weights[0]).tanh()
        means = (hidden @ weights[1]).tanh() @ weights[2]
        return estimator(-0.5 * (actions - means).square().sum(-1), *rest)

    steps = torch.autograd.grad(objective(weights, *batches[0]), weights, create_graph=True)
    adapted = [weight + INNER_RATE * step for weight, step in zip(weights, steps, strict=True)]
    gradients = torch.autograd.grad(objective(adapted, *batches[1]), weights)
    return torch.cat([gradient.ravel() for gradient in gradients])


def main() -> None:
    torch.manual_seed(0)
    weights = [(torch.randn(m, n) / m**0.5).requires_grad_() for m, n in pairwise(SIZES)]
    for rows, steps in ((20, 100), (20, 200), (200, 200)):
        shapes = [(steps, SIZES[0]), (steps, SIZES[-1]), (steps,), (steps + 1,)]
        batches = [[torch.randn(rows, *shape) for shape in shapes] for _ in range(2)]
        jobs = {
            estimator.__name__: partial(meta_gradient, estimator, weights, batches)
            for estimator in (ours, algorithm_1, network_alone)
        }
        require_agreement(jobs["ours"], {"algorithm_1": jobs["algorithm_1"]})
        seconds = interleaved(jobs)
        times = ", ".join(f"{name} {taken * 1e3:.1f} ms" for name, taken in seconds.items())
        print(f"{rows}×{steps}: {times}; {seconds['algorithm_1'] / seconds['ours']:.2f}×")


if __name__ == "__main__":
    main()
