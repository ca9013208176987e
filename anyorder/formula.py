"""The Loaded DiCE objective, of which every estimator here is a setting.

    J = Σ_t γ^t · exp(v_t) · [ expm1(d_t)·A_t + C_t − sg C_t + ρ_t·(r_t − sg r_t) ] + Σ_t γ^t sg r_t

docs/estimators.md derives it, and its extension to several choices in one step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from anyorder.advantages import standardise
from anyorder.boxes import box_of_past, staged_weight, times_change
from anyorder.ir.plan import Credit
from anyorder.protocol import AllSum, Array
from anyorder.settings import Rate, is_exactly
from anyorder.steps import Steps, total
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


def log_ratio(steps: Steps, log_probs: Array, behaviour: Array | None, keep: Array | None) -> Array:
    """d_t, from arrays as given. On-policy it is zero in value, so long sums of it stay exact."""
    log_probs = steps.adopt(log_probs, keep, reused=True)
    sampler = log_probs if behaviour is None else steps.adopt(behaviour, keep)
    return log_probs - steps.backend.stop_gradient(sampler)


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


def _estimate(steps: Steps, chain: Chain, options: Options) -> Array | None:
    """exp(v_t) times the bracket."""
    backend: Any = steps.backend
    rewards = chain.rewards
    if rewards is not None and chain.choices and hasattr(backend, "is_constant"):
        rewards = None if backend.is_constant(rewards) else rewards
    if rewards is not None:
        rewards = rewards - backend.stop_gradient(rewards)
    links = None
    if chain.past is not None and not is_exactly(options.dice_lambda, 0):
        links = steps.links(options.dice_lambda)
    if links is not None and _can_stage(steps, chain, options):
        [choice] = chain.choices
        weight, rest = _bracket(steps, choice, rewards, options)
        return staged_weight(backend, links, choice.log_ratio, weight, rest)

    def nested(credit: Credit, downstream: Array | None) -> Array | None:
        for choice in reversed(chain.choices):
            if choice.credit == credit:
                weight, rest = _bracket(steps, choice, downstream, options)
                if options.first_order:
                    own = choice.log_ratio * weight
                else:
                    own = times_change(backend, choice.log_ratio, weight, not options.off_policy)
                downstream = total([own, rest])
        return downstream

    bracket = nested("all", total([nested("now", rewards), nested("later", None)]))
    if links is None:
        return bracket
    return box_of_past(backend, links, chain.past, not options.off_policy) * bracket


def _bracket(
    steps: Steps, choice: Choice, downstream: Array | None, options: Options
) -> tuple[Array, Array | None]:
    """expm1(d)·A + C − sg C + ρ·downstream with C = sg(ρ)·m − ρ·ψ, as expm1(d)·weight + rest."""
    stop_gradient = steps.backend.stop_gradient
    weight = choice.advantage if options.first_order else total([choice.advantage, downstream])
    if choice.variate is None:
        return weight, downstream
    sampled, expected = choice.variate
    noise, offset = expected - sampled, None
    if options.off_policy:
        change = steps.xp.expm1(stop_gradient(choice.log_ratio))
        noise, offset = noise + change * expected, change * stop_gradient(sampled)
    return weight - sampled, total([noise - stop_gradient(noise), offset, downstream])


def _can_stage(steps: Steps, chain: Chain, options: Options) -> bool:
    return (
        len(chain.choices) == 1
        and chain.choices[0].credit == "all"
        and not options.off_policy
        and isinstance(options.dice_lambda, float)
        and hasattr(steps.backend, "with_pull_back")
    )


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
