"""The Loaded DiCE objective, of which every estimator here is a setting.

    J = Σ_t γ^t · exp(v_t) · [ expm1(d_t)·A_t + C_t − sg C_t + ρ_t·(r_t − sg r_t) ] + Σ_t γ^t sg r_t

docs/estimators.md derives it, and its extension to several choices in one step.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from anyorder.advantages import standardise
from anyorder.ir.plan import Credit
from anyorder.protocol import AllSum, Array
from anyorder.settings import Rate, is_exactly
from anyorder.steps import Steps
from anyorder.variate import ControlVariate


class Choice(NamedTuple):
    """One random choice per step, and what pays for it."""

    log_ratio: Array
    """d_t: the log-prob minus that of the policy that drew the sample."""
    advantage: Array
    counts: Array | None
    """The steps on which the choice is made, or None for all."""
    variate: ControlVariate | None = None
    credit: Credit = "all"


class Chain(NamedTuple):
    """Choices in causal order, and the rewards that they cause."""

    choices: Sequence[Choice]
    past: Array | None
    """The sum of the log-ratios that later steps depend on."""
    rewards: Array | None


class Options(NamedTuple):
    """Which estimator to make of the formula."""

    discount: Rate
    dice_lambda: Rate
    off_policy: bool = False
    normalise: bool = False
    first_order: bool = False


def log_ratio(steps: Steps, log_probs: Array, behaviour: Array | None = None) -> Array:
    """d_t. On-policy it is zero in value, which keeps long sums of it exact in float32."""
    return log_probs - (steps.backend.stop_gradient(log_probs) if behaviour is None else behaviour)


def total(arrays: Sequence[Array | None]) -> Array | None:
    """The sum of those that are not None, or None if all are."""
    present = [x for x in arrays if x is not None]
    return reduce(add, present) if present else None


def objective_per_step(
    steps: Steps, chains: Sequence[Chain], options: Options, all_sum: AllSum | None
) -> Array:
    """The summand of J, over all chains."""
    scale = None
    if options.normalise and any(chain.choices for chain in chains):
        chains, scale = _standardised(steps, chains, all_sum)
    estimate = total([_estimate(steps, chain, options) for chain in chains])
    if scale is not None:
        estimate = estimate / scale
    rewards = total([chain.rewards for chain in chains])
    if rewards is not None:
        estimate = total([estimate, steps.backend.stop_gradient(rewards)])
    return steps.discounted(estimate, options.discount)


def _estimate(steps: Steps, chain: Chain, options: Options) -> Array:
    """exp(v_t) times the bracket."""
    rewards = chain.rewards
    if rewards is not None:
        rewards = rewards - steps.backend.stop_gradient(rewards)

    def nested(credit: Credit, downstream: Array | None) -> Array | None:
        for choice in reversed(chain.choices):
            if choice.credit == credit:
                downstream = _bracket(steps, choice, downstream, options)
        return downstream

    bracket = nested("all", total([nested("now", rewards), nested("later", None)]))
    if chain.past is None or is_exactly(options.dice_lambda, 0):
        return bracket
    past = steps.accumulate(chain.past, options.dice_lambda, reverse=False) - chain.past
    return steps.xp.exp(past) * bracket


def _bracket(steps: Steps, choice: Choice, downstream: Array | None, options: Options) -> Array:
    """expm1(d)·A + C − sg C + ρ·downstream, where C = sg(ρ)·m − ρ·ψ."""
    stop_gradient = steps.backend.stop_gradient
    change = choice.log_ratio if options.first_order else steps.xp.expm1(choice.log_ratio)
    # Writing ρ·x as x + change·x lets all three terms share one product.
    weight, unweighted = choice.advantage, downstream
    if downstream is not None and not options.first_order:
        weight = weight + downstream
    if choice.variate is not None:
        sampled, expected = choice.variate
        weight = weight - sampled
        rest = expected - sampled
        if options.off_policy:
            rest = rest + stop_gradient(change) * expected
            rest = rest - stop_gradient(rest) + stop_gradient(change * sampled)
        else:
            rest = rest - stop_gradient(rest)
        unweighted = total([unweighted, rest])
    return total([change * weight, unweighted])


def _standardised(
    steps: Steps, chains: Sequence[Chain], all_sum: AllSum | None
) -> tuple[list[Chain], Array]:
    advantages = [(each.advantage, each.counts) for chain in chains for each in chain.choices]
    centred, scale = standardise(steps, advantages, all_sum)
    remaining = iter(centred)
    return [
        chain._replace(choices=[each._replace(advantage=next(remaining)) for each in chain.choices])
        for chain in chains
    ], scale
