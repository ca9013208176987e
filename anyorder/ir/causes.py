"""Which Score nodes can cause which nodes.

Sets are integers with one bit a member, so that one pass over the graph serves every member.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import compress
from operator import or_

from anyorder.ir.graph import Graph
from anyorder.ir.nodes import End, Score

_DIGITS_AS_FLAGS = bytes.maketrans(b"01", b"\0\1")


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def lowest(members: int) -> int:
    """The set that holds only the first member."""
    return members & -members


def positions(members: int) -> Iterator[int]:
    while members:
        first = lowest(members)
        yield first.bit_length() - 1
        members ^= first


class Summary:
    """The graph with its lags forgotten, in which a path means "at this step or a later one"."""

    def __init__(self, graph: Graph) -> None:
        import networkx as nx

        self.digraph = nx.DiGraph()
        self.digraph.add_nodes_from(graph.order)
        self.digraph.add_edges_from((p, name) for name in graph.order for p, _ in graph[name].edges)
        self._cycles = nx.condensation(self.digraph)
        self._order = list(nx.topological_sort(self._cycles))

    def downstream(self, seeds: Mapping[str, int]) -> dict[str, int]:
        """For each node, the union of its own seed and its ancestors'."""
        return self._spread(seeds, self._order, self._cycles.pred)

    def upstream(self, seeds: Mapping[str, int]) -> dict[str, int]:
        """For each node, the union of its own seed and its descendants'."""
        return self._spread(seeds, self._order[::-1], self._cycles.succ)

    def _spread(
        self, seeds: Mapping[str, int], order: list[int], before: Mapping[int, Iterable[int]]
    ) -> dict[str, int]:
        cycle_of = self._cycles.graph["mapping"]
        sets = [0] * len(order)
        for name, seed in seeds.items():
            sets[cycle_of[name]] |= seed
        for cycle in order:
            for other in before[cycle]:
                sets[cycle] |= sets[other]
        return {name: sets[cycle] for name, cycle in cycle_of.items()}


class Causes:
    """Sets of Score nodes, whose bits are in causal order.

    Attributes:
        now: For each node, the Scores that can cause it within one step, itself included.
        later: For each node, the Scores that can cause it from an earlier step.
        ending: The Scores that can cause an End node.
    """

    def __init__(self, graph: Graph) -> None:
        self.summary = Summary(graph)
        self.scores = tuple(graph.of_kind(Score))
        self.bit = {name: 1 << position for position, name in enumerate(self.scores)}
        self.every = (1 << len(self.scores)) - 1
        self.once = union(bit for name, bit in self.bit.items() if graph.is_once(name))

        self.now: dict[str, int] = {}
        for name in graph.order:
            inherited = union(self.now[p] for p, lag in graph[name].edges if not lag)
            self.now[name] = inherited | self.bit.get(name, 0)
        self.later = self.summary.downstream(
            {n: union(self.now[p] for p, lag in node.edges if lag) for n, node in graph.items()}
        )
        self.ending = self.ever(graph.of_kind(End))
        self._names: dict[int, tuple[str, ...]] = {}

    def ever(self, names: Iterable[str]) -> int:
        """The Scores that can cause any of these nodes."""
        return union(self.now[name] | self.later[name] for name in names)

    def names(self, scores: int) -> tuple[str, ...]:
        """The members of a set. Large plans repeat large sets, so equal ones share a tuple."""
        if scores not in self._names:
            skipped = max(lowest(scores).bit_length() - 1, 0)
            flags = f"{scores >> skipped:b}".encode()[::-1].translate(_DIGITS_AS_FLAGS)
            self._names[scores] = tuple(
                compress(self.scores[skipped : skipped + len(flags)], flags)
            )
        return self._names[scores]
