"""Whether a plan's derivatives are unbiased, and why not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from anyorder.ir.estimators import Surrogate
from anyorder.ir.names import abridged
from anyorder.settings import Rate, checked_count, is_exactly

if TYPE_CHECKING:
    from anyorder.ir.plan import Plan

Status = Literal["unbiased", "unbiased if the critic is exact", "biased"]
UNBIASED, IF_EXACT, BIASED = get_args(Status)


@dataclass(frozen=True)
class Verdict:
    """What is guaranteed at one order. "biased" means that no guarantee holds."""

    status: Status
    reasons: tuple[str, ...] = ()


def judge(plan: "Plan", order: int) -> Verdict:
    checked_count("order", order)
    if reasons := tuple(dict.fromkeys(_biases(plan, order))):
        return Verdict(BIASED, reasons)
    if reasons := tuple(_conditions(plan)):
        return Verdict(IF_EXACT, reasons)
    return Verdict(UNBIASED)


def _biases(plan: "Plan", order: int) -> Iterator[str]:
    estimator, streams = plan.estimator, plan.every_stream()
    terms = [term for stream in streams for term in stream.terms]
    if not is_exactly(estimator.gae_lambda, 1):
        yield from (stream.open_path for stream in streams if stream.open_path)
    if estimator.normalise:
        yield "normalise centres and scales the estimate by statistics of the same batch"
    per_step = any(given.role == "rewards" and not given.once for given in plan.inputs)
    if per_step and not estimator.discount_steps and not is_exactly(estimator.discount, 1):
        cause = _below_one("discount", estimator.discount)
        yield f"{cause}, but discount_steps=False leaves out the weight γ^t"
    has_past = any(term.credit != "now" for term in terms)
    if isinstance(estimator, Surrogate):
        if order > 1 and terms:
            yield "the surrogate loss has no magic box, so only its first derivative is right"
    elif has_past and not is_exactly(estimator.dice_lambda, 1):
        cause = _below_one("dice_lambda", estimator.dice_lambda)
        if estimator.off_policy:
            yield f"{cause}, which discounts the importance ratios of earlier steps"
        elif order > 1:
            yield f"{cause}, which discounts the dependence on earlier steps"


def _conditions(plan: "Plan") -> Iterator[str]:
    estimator, streams = plan.estimator, plan.every_stream()
    policy = "the behaviour policy" if estimator.off_policy else "the current policy"
    values = list(dict.fromkeys(repr(s.value) for s in streams if s.value and s.terms))
    if values and not is_exactly(estimator.gae_lambda, 1):
        yield (
            f"{_below_one('gae_lambda', estimator.gae_lambda)}, so {abridged(values)} must give "
            f"the expected return of {policy}"
        )
    supplied = list(dict.fromkeys(repr(s.advantage) for s in streams if s.advantage and s.terms))
    if supplied:
        yield (
            f"the advantages {abridged(supplied)} are supplied, so given all that came before, "
            f"their mean must be the true advantage of {policy}"
        )


def _below_one(name: str, rate: Rate) -> str:
    return (
        f"{name} is {rate}"
        if isinstance(rate, float)
        else f"{name} is an array that may be below 1"
    )
