"""A plan as text for people, and as JSON data for tools."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

from anyorder.ir.estimators import DiCE, estimator_as_dict
from anyorder.ir.names import IR_VERSION, abridged
from anyorder.settings import is_exactly

if TYPE_CHECKING:
    from anyorder.ir.plan import Plan, Stream, Term

_ROLES = {
    "log_probs": "log-probs",
    "rewards": "rewards",
    "values": "values and next values",
    "advantages": "advantages",
    "baseline": "baseline",
    "control_variate": "ControlVariate",
}
_CREDITS = {"all": "this step and later", "now": "this step only", "later": "later steps only"}


def plan_as_dict(plan: "Plan") -> dict[str, Any]:
    members = {f.name: _plain(getattr(plan, f.name)) for f in fields(plan) if f.name != "estimator"}
    verdicts = {"first_order": plan.verdict(1), "higher_orders": plan.verdict(2)}
    return {
        "ir_version": IR_VERSION,
        "estimator": estimator_as_dict(plan.estimator),
        **members,
        "verdicts": {orders: _plain(verdict) for orders, verdict in verdicts.items()},
        "notes": list(_notes(plan)),
    }


def plan_as_text(plan: "Plan") -> str:
    sections = {"Inputs": _inputs(plan), "Terms": _streams(plan, plan.streams)}
    if plan.streams_with_ends is not None:
        title = "Terms when episode ends or a mask are passed"
        sections[title] = _streams(plan, plan.streams_with_ends)
    sections["Verdict"] = _verdicts(plan)
    sections["Notes"] = (f"- {note}" for note in _notes(plan))
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items()]
    return "\n\n".join([_heading(plan), *blocks])


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return [item if isinstance(item, str) else _plain(item) for item in value]
    return value


def _heading(plan: "Plan") -> str:
    settings = estimator_as_dict(plan.estimator)
    shown = [
        f"{field.name}={'<array>' if settings[field.name] is None else settings[field.name]}"
        for field in fields(plan.estimator)
        if settings[field.name] is not field.default or field.type is not bool
    ]
    return f"Plan for {settings['kind']}({', '.join(shown)})"


def _inputs(plan: "Plan") -> Iterator[str]:
    width = max(len(given.name) for given in plan.inputs)
    for given in plan.inputs:
        when = "once an episode" if given.once else "per step"
        yield f"{given.name:{width}}  {_ROLES[given.role]}, {when}"


def _streams(plan: "Plan", streams: tuple["Stream", ...]) -> Iterator[str]:
    once = {given.name for given in plan.inputs if given.once}
    for stream in streams:
        owner = "" if stream.agent is None else f" for agent {stream.agent}"
        critic = f", with the critic {stream.value}" if stream.value else ""
        yield f"Return of {abridged(stream.rewards, ' + ')}{owner}{critic}"
        for number, term in enumerate(stream.terms, start=1):
            yield f"  {number}. {_term(stream, term, once=term.scores[0] in once)}"
        if not stream.terms:
            yield "  no Score can cause it"


def _term(stream: "Stream", term: "Term", *, once: bool) -> str:
    if once:
        parts = ["the episode's return"]
    elif stream.advantage:
        parts = [f"the advantages {stream.advantage}"]
    else:
        parts = [f"rewards of {_CREDITS[term.credit]}"]
    if subtracted := term.baseline or (term.subtracts_value and stream.value):
        parts.append(f"minus {subtracted}")
    if term.control:
        parts.append(f"with the control variate {term.control}")
    return f"{abridged(term.scores)}: {', '.join(parts)}"


def _verdicts(plan: "Plan") -> Iterator[str]:
    first, higher = plan.verdict(1), plan.verdict(2)
    verdicts = {"Order 1": first, "Order 2 and above": higher}
    for orders, verdict in ({"Every order": first} if first == higher else verdicts).items():
        yield f"{orders}: {verdict.status}"
        yield from (f"  - {reason}" for reason in verdict.reasons)


def _notes(plan: "Plan") -> Iterator[str]:
    estimator, streams = plan.estimator, plan.every_stream()
    yield "Verdicts hold for the graph as declared."
    if any(stream.value for stream in streams):
        yield "The target includes the bootstrap at a truncation: E[Σ γ^t r + γ^T sg V]."
    if any(len(stream.terms) > 1 for stream in streams):
        yield "Each term is weighted by the magic boxes of the Scores that come before it."
    if plan.streams_with_ends is not None:
        yield "With no End node, any Score may end an episode. Add one to say which can."
    if is_exactly(estimator.gae_lambda, 1):
        paths = dict.fromkeys(stream.open_path for stream in streams if stream.open_path)
        yield from (f"Keep gae_lambda at 1. Below it, {path}." for path in paths)
    elif sampled := _without_critic(plan):
        yield f"gae_lambda has no effect on {abridged(sampled)}, which no Value covers."
    if estimator.off_policy:
        yield "Each Score also needs its behaviour policy's log-probs, in behaviour_log_probs."
    if estimator.leave_one_out:
        yield "leave_one_out is unbiased only if the rows are independent of each other."
    if plan.unused:
        why = "they affect no reward's term"
        if isinstance(estimator, DiCE):
            why = "DiCE takes only rewards, and the Scores that can cause them"
        yield f"Not inputs, since {why}: {abridged(plan.unused)}."


def _without_critic(plan: "Plan") -> list[str]:
    once = {given.name for given in plan.inputs if given.once}
    return [r for s in plan.streams if not s.value for r in s.rewards if r not in once]
