"""Sets as integers with one bit a member, so that one pass over a graph serves every member."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import or_


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def lowest(members: int) -> int:
    """The set that holds only the first member."""
    return members & -members


def singletons(members: int) -> Iterator[int]:
    while members:
        first = lowest(members)
        yield first
        members ^= first


class Flow:
    """Carries sets along directed edges, in one pass however the edges loop."""

    def __init__(self, edges: Iterable[tuple[str, str]]) -> None:
        import networkx as nx

        self.digraph: nx.DiGraph[str] = nx.DiGraph()
        self.digraph.add_edges_from(edges)
        self._cycles = nx.condensation(self.digraph)
        self._order = list(nx.topological_sort(self._cycles))

    def downstream(self, seeds: Mapping[str, int]) -> dict[str, int]:
        """For each node, the union of its own seed and its ancestors'."""
        return self._spread(seeds, self._order, self._cycles.pred)

    def upstream(self, seeds: Mapping[str, int]) -> dict[str, int]:
        """For each node, the union of its own seed and its descendants'."""
        return self._spread(seeds, self._order[::-1], self._cycles.succ)

    def one_edge_upstream(self, seeds: Mapping[str, int]) -> dict[str, int]:
        """For each node, the union of its own seed and its children's."""
        sets = defaultdict(int, seeds)
        for parent, child in self.digraph.in_edges(seeds):
            sets[parent] |= seeds[child]
        return sets

    def _spread(
        self, seeds: Mapping[str, int], order: list[int], before: Mapping[int, Iterable[int]]
    ) -> dict[str, int]:
        cycle_of = self._cycles.graph["mapping"]
        sets = [0] * len(order)
        for name, cycle in cycle_of.items():
            sets[cycle] |= seeds.get(name, 0)
        for cycle in order:
            for other in before[cycle]:
                sets[cycle] |= sets[other]
        return defaultdict(int, {**seeds, **{n: sets[cycle] for n, cycle in cycle_of.items()}})
