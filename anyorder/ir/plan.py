"""A plan: which log-probs enter which term, and a verdict on bias. It is plain data."""

from dataclasses import dataclass
from typing import Any, Literal

from anyorder.ir.estimators import Estimator
from anyorder.ir.report import plan_as_dict, plan_as_text
from anyorder.ir.verdict import Verdict, judge

Role = Literal["log_probs", "rewards", "values", "advantages", "baseline", "control_variate"]
Credit = Literal["all", "now", "later"]


@dataclass(frozen=True)
class Input:
    """An argument of the compiled objective, named after its node."""

    name: str
    role: Role
    once: bool


@dataclass(frozen=True)
class Term:
    """Score nodes that share one advantage, so that their log-probs add.

    Attributes:
        scores: Either all per-step or all `once`. A `once` node acts at its episode's first step.
        credit: The rewards that they can cause: this step's and later ones, or only one of those.
        subtracts_value: Whether the stream's Value is this term's baseline.
        baseline: A Baseline node to subtract.
        control: A Control node to apply.
    """

    scores: tuple[str, ...]
    credit: Credit = "all"
    subtracts_value: bool = False
    baseline: str | None = None
    control: str | None = None


@dataclass(frozen=True)
class Stream:
    """Rewards that are summed into one return, and the chain of terms that they pay for.

    Terms come by credit (all, now, later), and within a credit in causal order. A term is weighted
    by the magic boxes of the "all" terms before it, of the terms of its own credit before it, and
    of the earlier steps of every term whose credit is not "now".

    Attributes:
        agent: Whose objective this adds to, or None in a graph without agents.
        value: The Value node that GAE uses.
        advantage: The Advantage node that stands in for GAE.
        open_path: Why bootstrapping from `value` is biased, and a repair; None if it is not.
    """

    agent: str | None
    rewards: tuple[str, ...]
    terms: tuple[Term, ...]
    value: str | None = None
    advantage: str | None = None
    open_path: str | None = None


@dataclass(frozen=True)
class Plan:
    """What `compile` lowers to array operations.

    Attributes:
        streams_with_ends: Used instead of `streams` when episode ends or a mask are passed for a
            graph with no End node, since any Score node might then have ended the episode. None
            if that changes nothing.
        unused: Nodes of a kind that takes an array, but that this plan has no use for.
    """

    estimator: Estimator
    inputs: tuple[Input, ...]
    streams: tuple[Stream, ...]
    streams_with_ends: tuple[Stream, ...] | None
    allow_bias: bool
    unused: tuple[str, ...] = ()

    def every_stream(self) -> tuple[Stream, ...]:
        """The streams of both variants."""
        return self.streams + (self.streams_with_ends or ())

    def verdict(self, order: int) -> Verdict:
        """Whether derivatives of this order are unbiased, with or without episode ends."""
        return judge(self, order)

    def to_dict(self) -> dict[str, Any]:
        """The plan, its verdicts and its notes, as data for `json.dumps`."""
        return plan_as_dict(self)

    def __str__(self) -> str:
        return plan_as_text(self)
