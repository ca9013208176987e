"""Find the order at which someone's own objective goes wrong."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple

import numpy as np

from anyorder.conformance import oracle
from anyorder.conformance.batch import Batch
from anyorder.conformance.case import Case, Comparison
from anyorder.conformance.cases import select_cases
from anyorder.conformance.harness import Harness
from anyorder.conformance.problem import LOGITS, Problem, Rollouts
from anyorder.conformance.report import Report
from anyorder.conformance.runner import run_case
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend

ARGUMENTS = (
    *("log_probs", "rewards", "advantages", "values", "next_values"),
    *("terminated", "truncated", "mask", "discount"),
)


class _Scenario(NamedTuple):
    """A kind of batch, and the arguments without which an objective cannot handle it."""

    problem: Problem
    needs: set[str]
    by_default: bool = True
    padding: float = 3.0


_SCENARIOS = {
    "fixed-length": _Scenario(Problem("plain"), set()),
    "padded": _Scenario(Problem("right"), {"mask"}),
    "packed": _Scenario(Problem("packed"), {"terminated"}),
    "truncated": _Scenario(Problem("packed", critic="exact"), {"terminated", "truncated"}),
    "nan-padding": _Scenario(Problem("right"), {"mask"}, by_default=False, padding=np.nan),
    "differentiable-rewards": _Scenario(Problem("plain", entropy_bonus=0.4), {"rewards"}, False),
}


def check_objective(
    objective: Callable[..., Array],
    backend: str | Backend,
    *,
    cases: str | Sequence[str] = (),
    device: str | None = None,
) -> Report:
    """Compare an objective's exact expectation with the true derivatives, at orders 1 to 4.

    Args:
        objective: Takes any of `ARGUMENTS` by name, with arrays shaped [rows, time], and returns a
            scalar or a number for each row. It must be linear in the rewards, values and
            advantages together. Its sign, and what it averages over, are found out. If it takes
            no `discount`, the return is undiscounted.
        backend: The framework that it is written in.
        cases: The scenarios, by name or glob. By default, those of "fixed-length", "padded",
            "packed" and "truncated" that its arguments allow. There are also "nan-padding" and
            "differentiable-rewards".

    Returns:
        A report, in which each result's `wrong_from` is the first order that is wrong, or None.
    """
    taken, start = _arguments_of(objective), time.perf_counter()
    every = [Case(name, partial(_check, objective, taken, s)) for name, s in _SCENARIOS.items()]
    usual = [name for name, scenario in _SCENARIOS.items() if scenario.by_default]
    results = tuple(
        run_case(
            case if _SCENARIOS[case.id].needs <= taken else replace(case, only=()), backend, device
        )
        for case in select_cases(cases or usual, every)
    )
    return Report(results, device=device, seconds=time.perf_counter() - start)


def _arguments_of(objective: Callable[..., Array]) -> set[str]:
    if not callable(objective):
        raise InputError(f"objective must be a function, but is {objective!r}")
    taken = set()
    for name, parameter in signature(objective).parameters.items():
        if parameter.kind is Parameter.VAR_KEYWORD:
            taken |= set(ARGUMENTS)
        elif name in ARGUMENTS:
            taken.add(name)
        elif parameter.default is Parameter.empty:
            raise InputError(
                f"objective takes {name!r}, but the suite can give only {', '.join(ARGUMENTS)}"
            )
    if "log_probs" not in taken or not taken & {"rewards", "advantages"}:
        raise InputError("objective must take log_probs, and rewards or advantages")
    return taken


def _check(
    objective: Callable[..., Array], taken: set[str], scenario: _Scenario, harness: Harness
) -> list[Comparison]:
    problem = scenario.problem if "discount" in taken else replace(scenario.problem, discount=1.0)
    rollouts = Rollouts(harness, problem, padding=scenario.padding, flat=True)
    bootstraps = "truncated" in scenario.needs and bool(taken & {"next_values", "advantages"})
    constants = _constants(rollouts, scenario, taken, bootstraps)

    def of_t(t: Array) -> Array:
        given = {**constants, "log_probs": rollouts.log_probs(t), "rewards": rollouts.rewards(t)}
        return harness.xp.sum(objective(**{name: given[name] for name in taken}))

    expected = problem.exact(bootstrap=bootstraps)
    found = np.array(harness.derivatives(of_t, len(expected) - 1))
    label, factor = _convention(rollouts.batch, found[1] / expected[1])
    return [Comparison(k, expected[k], found[k] / factor, label) for k in range(1, len(expected))]


def _constants(
    rollouts: Rollouts, scenario: _Scenario, taken: set[str], bootstraps: bool
) -> dict[str, Any]:
    """Exact values and advantages, and the flags. Unless it is truncated, a cut episode ends."""
    problem, batch, episodes = rollouts.problem, rollouts.batch, rollouts.episodes
    final = problem.critic_table if bootstraps else None
    critic = oracle.values(problem.mdp, LOGITS, problem.horizon, final)
    values, next_values = episodes.values(critic)
    last = episodes.mask & (episodes.mask.cumsum(axis=1) == episodes.mask.sum(axis=1)[:, None])
    terminated = episodes.terminated if "truncated" in scenario.needs else last
    # Like a real critic it has a value for terminal states, if the objective can tell them apart.
    next_values = np.where(terminated, 2.0 * ("terminated" in taken), next_values)
    flags = {"terminated": terminated, "truncated": last & ~terminated, "mask": episodes.mask}
    return {
        "discount": problem.discount,
        "values": batch.constant(values),
        "next_values": batch.constant(next_values),
        "advantages": rollouts.true_advantages(final),
        **{name: batch.own(batch.placed(flag, weighted=False) > 0) for name, flag in flags.items()},
    }


def _convention(batch: Batch, ratio: float) -> tuple[str, float]:
    """The usual sign and divisor that come nearest to explaining a ratio of first derivatives."""
    divisors = {
        "mean over episodes": batch.count,
        "sum": 1,
        "mean over rows": len(batch.step),
        "mean over real steps": int(np.sum(batch.step >= 0)),
        "mean over all steps": batch.step.size,
    }
    size = np.log(abs(ratio) or 1.0)
    name = min(divisors, key=lambda name: abs(size + np.log(divisors[name] / batch.count)))
    sign, sense = (-1, "a loss") if ratio < 0 else (1, "an objective")
    return f"read as {sense} that is a {name}", sign * batch.count / divisors[name]
