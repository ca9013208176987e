"""The bootstrap check, on the paper's cases and against networkx's d-separation."""

import re

import networkx as nx
import numpy as np
import pytest

from anyorder import graphs
from anyorder.errors import BiasError
from anyorder.ir.estimators import DiCE, DiCEWithBaseline, LoadedDiCE, Surrogate
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Chance, End, Function, Reward, Score, Value
from anyorder.ir.planner import plan
from tests.ir.random_graphs import at, random_process, unrolled, with_random_critic

BOOTSTRAPS = LoadedDiCE(discount=0.9, gae_lambda=0.5)
HISTORY = Function("h[-1]", "o", "a[-1]", lossless=True)


def open_path(graph):
    return plan(graph, BOOTSTRAPS, allow_bias=True).streams[0].open_path


@pytest.mark.parametrize(
    "graph",
    [
        graphs.pomdp().with_nodes(h=HISTORY, v=Value("h")),
        graphs.pomdp().with_nodes(h=HISTORY, v=Value("h"), done=End("s")),
        graphs.pomdp().with_nodes(h=HISTORY, v=Value("h[-1]", "a[-1]", "o")),
        graphs.mdp().with_nodes(done=End("s", "a")),
        graphs.mdp().with_nodes(s=Chance("s[-1]", "a[-2]"), v=Value("s", "a[-1]")),
        graphs.mdp().with_nodes(f=Function("s"), a=Score("f")),
        graphs.mdp().with_nodes(f=Function("s", lossless=True), v=Value("f")),
        graphs.mdp().with_nodes(
            clock=Function("clock[-1]"), a=Score("s", "clock"), r=Reward("s", "a", "clock")
        ),
    ],
    ids=[
        "full history",
        "full history and a hidden end",
        "full history in parts",
        "an end that reads the state",
        "delayed action",
        "features of a known state",
        "lossless features",
        "a clock has no noise",
    ],
)
def test_accepts(graph):
    assert open_path(graph) is None


@pytest.mark.parametrize(
    ("graph", "path", "repair"),
    [
        (graphs.latent_goal().with_nodes(v=Value("s")), "g → r[t]", "g"),
        (graphs.pomdp().with_nodes(v=Value("h")), "a[t-1] → s[t] → r[t]", "s"),
        (graphs.pomdp().with_nodes(v=Value("s")), "o[t-1] → h[t-1] → h[t] → a[t] → r[t]", "h"),
        (
            graphs.mdp().with_nodes(s=Chance("s[-1]", "a[-3]")),
            "a[t-1] → s[t+2] → r[t+2]",
            "a[-1]",
        ),
        (
            graphs.mdp().with_nodes(x=Chance("a[-1]"), done=End("x")),
            "a[t-1] → x[t] → done[t]",
            "x",
        ),
        (
            Graph(g=Chance(once=True), a=Score(), done=End("a", "g"), r=Reward("g"), v=Value()),
            "a[t-1] → done[t-1] ← g → r[t]",
            "g",
        ),
        (
            Graph(a=Score(), r=Reward(), x=Chance("a[-1]", "r"), v=Value("x"), done=End()),
            "a[t-1] → x[t] ← r[t]",
            "r",
        ),
    ],
    ids=["goal", "hidden state", "memory", "delay", "end", "survival", "collider"],
)
def test_refuses_with_the_path_and_a_repair(graph, path, repair):
    with pytest.raises(BiasError) as refusal:
        plan(graph, BOOTSTRAPS)
    assert f"path {path}. To close it, let 'v' read {repair!r}" in str(refusal.value)


def test_a_log_prob_reads_through_a_function_that_the_critic_knows():
    # Other parameters would give other features, so knowing these says too little about x.
    graph = Graph(
        x=Chance("x[-1]"), f=Function("x"), a=Score("f"), r=Reward("x", "a"), v=Value("f", "f[-1]")
    )
    assert "x[t-1] → x[t] → r[t]" in open_path(graph)
    assert "declare it lossless" in open_path(graph)


def test_a_goal_recovered_from_two_steps_back_is_unknown_at_step_one():
    graph = graphs.latent_goal().with_nodes(f=Function("g", lossless=True))
    assert open_path(graph.with_nodes(v=Value("s", "f[-1]"))) is None
    assert open_path(graph.with_nodes(v=Value("s", "f[-2]"))) is not None


def test_sees_a_path_longer_than_its_window():
    delay_line = {f"x{i}": Chance(f"x{i - 1}[-1]") for i in range(1, 40)}
    hidden = Graph(
        delay_line,
        g=Chance(once=True),
        x0=Chance("g"),
        a=Score("x39"),
        r=Reward("a", "g"),
        v=Value(),
    )
    assert "or before" in open_path(hidden)


def test_each_critic_is_judged_alone():
    graph = graphs.game(3).with_nodes(v2=Value(of="r2"))
    streams = plan(graph, BOOTSTRAPS, allow_bias=True).streams
    assert [stream.open_path is not None for stream in streams] == [False, True, False]


def test_a_score_that_might_end_the_episode_is_checked_too():
    graph = graphs.mdp().with_nodes(g=Chance(once=True), b=Score("g"), r=Reward("s", "a", "g"))
    with pytest.raises(BiasError, match="no End node"):
        plan(graph, BOOTSTRAPS)
    assert open_path(graph.with_nodes(done=End())) is None


@pytest.mark.parametrize(
    "ender", [{"g": Score(once=True)}, {"b": Score("a[-1]")}, {"b": Score("b[-1]")}]
)
def test_a_critic_must_foresee_an_undeclared_end(ender):
    graph = Graph(ender, a=Score(), r=Reward("a"), v=Value())
    with pytest.raises(BiasError, match="no End node"):
        plan(graph, BOOTSTRAPS)
    assert open_path(graph.with_nodes(done=End())) is None


def test_only_an_estimator_that_may_bootstrap_is_refused():
    graph = graphs.latent_goal().with_nodes(v=Value("s"))
    for estimator in (LoadedDiCE(discount=0.9), DiCEWithBaseline(discount=0.9)):
        result = plan(graph, estimator)
        assert result.streams[0].open_path in str(result)
        assert result.verdict(3).status == "unbiased"
    assert plan(graph, DiCE(discount=0.9)).streams[0].open_path is None
    for estimator in (
        Surrogate(discount=0.9, gae_lambda=0.9),
        LoadedDiCE(discount=0.9, gae_lambda=np.ones(())),
    ):
        with pytest.raises(BiasError, match="allow_bias=True"):
            plan(graph, estimator)


def separated_at(graph, scores, step, future):
    """The condition itself, for the critic at one step, by networkx on the unrolled graph."""
    dag = unrolled(graph, step + future)
    kind = {place: graph[place[0]] for place in dag}

    def climb(starts, passes):
        found, stack = set(), list(starts)
        while stack:
            parents = set(dag.pred[stack.pop()]) - found
            found |= parents
            stack += [parent for parent in parents if passes(kind[parent])]
        return found

    known = climb([("v", step)], lambda node: getattr(node, "lossless", False))
    known |= {place for place in dag if type(kind[place]) is End and place[1] < step}
    for place in nx.topological_sort(dag):
        if type(kind[place]) is Function and known.issuperset(dag.pred[place]):
            known.add(place)
    earlier = {at(graph, score, t) for score in scores for t in range(step)}
    sources = earlier | climb(earlier, lambda node: type(node) is Function)
    targets = {place for place in dag if type(kind[place]) in (Reward, End) and place[1] >= step}
    return nx.is_d_separator(dag, sources - known, targets - known, known)


def separated(graph, stream, steps=(1, 2, 3, 10), future=10):
    scores = [score for term in stream.terms for score in term.scores]
    return all(separated_at(graph, scores, step, future) for step in steps)


def repaired(graph):
    """The graph after each repair that the planner proposes, until it accepts one."""
    while True:
        yield graph
        if (path := open_path(graph)) is None:
            return
        edge = re.search(r"let 'v' read '(.*?)'", path)[1]
        assert edge not in graph["v"].parents
        graph = graph.with_nodes(v=Value(*graph["v"].parents, edge))


def test_agrees_with_d_separation_on_long_unrollings_of_random_graphs():
    """Repairs lead to the boundary between refused and accepted, where a mistake would show."""
    refused = 0
    for seed in range(300):
        for graph in repaired(with_random_critic(random_process(seed), seed)):
            (stream,) = plan(graph, BOOTSTRAPS, allow_bias=True).streams
            assert separated(graph, stream) == (stream.open_path is None), graph
            refused += stream.open_path is not None
    assert refused > 300


def test_critics_that_are_checked_together_get_the_verdicts_that_they_get_alone():
    for seed in range(60):
        process = random_process(seed)
        rewards = list(process.of_kind(Reward))
        critics = {
            f"v{reward}": with_random_critic(process, seed + i)["v"].replace(of=reward)
            for i, reward in enumerate(rewards)
        }

        def refused(nodes, process=process):
            result = plan(process.with_nodes(nodes), BOOTSTRAPS, allow_bias=True)
            return {stream.value for stream in result.streams if stream.open_path}

        alone = [refused({name: critic}) for name, critic in critics.items()]
        assert refused(critics) == set().union(*alone)
