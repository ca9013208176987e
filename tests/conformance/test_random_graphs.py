"""The shipped random graphs are varied, and would notice a careless planner."""

from dataclasses import replace
from functools import cache

import pytest

import anyorder as ao
from anyorder.conformance import run_case, select_cases
from anyorder.conformance.cases.random_graphs import random_trial
from anyorder.ir import helpers, planner
from anyorder.ir.bootstrap import Bootstrap
from anyorder.ir.estimators import ESTIMATORS
from anyorder.ir.nodes import KINDS

CASES = select_cases("random-graphs")


@cache
def trials():
    return [random_trial(seed) for seed in range(len(CASES))]


def test_every_kind_of_node_and_estimator_occurs():
    nodes = [node for trial in trials() for node in trial.graph.values()]
    assert {type(node) for node in nodes} == set(KINDS.values())
    assert {type(n) for n in nodes if getattr(n, "once", False)} == {
        *(ao.Chance, ao.Score, ao.Function, ao.Reward)
    }
    assert {trial.graph.longest_lag for trial in trials()} >= {1, 2}
    assert {type(trial.estimator) for trial in trials()} == set(ESTIMATORS.values())
    assert any(trial.ends_on and trial.estimator.gae_lambda < 1 for trial in trials())


def test_every_kind_of_term_occurs():
    plans = [ao.plan(trial.graph, trial.estimator) for trial in trials()]
    terms = [term for plan in plans for stream in plan.streams for term in stream.terms]
    assert {term.credit for term in terms} == {"all", "now", "later"}
    assert any(len(term.scores) > 1 for term in terms)
    assert any(len({stream.agent for stream in plan.streams}) > 1 for plan in plans)


def ignoring_undeclared_ends(graph, estimator, **options):
    return replace(planner.plan(graph, estimator, **options), streams_with_ends=None)


@pytest.mark.parametrize(
    ("owner", "name", "careless"),
    [
        (Bootstrap, "open_paths", lambda *arguments, **options: {}),
        (helpers, "_check_reads", lambda *arguments: None),
        (ao.compiler, "plan", ignoring_undeclared_ends),
    ],
    ids=["trusts-any-critic", "trusts-any-baseline", "ignores-undeclared-ends"],
)
def test_a_careless_planner_gives_a_wrong_derivative(owner, name, careless, monkeypatch):
    monkeypatch.setattr(owner, name, careless)
    assert any(run_case(case, "numpy").wrong_from for case in CASES)
