"""networkx in and out, and the drawings."""

import html
import re
from xml.etree import ElementTree

import networkx as nx
import pytest

from anyorder import graphs
from anyorder.errors import AnyorderError
from anyorder.ir.files import load
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Chance, Reward, Score
from tests.ir.random_graphs import random_process, unrolled
from tests.ir.test_files import FIXTURE

AWKWARD = ["<b>x</b>", 'say "hi"', "a\\N\\", "&amp;", "end", "`**z_0_**`", "$$x$$", "#35;", "状態"]


def test_networkx_round_trip():
    for graph in [load(FIXTURE).graph, *map(random_process, range(30))]:
        assert Graph.from_networkx(graph.to_networkx()) == graph


def test_unrolling_agrees_with_the_definition():
    for graph in map(random_process, range(30)):
        ours, expected = graph.unroll(4), unrolled(graph, 4)
        assert (set(ours), set(ours.edges)) == (set(expected), set(expected.edges))


def test_a_plain_digraph_from_another_tool():
    digraph = nx.DiGraph([("a", "r"), ("r", "a", {"lag": 1, "weight": 3})], name="theirs")
    digraph.nodes["a"].update(kind="Score", colour="red")
    digraph.nodes["r"].update(kind="Reward")
    assert Graph.from_networkx(digraph) == Graph(a=Score("r[-1]"), r=Reward("a"))


def one_node(name="x", lag=1, **attributes):
    digraph = nx.DiGraph([(name, name, {"lag": lag})])
    digraph.nodes[name].update(attributes)
    return digraph


@pytest.mark.parametrize(
    ("digraph", "message"),
    [
        (nx.Graph(), "must be a DiGraph"),
        (one_node(), "node 'x': its `kind` must be one of"),
        (one_node(3, kind="Chance"), "name must be a string"),
        (one_node(lag=-1, kind="Chance"), "the lag from 'x' must be a whole number from 0"),
        (one_node(kind="End", once=True), "End has no `once`"),
        (one_node(kind="Baseline"), "Baseline needs `of`"),
    ],
)
def test_refuses_a_digraph(digraph, message):
    with pytest.raises(AnyorderError, match=message):
        Graph.from_networkx(digraph)


def test_drawings_show_every_unrolled_edge():
    graph = graphs.latent_goal()
    edges = 2 * 6 + 2  # Six within each step, and two from one step to the next.
    assert graph.to_mermaid(2).count(" --> ") == graph.to_dot(2).count(" -> ") == edges
    assert graph._repr_svg_().count("<polygon") == 3 * 6 + 2 * 2
    assert Graph(x=Chance("x[-5]")).to_dot().count(" -> ") == 1


def test_names_stay_text():
    graph = Graph(dict.fromkeys(AWKWARD, Chance()))
    assert set(graph.to_networkx()) == set(AWKWARD)

    mermaid = re.findall(r'n\d+\(\["((?:[^\W_]| |#\d+;)*)"\]\)', graph.to_mermaid(1))
    decoded = {re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in mermaid}
    assert decoded == set(AWKWARD)

    dot = re.findall(r'\[label="((?:[^"\\]|\\["\\])*)",', graph.to_dot(1))
    assert {html.unescape(re.sub(r"\\(.)", r"\1", label)) for label in dot} == set(AWKWARD)

    svg = ElementTree.fromstring(graph._repr_svg_())
    assert {text.text for text in svg.iterfind("{*}g/{*}text")} == set(AWKWARD)


def test_a_notebook_does_not_draw_a_large_graph():
    assert graphs.game(20)._repr_svg_() is None
