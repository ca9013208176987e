"""Which log-probs enter which term."""

from dataclasses import fields

import networkx as nx
import pytest

from anyorder import graphs
from anyorder.errors import BiasError, GraphError, InputError
from anyorder.ir.estimators import DiCE, LoadedDiCE
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import (
    KINDS,
    Advantage,
    Baseline,
    Chance,
    Control,
    End,
    Function,
    Reward,
    Score,
    Value,
)
from anyorder.ir.plan import Input, Stream, Term
from anyorder.ir.planner import plan
from tests.ir.random_graphs import at, is_once, random_process, unrolled

ESTIMATOR = LoadedDiCE(discount=0.9, gae_lambda=0.5)
MDP, BARE = graphs.mdp(), graphs.mdp(value=False)


def terms(graph):
    return {stream.rewards: list(stream.terms) for stream in plan(graph, ESTIMATOR).streams}


def inputs(graph, estimator=ESTIMATOR):
    return [given.name for given in plan(graph, estimator).inputs]


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (MDP, [Term(("a",), "all", True)]),
        (BARE, [Term(("a",))]),
        (graphs.latent_goal(), [Term(("a",), "all", True)]),
        (graphs.pomdp(), [Term(("a",), "all", True)]),
        (graphs.learned_goal(), [Term(("g",)), Term(("a",), "all", True)]),
        (graphs.factored(), [Term(("a1",), baseline="b1"), Term(("a2",), baseline="b2")]),
        (graphs.controlled_mdp(), [Term(("a",), "all", True, control="c")]),
        (graphs.elbo(), [Term(("z",), "now")]),
    ],
)
def test_ready_made_graphs(graph, expected):
    assert terms(graph) == {("r",): expected}
    assert plan(graph, ESTIMATOR).streams_with_ends is None


def test_each_agent_is_paid_for_every_action():
    both = (Term(("a1", "a2"), "all", True),)
    assert plan(graphs.game(), ESTIMATOR).streams == (
        Stream("1", ("r1",), both, "v1"),
        Stream("2", ("r2",), both, "v2"),
    )


def test_terms_come_by_credit_with_once_scores_first():
    graph = Graph(
        later=Score(),
        now=Score("both"),
        both=Score("g"),
        g=Score(once=True),
        idle=Score(),
        r=Reward("now", "later[-2]", "both[-1]"),
    )
    start = [Term(("g",)), Term(("both",))]
    assert terms(graph) == {("r",): [*start, Term(("now",), "now"), Term(("later",), "later")]}
    assert plan(graph, ESTIMATOR).streams_with_ends[0].terms == (
        Term(("g",)),
        Term(("both", "now")),
        Term(("idle", "later"), "later"),
    )
    assert "idle" in inputs(graph)
    closed = plan(graph.with_nodes(done=End()), ESTIMATOR)
    assert (closed.streams_with_ends, closed.unused) == (None, ("idle",))


def test_a_score_that_can_end_the_episode_causes_later_rewards():
    graph = Graph(stop=Score(), done=End("stop"), r=Reward(), bonus=Reward(once=True))
    assert terms(graph) == {("bonus",): [], ("r",): [Term(("stop",), "later")]}


def test_a_score_that_causes_only_the_critic_causes_the_bootstrap():
    graph = MDP.with_nodes(b=Score(), done=End())
    assert "b" not in inputs(graph)
    assert "b" in inputs(graph.with_nodes(v=Value("s", "b[-1]")))


def test_rewards_with_the_same_causes_share_a_stream():
    graph = BARE.with_nodes(entropy=Reward("a"), state=Reward("s"))
    assert terms(graph) == {("state",): [Term(("a",), "later")], ("r", "entropy"): [Term(("a",))]}


def test_a_baseline_goes_on_one_term_and_replaces_the_value_on_all():
    graph = graphs.game(3).with_nodes(
        x=Reward("a2", agent="1"),
        y=Reward("a2", agent="1"),
        b=Baseline("s", of="a2", agent="1"),
        c=Control("a2", of="a2", agent="1"),
    )
    found = terms(graph)
    assert found["x", "y"] == [
        Term(("a2",), baseline="b", control="c"),
        Term(("a1", "a3"), "later"),
    ]
    assert found["r1",] == [Term(("a1",), "all", True), Term(("a2",)), Term(("a3",), "all", True)]
    assert found["r2",] == [Term(("a1", "a2", "a3"), "all", True)]


def test_the_value_is_a_once_scores_baseline_only_if_it_cannot_cause_it_at_step_0():
    graph = MDP.with_nodes(g=Score(once=True), s=Chance("s[-1]", "a[-1]"), a=Score("s", "g"))
    monte_carlo = LoadedDiCE(discount=0.9)
    assert plan(graph, monte_carlo).streams[0].terms[0] == Term(("g",), "all", True)
    start_state = graph.with_nodes(s=Chance("s[-1]", "a[-1]", "g"))
    assert plan(start_state, monte_carlo).streams[0].terms[0] == Term(("g",))


def test_a_baseline_is_once_if_its_score_is():
    graph = graphs.learned_goal().without("v").with_nodes(b=Baseline(of="g"), adv=Advantage())
    result = plan(graph, ESTIMATOR)
    assert result.inputs == (
        Input("g", "log_probs", True),
        Input("a", "log_probs", False),
        Input("r", "rewards", False),
        Input("adv", "advantages", False),
        Input("b", "baseline", True),
    )
    assert result.streams == (
        Stream(None, ("r",), (Term(("g",), baseline="b"), Term(("a",))), advantage="adv"),
    )


def test_dice_ignores_helpers_even_unsound_ones():
    graph = graphs.controlled_mdp().with_nodes(b=Baseline("a", of="a"), adv=Advantage())
    assert inputs(graph, DiCE(discount=0.9)) == ["a", "r"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"b": Baseline("a", of="a")}, "Baseline 'b' reads 'a', so .* or declare a Control"),
        ({"b": Baseline("r", of="a")}, "reads 'r', a descendant of 'a'"),
        ({"v": Value("s", "a")}, "Value 'v' reads 'a', so"),
        ({"f": Function("a"), "v": Value("f")}, "Value 'v' reads 'f', a descendant of 'a'"),
        ({"c": Control("a", "r", of="a")}, "Control 'c' reads 'r', a descendant of 'a'"),
    ],
)
def test_refuses_a_baseline_that_its_score_can_cause(nodes, message):
    with pytest.raises(BiasError, match=message):
        plan(MDP.with_nodes(nodes), LoadedDiCE(discount=1), allow_bias=True)


def test_a_baseline_may_read_its_score_at_earlier_steps():
    assert "b" in inputs(MDP.with_nodes(b=Baseline("a[-1]", "r[-1]", "s", of="a")))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph(a=Score()), "no Reward node"),
        (MDP.with_nodes(x=Reward(agent="1")), "'x' has an agent but 'r' has none"),
        (graphs.game().without("v2").with_nodes(v1=Value("s")), "'v1' covers rewards of several"),
        (MDP.with_nodes(adv=Advantage()), "'r' is covered by both 'v' and 'adv'"),
        (graphs.elbo().with_nodes(v=Value()), "no per-step Reward"),
        (graphs.game().with_nodes(b=Baseline(of="a1")), "agent=None, but the rewards have"),
        (MDP.with_nodes(c=Control(of="a", agent="1")), "agent='1', but the rewards have"),
        (MDP.with_nodes(b=Baseline(of="a"), c=Baseline(of="a")), "two Baseline nodes"),
        (BARE.with_nodes(b=Baseline(of="a"), adv=Advantage()), "takes the advantages 'adv'"),
    ],
)
def test_refuses_nodes_that_do_not_fit_together(graph, message):
    with pytest.raises(GraphError, match=message):
        plan(graph, ESTIMATOR)


def test_refuses_other_arguments():
    with pytest.raises(InputError, match="graph must be a Graph"):
        plan(graphs.mdp, ESTIMATOR)
    with pytest.raises(InputError, match="estimator must be settings"):
        plan(MDP, LoadedDiCE)


def test_credit_and_order_agree_with_ancestry_in_random_unrolled_graphs():
    steps = 14
    for seed in range(150):
        graph = random_process(seed)
        dag = unrolled(graph, steps)
        ends = [(name, step) for name in graph.of_kind(End) for step in range(steps - 1)]
        for stream in plan(graph, ESTIMATOR).streams:
            credit = {score: term.credit for term in stream.terms for score in term.scores}
            for reward in stream.rewards:
                causes = set().union(*(nx.ancestors(dag, e) for e in [(reward, steps - 1), *ends]))
                for score in graph.of_kind(Score):
                    now = at(graph, score, steps - 1) in causes
                    later = any(at(graph, score, step) in causes for step in range(steps - 1))
                    expected = (
                        "all" if now and later else "now" if now else "later" if later else None
                    )
                    assert credit.get(score) == expected, graph
            chain = [at(graph, score, 0) for score in credit]
            for position, score in enumerate(chain):
                assert nx.descendants(dag, score).isdisjoint(chain[:position]), graph
            once = [is_once(graph, score) for score in credit]
            assert once == sorted(once, reverse=True)


TWO = Graph(x=Score(), y=Score(), r=Reward("x", "y"), done=End())
PAID = TWO.with_nodes(r=Reward("x", agent="1"), q=Reward("x", agent="2"))
SEEN = MDP.with_nodes(f=Function("s"), v=Value("f"))
GOAL = MDP.with_nodes(g=Chance(), a=Score("s", "g"), r=Reward("s", "a", "g"))
ONCE_X = Graph(x=Score(once=True), r=Reward("x"))
FIELD_CHANGES = {
    ("Chance", "parents"): (BARE, "s", ["s[-1]"]),
    ("Chance", "once"): (GOAL, "g", True),
    ("Score", "parents"): (TWO, "x", ["y"]),
    ("Score", "once"): (TWO, "x", True),
    ("Score", "reparameterised"): (graphs.controlled_mdp(stein=True), "a", False),
    ("Function", "parents"): (TWO.with_nodes(f=Function("x"), r=Reward("f")), "f", ["y"]),
    ("Function", "once"): (
        graphs.elbo().with_nodes(f=Function("z", once=True), r=Reward("f", once=True)),
        "f",
        False,
    ),
    ("Function", "lossless"): (SEEN, "f", True),
    ("Reward", "parents"): (TWO, "r", ["x"]),
    ("Reward", "once"): (ONCE_X, "r", True),
    ("Reward", "agent"): (PAID, "q", "1"),
    ("End", "parents"): (TWO, "done", ["x"]),
    ("Value", "parents"): (MDP, "v", []),
    ("Value", "of"): (MDP.with_nodes(q=Reward("s")), "v", "r"),
    ("Advantage", "of"): (BARE.with_nodes(q=Reward("s"), adv=Advantage()), "adv", "r"),
    ("Baseline", "parents"): (TWO.with_nodes(b=Baseline(of="x")), "b", ["x"]),
    ("Baseline", "of"): (TWO.with_nodes(b=Baseline(of="x")), "b", "y"),
    ("Baseline", "agent"): (PAID.with_nodes(b=Baseline(of="x", agent="1")), "b", "2"),
    ("Control", "parents"): (TWO.with_nodes(c=Control(of="x")), "c", ["r"]),
    ("Control", "of"): (TWO.with_nodes(c=Control(of="x")), "c", "y"),
    ("Control", "stein"): (graphs.controlled_mdp(), "c", True),
    ("Control", "agent"): (PAID.with_nodes(c=Control(of="x", agent="1")), "c", "2"),
}


def outcome(graph, changes):
    try:
        result = plan(graph.with_nodes(changes), ESTIMATOR, allow_bias=True)
    except GraphError:
        return "refused"
    return result.inputs, [stream.terms for stream in result.streams], result.verdict(1).status


@pytest.mark.parametrize(
    ("kind", "field"),
    sorted(
        {(name, field.name) for name, kind in KINDS.items() for field in fields(kind)}
        - {("Advantage", "parents")}  # Always empty.
    ),
)
def test_each_field_alone_changes_the_plan(kind, field):
    graph, name, value = FIELD_CHANGES[kind, field]
    assert type(graph[name]) is KINDS[kind]
    before = outcome(graph, {})
    assert before != "refused"
    assert outcome(graph, {name: graph[name].replace(**{field: value})}) != before
