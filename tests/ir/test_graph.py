"""Building, checking, editing and combining graphs."""

import copy
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyorder import graphs
from anyorder.errors import GraphError, InputError
from anyorder.ir.estimators import LoadedDiCE
from anyorder.ir.graph import Graph
from anyorder.ir.names import MAX_EDGES, MAX_LAG, MAX_NODES, RESERVED, Edge, parse_edge
from anyorder.ir.nodes import (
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
from anyorder.ir.plan import Term
from anyorder.ir.planner import plan

MDP = graphs.mdp()
ESTIMATOR = LoadedDiCE(discount=0.9, gae_lambda=0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph(a=Score("s")), "node 'a' reads 's', which is not a node"),
        (lambda: Graph(s=Chance("s[t-1]")), r"a lag is written 's\[-1\]'"),
        (lambda: Graph(s=Chance("s[1]")), r"a lag is written 's\[-1\]'"),
        (lambda: Chance("s[-0]"), "must be from 1 to 32"),
        (lambda: Chance("s[-01]"), "no leading zero"),
        (lambda: Chance(f"s[-{MAX_LAG + 1}]"), "must be from 1 to 32"),
        (lambda: Chance(["s", "a"]), "a parent must be a string"),
        (lambda: Chance(once=1), "Chance's once must be True or False"),
        (lambda: Reward(agent=1), "Reward's agent must be a string"),
        (lambda: Value(of=3), "Value's of must be a string"),
        (lambda: Baseline(of=None), "Baseline's of must be a string"),
        (lambda: Advantage("r"), "name its rewards with `of`"),
        (lambda: Graph(s=Chance("s")), "s → s form a cycle"),
        (lambda: Graph(x=Chance("y"), y=Function("x")), "x → y → x form a cycle"),
        (lambda: Graph(s="Chance"), "node 's' must be one of Chance, Score"),
        (lambda: Graph(s=Chance), "node 's' must be one of Chance, Score"),
        (lambda: Graph([Chance()]), "nodes must be a mapping"),
        (lambda: Graph({"s": Chance()}, s=Chance()), "'s' is given twice"),
        (lambda: Graph({"s[-1]": Chance()}), "reads as an edge"),
        (lambda: Graph({"": Chance()}), "1 to 200 characters"),
        (lambda: Graph({"a\nb": Chance()}), "printable"),
        (lambda: Graph({" a": Chance()}), "no space at either end"),
        (lambda: Graph({1: Chance()}), "must be a string"),
        (lambda: Graph(metadata={"when": {1, 2}}), "metadata.when: JSON cannot hold"),
        (lambda: Graph(metadata={1: 2}), "metadata: a key must be a string"),
        (lambda: MDP.with_nodes(g=Chance("s", once=True)), "'g' reads per-step 's'"),
        (lambda: MDP.with_nodes(g=Chance(once=True), x=Chance("g[-1]")), "has no lag"),
        (lambda: MDP.with_nodes(x=Function("v")), "nothing may read Value nodes"),
        (lambda: MDP.with_nodes(v=Value(of="a")), "'a', not of a per-step Reward"),
        (lambda: graphs.elbo().with_nodes(v=Value(of="r")), "not of a per-step Reward"),
        (lambda: MDP.with_nodes(b=Baseline(of="s")), "'s', not of a Score"),
        (lambda: MDP.with_nodes(b=Baseline(of="x")), "'b' is of 'x', which is not a node"),
        (lambda: graphs.learned_goal().with_nodes(b=Baseline("s", of="g")), "only once"),
        (lambda: MDP.with_nodes(c=Control(of="a", stein=True)), "'a' has no reparameterisation"),
        (lambda: MDP.without("s"), "reads 's', which is not a node"),
        (lambda: MDP.without("x"), "cannot remove 'x'"),
        (lambda: MDP.renamed({"x": "y"}), "cannot rename 'x'"),
        (lambda: MDP.renamed({"a": "s"}), "two nodes would be named 's'"),
        (lambda: MDP | graphs.pomdp(), "'a' is Score.'s'. in one graph and Score.'h'."),
    ],
)
def test_refuses(build, message):
    with pytest.raises(GraphError, match=message):
        build()


@pytest.mark.parametrize("name", sorted(RESERVED))
def test_refuses_a_name_that_is_a_keyword_of_the_objective(name):
    with pytest.raises(GraphError, match="keyword of the compiled objective"):
        Graph({name: End()})


def test_refuses_too_many_nodes_or_edges():
    with pytest.raises(GraphError, match="20,001 nodes, but the limit is 20,000"):
        Graph({f"x{i}": None for i in range(MAX_NODES + 1)})
    names = [f"x{i}" for i in range(500)]
    with pytest.raises(GraphError, match=f"250,000 edges, but the limit is {MAX_EDGES:,}"):
        Graph(dict.fromkeys(names, Chance(*(f"{name}[-1]" for name in names))))


@pytest.mark.parametrize("name", ["z_0", "a/b", "状態", "x[0]", "a b", "metadata", "nodes", "self"])
def test_any_sensible_text_is_a_name(name):
    result = plan(MDP.renamed({"a": name}), ESTIMATOR)
    assert result.streams[0].terms[0].scores == (name,)


def test_a_name_matches_as_python_keywords_do():
    graph = Graph(ϕ=Score(), r=Reward("ϕ", "ϕ[-1]"), b=Baseline(of="ϕ"))
    assert plan(graph, ESTIMATOR).streams[0].terms == (Term(("\u03c6",), baseline="b"),)
    with pytest.raises(GraphError, match="which is not a node"):
        Graph({"x2": Chance(), "x²": Chance()}, r=Reward("x₂"))


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text() | st.text("s[]-0123 ٣"))
def test_an_edge_is_refused_or_prints_as_it_was_written(text):
    try:
        edge = parse_edge(text)
    except GraphError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert str(edge) == text
        assert 0 <= edge.lag <= MAX_LAG


def test_only_the_last_bracket_is_a_lag():
    assert parse_edge("x[0][-12]") == Edge("x[0]", 12)


def test_the_order_of_nodes_and_parents_means_nothing():
    graph = graphs.game(12)
    backwards = Graph(
        {name: graph[name].replace(parents=graph[name].parents[::-1]) for name in list(graph)[::-1]}
    )
    assert backwards == graph
    assert hash(backwards) == hash(graph)
    assert plan(backwards, ESTIMATOR) == plan(graph, ESTIMATOR)
    assert plan(graph, ESTIMATOR).streams[0].terms[0].scores == tuple(f"a{i}" for i in range(1, 13))


def test_graphs_and_plans_are_values():
    graph = Graph(graphs.controlled_mdp(stein=True), metadata={"tags": ("x", 1)})
    assert graph.metadata == {"tags": ["x", 1]}
    assert graph != graphs.controlled_mdp(stein=True)
    assert eval(repr(graph)) == graph
    for value in (graph, plan(graph, ESTIMATOR)):
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
        assert hash(copy.deepcopy(value)) == hash(value)
    with pytest.raises(AttributeError):
        graph["a"].once = True


def test_two_graphs_combine_and_plan_again():
    first = MDP.with_nodes(v=Value("s", of="r"), done=End())
    second = first.renamed({name: f"other/{name}" for name in first})
    both = Graph(first, metadata={"a": 1}) | Graph(second, metadata={"b": 2})
    assert both.metadata == {"a": 1, "b": 2}
    assert [(s.rewards, s.value, s.terms[0].scores) for s in plan(both, ESTIMATOR).streams] == [
        (("r",), "v", ("a",)),
        (("other/r",), "other/v", ("other/a",)),
    ]


def test_renaming_can_swap_two_names():
    assert graphs.factored().renamed({"a1": "a2", "a2": "a1", "b1": "b2", "b2": "b1"}) == (
        graphs.factored()
    )


@pytest.mark.parametrize("build", [graphs.game, graphs.factored])
def test_a_ready_made_graph_needs_a_count(build):
    with pytest.raises(InputError, match="must be a whole number from 1"):
        build(0)


def test_building_a_graph_imports_nothing_heavy_and_planning_no_arrays():
    script = """if True:
        import sys
        from anyorder import graphs
        from anyorder.ir import estimators, files, planner
        graph = graphs.pomdp()
        assert not {"numpy", "networkx", "pydantic", "rich"} & set(sys.modules)
        str(planner.plan(graph, estimators.LoadedDiCE(discount=1)))
        assert not {"numpy", "pydantic", "torch", "jax", "tensorflow"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
