"""Every unrolling of a graph at once, as seen from the step at which a critic is read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from anyorder.ir.causes import Summary
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import End, Function, Helper

Place = tuple[str, int]
"""A node and its age, the number of steps before the critic's. A `once` node has age 0."""


class Window:
    """The recent steps one by one, and all older steps folded into the age `far`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.once = {name for name in graph if graph.is_once(name)}
        self.process = [name for name in graph.order if not isinstance(graph[name], Helper)]
        self.readers: dict[str, list[tuple[str, int]]] = {name: [] for name in graph}
        for name in self.process:
            for parent, lag in graph[name].edges:
                self.readers[parent].append((name, lag))
        self.far = 2 * max((lag for node in graph.values() for _, lag in node.edges), default=0) + 2

    def parents(self, place: Place) -> Iterator[Place]:
        name, age = place
        for parent, lag in self.graph[name].edges:
            yield parent, 0 if parent in self.once else min(age + lag, self.far)

    def children(self, place: Place) -> Iterator[Place]:
        """The children up to the critic's step. Later ones lead to no earlier node."""
        name, age = place
        for child, lag in self.readers[name]:
            if child in self.once:
                yield child, 0
            elif name in self.once or age == self.far:
                youngest = 0 if name in self.once else age - lag
                yield from ((child, older) for older in range(youngest, self.far + 1))
            elif age >= lag:
                yield child, age - lag

    def climb(
        self, seeds: Mapping[Place, int], through: Callable[[Place], bool]
    ) -> dict[Place, int]:
        """Pass each set on to the parents, and from those that `through` allows, to theirs."""
        sets: dict[Place, int] = defaultdict(int)
        # Children come before their parents, so only the folded age can need a second pass.
        layers = [
            [(n, age) for n in self.process[::-1] if n not in self.once]
            for age in range(self.far + 1)
        ]
        layers.append([(name, 0) for name in self.process[::-1] if name in self.once])
        for place, members in seeds.items():
            for parent in self.parents(place):
                sets[parent] |= members
        for layer in layers:
            stack = [place for place in layer if through(place)]
            changed = True
            while changed:
                changed = False
                for place in stack:
                    if members := sets.get(place, 0):
                        for parent in self.parents(place):
                            if members & ~sets[parent]:
                                sets[parent] |= members
                                changed = place[1] == self.far
        return sets

    def read_by_log_probs(self, scores: Mapping[str, int]) -> dict[Place, int]:
        """The earlier Scores, and the random nodes that they read through any Functions."""
        earlier = {
            (name, age): streams
            for name, streams in scores.items()
            for age in ([0] if name in self.once else range(1, self.far + 1))
        }
        read = self.climb(earlier, lambda place: isinstance(self.graph[place[0]], Function))
        for place, streams in earlier.items():
            read[place] |= streams
        return {p: s for p, s in read.items() if not isinstance(self.graph[p[0]], Function)}

    def entries_to_future(self, leading: Mapping[str, int]) -> dict[Place, list[tuple[Place, int]]]:
        """The places read after the critic's step, each with its readers and where those lead."""
        entries = defaultdict(list)
        for name in self.process:
            if leading[name] and name not in self.once:
                for parent, lag in self.graph[name].edges:
                    for age in range(1 if parent in self.once else lag):
                        entries[parent, age].append(((name, min(age - lag, -1)), leading[name]))
        return entries

    def onward(
        self,
        summary: Summary,
        place: Place,
        ways: list[tuple[Place, int]],
        targets: Mapping[str, int],
        position: int,
    ) -> list[Place]:
        """A path through the future to one of a stream's targets."""
        import networkx as nx

        start = next(reader for reader, streams in ways if streams >> position & 1)
        name, last = start[0], {}
        steps = nx.bfs_edges(summary.digraph, name)
        while not targets.get(name, 0) >> position & 1:
            parent, name = next(steps)
            last[name] = parent
        names = [name]
        while names[-1] in last:
            names.append(last[names[-1]])
        path = [start]
        for name in names[-2::-1]:
            parent, age = path[-1]
            path.append((name, age - min(lag for p, lag in self.graph[name].edges if p == parent)))
        return path


class Knowledge:
    """Which places each critic knows: its inputs, what they lose nothing of, and survival."""

    def __init__(self, window: Window, values: Mapping[str, int]) -> None:
        graph, far = window.graph, window.far
        self.window, self.ends = window, set(graph.of_kind(End))
        lossless = {name for name, node in graph.of_kind(Function).items() if node.lossless}
        critics = {(value, 0): bit for value, bit in values.items()}
        self._sometimes = window.climb(critics, lambda place: place[0] in lossless)
        self._always = {p: s for p, s in self._sometimes.items() if p[0] not in window.once}

        # At step 1, a `once` node cannot be learnt from a step that is two or more back.
        at_step_one = window.climb(critics, lambda place: place[0] in lossless and place[1] <= 1)
        self._always |= {p: s for p, s in at_step_one.items() if p[0] in window.once}

        # A node is known at every folded age if one lossless reader is at every age that reads it.
        changed = True
        while changed:
            changed = False
            for name in window.process[::-1]:
                if known := self._always.get((name, far), 0):
                    kept = 0
                    for reader, lag in window.readers[name]:
                        if reader in lossless:
                            streams = known
                            for age in range(far - lag, far + 1):
                                streams &= self._always.get((reader, age), 0)
                            kept |= streams
                    self._always[name, far] = kept
                    changed |= kept != known

    def always(self, place: Place) -> int:
        """The critics that know a place at every step, and at every age that it stands for."""
        return -1 if place[1] and place[0] in self.ends else self._always.get(place, 0)

    def sometimes(self, place: Place) -> int:
        """The critics that may know it at some step, or at some age that it stands for."""
        return self.always(place) | self._sometimes.get(place, 0)
