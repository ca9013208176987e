"""TRPO (Schulman et al. 2015) with Stein control variates (Liu et al. 2018), in PyTorch.

python examples/stein_trpo.py --task Hopper-v5 --seeds 3

The baseline `linear-fitq` is Q-Prop (Gu et al. 2017), with its critic fitted on-policy.
"""

import torch
from scipy.sparse.linalg import LinearOperator, cg
from stein import settings, training
from stein.agent import Agent, Samples
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import anyorder as ao
from anyorder import control

DAMPING, CONJUGATE_STEPS, BACKTRACKS = 0.1, 10, 10


def update(agent: Agent, samples: Samples) -> None:
    """The largest natural-gradient step that gains on this batch within the KL bound."""
    weights, bound = list(agent.policy.parameters()), agent.settings.target_kl

    def gain_and_kl() -> tuple[Tensor, Tensor]:
        policy = agent.policy(samples.states)
        inputs = agent.estimator_inputs(samples, policy)
        gain = ao.loaded_dice(
            **inputs, discount=1.0, dice_lambda=0.0, time_axis=None, normalise=True
        )
        return gain, control.kl(samples.behaviour, policy).mean()

    gain, kl = gain_and_kl()
    gradient = parameters_to_vector(torch.autograd.grad(gain, weights, retain_graph=True))
    step = natural_step(gradient, kl, weights, bound)
    start = parameters_to_vector(weights).detach()
    with torch.no_grad():
        for tries in range(BACKTRACKS):
            vector_to_parameters(start + 0.8**tries * step, weights)
            new_gain, new_kl = gain_and_kl()
            if new_gain > gain and new_kl <= bound:
                return
        vector_to_parameters(start, weights)


def natural_step(gradient: Tensor, kl: Tensor, weights: list[Tensor], bound: float) -> Tensor:
    """F⁻¹·gradient, where F is the Hessian of `kl`, at the length where ½ xᵀFx is `bound`."""
    slope = parameters_to_vector(torch.autograd.grad(kl, weights, create_graph=True))

    def fisher(x: Tensor) -> Tensor:
        product = torch.autograd.grad(slope, weights, x, retain_graph=True)
        return parameters_to_vector(product) + DAMPING * x

    matrix = LinearOperator(
        2 * gradient.shape, lambda x: fisher(torch.from_numpy(x)).numpy(), dtype="float32"
    )
    direction = torch.from_numpy(cg(matrix, gradient.numpy(), maxiter=CONJUGATE_STEPS)[0])
    return direction * (2 * bound / (direction @ fisher(direction))).sqrt()


if __name__ == "__main__":
    parser = settings.parser(__doc__)
    settings.add_comparison(parser, "value", "linear-fitq", "mlp-minvar", "mlp-fitq-trajectory")
    options = settings.parse(parser)
    training.compare(settings.chosen(options, algorithm="trpo"), update, options)
