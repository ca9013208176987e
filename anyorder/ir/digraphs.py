"""Graphs to and from networkx."""

from dataclasses import MISSING, fields
from numbers import Integral
from typing import Any

import networkx as nx

from anyorder.errors import GraphError, InputError
from anyorder.ir.graph import Graph
from anyorder.ir.json_values import plain_json
from anyorder.ir.names import Edge, check_name
from anyorder.ir.nodes import KINDS, Node
from anyorder.settings import checked_count

Occurrence = tuple[str, int | None]
"""A node at one step. The step of a `once` node is None."""

_OPTIONS = {field.name for kind in KINDS.values() for field in fields(kind)} - {"parents"}


def to_networkx(graph: Graph) -> "nx.MultiDiGraph[str]":
    digraph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    if graph.metadata:
        digraph.graph["metadata"] = plain_json(graph.metadata)
    digraph.add_nodes_from((name, _attributes(node)) for name, node in graph.items())
    for name, node in graph.items():
        for parent, lag in node.edges:
            digraph.add_edge(parent, name, lag=lag)
    return digraph


def from_networkx(digraph: "nx.DiGraph[str]") -> Graph:
    if not isinstance(digraph, nx.DiGraph):
        raise InputError(f"digraph must be a DiGraph or MultiDiGraph, not {type(digraph).__name__}")
    for name in digraph:
        check_name(name)
    nodes = {}
    for name, attributes in digraph.nodes(data=True):
        try:
            edges = digraph.in_edges(name, data=True)
            nodes[name] = _node(
                attributes, [_parent(p, data.get("lag", 0)) for p, _, data in edges]
            )
        except GraphError as error:
            raise GraphError(f"node {name!r}: {error}") from None
    return Graph(nodes, metadata=digraph.graph.get("metadata"))


def unroll(graph: Graph, steps: int) -> "nx.DiGraph[Occurrence]":
    checked_count("steps", steps)
    digraph: nx.DiGraph[Occurrence] = nx.DiGraph()
    for step in (None, *range(steps)):
        for name in graph.order:
            if graph.is_once(name) == (step is None):
                digraph.add_node((name, step), **_attributes(graph[name]))
                for parent, lag in graph[name].edges:
                    if graph.is_once(parent):
                        digraph.add_edge((parent, None), (name, step))
                    elif step is not None and step >= lag:
                        digraph.add_edge((parent, step - lag), (name, step))
    return digraph


def _attributes(node: Node) -> dict[str, Any]:
    return {"kind": type(node).__name__, **node.options()}


def _parent(name: str, lag: Any) -> str:
    if not isinstance(lag, Integral) or lag < 0:
        raise GraphError(f"the lag from {name!r} must be a whole number from 0, but is {lag!r}")
    return str(Edge(name, int(lag)))


def _node(attributes: dict[str, Any], parents: list[str]) -> Node:
    kind = attributes.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise GraphError(f"its `kind` must be one of {', '.join(KINDS)}, but is {kind!r}")
    options = {name: value for name, value in attributes.items() if name in _OPTIONS}
    defaults = {field.name: field.default for field in fields(KINDS[kind])}
    for name in sorted(_OPTIONS):
        if name in options and name not in defaults:
            raise GraphError(f"{kind} has no `{name}`")
        if name not in options and defaults.get(name) is MISSING:
            raise GraphError(f"{kind} needs `{name}`")
    return KINDS[kind].from_fields(parents, **options)
