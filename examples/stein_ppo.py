"""PPO (Schulman et al. 2017) with Stein control variates (Liu et al. 2018), in PyTorch.

python examples/stein_ppo.py --task Hopper-v5 --seeds 3
python examples/stein_ppo.py --clip 0.2 --baseline value quadratic-minvar mlp-fitq-trajectory
"""

import experiment
import torch
from stein import settings, training
from stein.agent import Agent, Samples

import anyorder as ao
from anyorder import control


def update(agent: Agent, samples: Samples) -> None:
    """Several passes over one batch, held near the policy that drew it."""
    clip = agent.settings.clip
    # One scale for the advantages and the control variate: scaling either alone is biased.
    scale = samples.advantages.std(correction=0).clip(min=1e-8)
    centred = samples._replace(advantages=samples.advantages - samples.advantages.mean())
    for parts in agent.minibatches(centred):
        few = Samples(*parts)
        policy = agent.policy(few.states)
        inputs = agent.estimator_inputs(few, policy)
        if clip is not None:
            loss = -control.clipped_ppo(**inputs, clip=clip) / scale
        else:
            gain = ao.loaded_dice(**inputs, discount=1.0, dice_lambda=0.0, time_axis=None)
            loss = agent.penalty * control.kl(few.behaviour, policy).mean() - gain / scale
        agent.descend("policy", loss)
    adapt_penalty(agent, samples)


@torch.no_grad()
def adapt_penalty(agent: Agent, samples: Samples) -> None:
    kl = control.kl(samples.behaviour, agent.policy(samples.states)).mean()
    if kl > 1.5 * agent.settings.target_kl:
        agent.penalty *= 2
    elif kl < agent.settings.target_kl / 1.5:
        agent.penalty /= 2
    agent.penalty.clip_(1 / 64, 64)


if __name__ == "__main__":
    parser = settings.parser(__doc__)
    settings.add_comparison(parser, "value", "mlp-minvar", "mlp-fitq-trajectory")
    parser.add_argument("--clip", type=experiment.fraction, help="ε, in place of the KL penalty")
    options = settings.parse(parser)
    training.compare(settings.chosen(options, algorithm="ppo"), update, options)
