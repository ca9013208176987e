"""A graph: the dependencies of one timestep, checked when it is built."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, TypeVar
from unicodedata import normalize

from anyorder.errors import GraphError, InputError
from anyorder.ir.json_values import plain_json
from anyorder.ir.names import MAX_EDGES, MAX_NODES, abridged, check_name, name_order
from anyorder.ir.nodes import (
    KINDS,
    Advantage,
    Baseline,
    Control,
    Helper,
    Node,
    Reward,
    Score,
    Value,
)

if TYPE_CHECKING:
    import networkx as nx

Kind = TypeVar("Kind", bound=Node)


class Graph(Mapping[str, Node]):
    """A read-only mapping from names to nodes.

    >>> from anyorder.ir.nodes import Chance
    >>> mdp = Graph(s=Chance("s[-1]", "a[-1]"), a=Score("s"), r=Reward("s", "a"))
    >>> mdp.with_nodes(v=Value("s")).order
    ('s', 'a', 'v', 'r')

    Args:
        nodes: Nodes whose names need not be Python identifiers.
        metadata: Anything that JSON can hold. It is saved with the graph and never read.
        named: More nodes.

    Attributes:
        order: The names in causal order, whatever order they were declared in.
        longest_lag: The most steps that any edge reaches back.
    """

    def __init__(
        self,
        nodes: Mapping[str, Node] | None = None,
        /,
        *,
        metadata: Mapping[str, Any] | None = None,
        **named: Node,
    ) -> None:
        for what, given in (("nodes", nodes), ("metadata", metadata)):
            if not isinstance(given, Mapping | None):
                raise GraphError(f"{what} must be a mapping, but is {given!r}")
        self._nodes = {**(nodes or {}), **named}
        if repeated := [name for name in named if name in (nodes or {})]:
            raise GraphError(f"node {repeated[0]!r} is given twice")
        self.metadata = plain_json(dict(metadata or {}), ("metadata",))
        self._check()
        self.order = self._causal_order()
        self.longest_lag = max((lag for node in self.values() for _, lag in node.edges), default=0)

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        return self._nodes == other._nodes and self.metadata == other.metadata

    def __hash__(self) -> int:
        return hash(frozenset(self._nodes.items()))

    def __repr__(self) -> str:
        metadata = f", metadata={self.metadata!r}" if self.metadata else ""
        return f"Graph({self._nodes!r}{metadata})"

    def of_kind(self, kind: type[Kind]) -> dict[str, Kind]:
        """The nodes of one kind, in causal order."""
        return {name: node for name in self.order if isinstance(node := self[name], kind)}

    def is_once(self, name: str) -> bool:
        """Whether a node occurs once an episode. A Baseline or Control does if its Score does."""
        node = self[name]
        return getattr(
            self[node.of] if isinstance(node, Baseline | Control) else node, "once", False
        )

    def with_nodes(self, nodes: Mapping[str, Node] | None = None, /, **named: Node) -> "Graph":
        """A copy with these nodes added, or put in place of those with the same names."""
        return Graph({**self, **(nodes or {}), **named}, metadata=self.metadata)

    def without(self, *names: str) -> "Graph":
        """A copy without these nodes."""
        for name in names:
            self._find(name, "cannot remove")
        dropped = set(names)
        return Graph({n: self[n] for n in self if n not in dropped}, metadata=self.metadata)

    def renamed(self, names: Mapping[str, str]) -> "Graph":
        """A copy with some nodes renamed, and every mention of them."""
        for name in names:
            self._find(name, "cannot rename")
        nodes: dict[str, Node] = {}
        for name, node in self.items():
            if (new_name := names.get(name, name)) in nodes:
                raise GraphError(f"two nodes would be named {new_name!r}")
            nodes[new_name] = node.renamed(names)
        return Graph(nodes, metadata=self.metadata)

    def __or__(self, other: "Graph") -> "Graph":
        """Both graphs' nodes. A name that they share must be the same node in each."""
        if not isinstance(other, Graph):
            return NotImplemented
        for name, node in other.items():
            if self.get(name, node) != node:
                raise GraphError(
                    f"node {name!r} is {self[name]!r} in one graph and {node!r} in the other; "
                    "rename one with Graph.renamed"
                )
        return Graph({**self, **other}, metadata=self.metadata | other.metadata)

    # These modules are imported where they are used, because they import this one.

    def to_networkx(self) -> "nx.MultiDiGraph[str]":
        """One step, with `kind` and the other fields on the nodes, and `lag` on the edges."""
        from anyorder.ir.digraphs import to_networkx

        return to_networkx(self)

    @staticmethod
    def from_networkx(digraph: "nx.DiGraph[str]") -> "Graph":
        """The inverse of `to_networkx`. `lag` defaults to 0, and foreign attributes are ignored."""
        from anyorder.ir.digraphs import from_networkx

        return from_networkx(digraph)

    def unroll(self, steps: int) -> "nx.DiGraph[tuple[str, int | None]]":
        """A networkx DAG of `(name, step)` pairs. The step of a `once` node is None."""
        from anyorder.ir.digraphs import unroll

        return unroll(self, steps)

    def to_mermaid(self, steps: int | None = None) -> str:
        """The unrolled graph as a Mermaid flowchart; by default, long enough to show every edge."""
        from anyorder.ir.drawings import Drawing

        return Drawing(self, steps).mermaid()

    def to_dot(self, steps: int | None = None) -> str:
        """The same drawing in Graphviz's DOT language."""
        from anyorder.ir.drawings import Drawing

        return Drawing(self, steps).dot()

    def _repr_svg_(self) -> str | None:
        from anyorder.ir.svg import svg_if_legible

        return svg_if_legible(self)

    def _check(self) -> None:
        check_node_count(len(self))
        for name, node in self._nodes.items():
            check_name(name)
            if type(node) not in KINDS.values():
                raise GraphError(f"node {name!r} must be one of {', '.join(KINDS)}, not {node!r}")
        check_edge_count(sum(len(node.parents) for node in self._nodes.values()))
        self._respell_mentions()
        for name, node in self._nodes.items():
            self._check_subject(name, node)
            self._check_edges(name, node)

    def _respell_mentions(self) -> None:
        """Python turns the keyword ϕ into φ but leaves "ϕ" alone, and editors respell accents."""
        unknown = {name for node in self.values() for name in node.mentions()} - set(self)
        if unknown:
            spellings = defaultdict(list)
            for name in self:
                spellings[normalize("NFKC", name)].append(name)
            matches = {name: spellings[normalize("NFKC", name)] for name in unknown}
            if names := {name: found[0] for name, found in matches.items() if len(found) == 1}:
                self._nodes = {name: node.renamed(names) for name, node in self.items()}

    def _check_subject(self, name: str, node: Node) -> None:
        """Check what `of` names."""
        if isinstance(node, Value | Advantage):
            for reward in node.of:
                subject = self._find(reward, f"node {name!r} is of")
                if not isinstance(subject, Reward) or subject.once:
                    raise GraphError(f"node {name!r} is of {reward!r}, not of a per-step Reward")
        elif isinstance(node, Baseline | Control):
            subject = self._find(node.of, f"node {name!r} is of")
            if not isinstance(subject, Score):
                raise GraphError(f"node {name!r} is of {node.of!r}, not of a Score")
            if isinstance(node, Control) and node.stein and not subject.reparameterised:
                raise GraphError(
                    f"node {name!r} is a Stein control variate, but its Score {node.of!r} has no "
                    "reparameterisation; if there is one, declare it with reparameterised=True"
                )

    def _check_edges(self, name: str, node: Node) -> None:
        once, reads = self.is_once(name), f"node {name!r} reads"
        for edge in node.edges:
            parent = self._find(edge.name, reads)
            if isinstance(parent, Helper):
                raise GraphError(
                    f"{reads} {edge.name!r}, but nothing may read {type(parent).__name__} nodes; "
                    "declare a Function that both read"
                )
            if getattr(parent, "once", False):
                if edge.lag:
                    raise GraphError(f"{reads} {str(edge)!r}, but a `once` node has no lag")
            elif once:
                raise GraphError(f"{reads} per-step {edge.name!r}, but occurs only once")

    def _find(self, name: str, context: str) -> Node:
        if name not in self._nodes:
            hint = "; a lag is written 's[-1]'" if "[" in str(name) else ""
            known = abridged(list(self))
            raise GraphError(f"{context} {name!r}, which is not a node (they are {known}){hint}")
        return self._nodes[name]

    def _causal_order(self) -> tuple[str, ...]:
        """`once` nodes first, then by the longest same-step path to a node, then by name."""
        sorter = TopologicalSorter(
            {name: [p for p, lag in node.edges if not lag] for name, node in self._nodes.items()}
        )
        try:
            sorter.prepare()
        except CycleError as error:
            raise GraphError(
                f"nodes {abridged(error.args[1], ' → ')} form a cycle within one step; "
                "an edge from the step before is written 's[-1]'"
            ) from None
        order: list[str] = []
        while ready := sorter.get_ready():
            order += sorted(ready, key=name_order)
            sorter.done(*ready)
        return tuple(sorted(order, key=lambda name: not self.is_once(name)))


def check_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise InputError(f"graph must be a Graph, but is {graph!r}")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise GraphError(f"the graph has {count:,} nodes, but the limit is {MAX_NODES:,}")


def check_edge_count(count: int) -> None:
    if count > MAX_EDGES:
        raise GraphError(f"the graph has {count:,} edges, but the limit is {MAX_EDGES:,}")
