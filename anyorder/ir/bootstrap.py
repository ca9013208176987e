"""Whether a critic may stand in for the rewards after it.

It may if its inputs d-separate those rewards from the earlier Score nodes and from what their
log-probs read. docs/ir-spec.md derives this, and shows that the `Window` covers every horizon.
"""

from collections.abc import Sequence
from itertools import pairwise

from anyorder.ir.bayes_ball import BayesBall, Visit
from anyorder.ir.causes import Causes
from anyorder.ir.graph import Graph
from anyorder.ir.names import Edge, abridged
from anyorder.ir.nodes import End
from anyorder.ir.plan import Stream
from anyorder.ir.window import Knowledge, Place, Window

_SHORT_PATH = 3


class Bootstrap:
    """The check of every Value in a plan. Sets here are sets of Value nodes."""

    def __init__(self, graph: Graph, causes: Causes, streams: Sequence[Stream]) -> None:
        rewards = {stream.value: stream.rewards for stream in streams if stream.value is not None}
        self._graph, self._causes, self._window = graph, causes, Window(graph)
        self._bit = {value: 1 << position for position, value in enumerate(rewards)}
        self._every = (1 << len(rewards)) - 1
        self._knowledge = Knowledge(self._window, self._bit)
        self._targets = {r: self._bit[value] for value in rewards for r in rewards[value]}
        # An End node decides which later rewards count, so it is part of every return.
        self._targets |= dict.fromkeys(graph.of_kind(End), self._every)
        # Whose targets each node leads to: within 0, 1, 2, … edges, and last by any path.
        self._leading = [self._targets]
        for _ in range(_SHORT_PATH):
            self._leading.append(causes.summary.one_edge_upstream(self._leading[-1]))
        self._leading.append(causes.summary.upstream(self._targets))

    def open_paths(self) -> dict[str, str]:
        """For each Value that is unsafe to bootstrap from, the reason and a repair."""
        caused = self._causes.summary.upstream(self._targets | self._bit)
        scores = {name: caused[name] for name in self._causes.scores}
        search = BayesBall(self._window, self._knowledge, self._window.sources(scores))
        # Short paths are easier to read and quicker to trace, so they are looked for first.
        search.roll({(name, 0): values for name, values in self._targets.items()})
        for leading in self._leading:
            search.roll(self._window.read_later(leading))
        walks = {value: search.walk_back(bit) for value, bit in self._bit.items()}
        return {value: self._explain(value, walk) for value, walk in walks.items() if walk}

    def _explain(self, value: str, walk: list[Visit]) -> str:
        walk = walk + self._on_to_a_target(walk[-1].place, self._bit[value])
        steps = [f"{self._label(place)} {'→' if rising else '←'}" for place, rising in walk[:-1]]
        path = abridged([*steps, self._label(walk[-1].place)], " ", limit=16)
        text = (
            f"bootstrapping from {value!r} is biased: its inputs at step t leave open the path "
            f"{path}. To close it, let {value!r} read {str(self._repair(walk))!r}"
        )
        for parent, _ in self._graph[value].edges:
            if parent in self._window.functions and not self._window.functions[parent].lossless:
                return f"{text} (or, if {parent!r} keeps all that it reads, declare it lossless)"
        return text

    def _on_to_a_target(self, place: Place, bit: int) -> list[Visit]:
        """The rest of a path, which the ball did not roll because it lies in the future."""
        import networkx as nx

        if place[1] == 0 and self._targets.get(place[0], 0) & bit:
            return []
        name, age = next(
            reader
            for leading in self._leading
            for reader in self._window.later_readers(place)
            if leading.get(reader[0], 0) & bit
        )
        search, reached_from = nx.bfs_edges(self._causes.summary.digraph, name), {}
        while not self._targets.get(name, 0) & bit:
            parent, name = next(search)
            reached_from[name] = parent
        names = [name]
        while names[-1] in reached_from:
            names.append(reached_from[names[-1]])
        path = [Visit((names[-1], age), rising=True)]
        for parent, child in pairwise(reversed(names)):
            age -= min(lag for read, lag in self._graph[child].edges if read == parent)
            path.append(Visit((child, age), rising=True))
        return path

    def _repair(self, walk: list[Visit]) -> Edge:
        """The node nearest to the target that a Value may read, and that is no collider."""
        # A target that the path leaves by a child has no other node to offer.
        candidates = walk[:-1] if walk[-2].rising else walk
        return next(
            Edge(name, age)
            for (name, age), _ in reversed(candidates)
            if age > 0 or (age == 0 and not self._causes.now[name] & ~self._causes.once)
        )

    def _label(self, place: Place) -> str:
        name, age = place
        if name in self._window.once:
            return name
        if age == self._window.far:
            return f"{name}[t-{age} or before]"
        return f"{name}[t{-age:+}]" if age else f"{name}[t]"
