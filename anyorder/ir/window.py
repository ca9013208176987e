"""Every unrolling of a graph at once, as seen from the step at which a critic is read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from anyorder.ir.bitsets import Flow
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import End, Function, Helper

Place = tuple[str, int]
"""A node and its age, the number of steps before the critic's. A `once` node has age 0."""


class Window:
    """The recent steps one by one, and all older steps folded into the age `far`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.once = {name for name in graph if graph.is_once(name)}
        self.functions = graph.of_kind(Function)
        self.readers: dict[str, list[tuple[str, int]]] = {name: [] for name in graph.order}
        for name in graph.order:
            if not isinstance(graph[name], Helper):
                for parent, lag in graph[name].edges:
                    self.readers[parent].append((name, lag))
        self.far = 2 * graph.longest_lag + 2

    def parents(self, place: Place) -> Iterator[Place]:
        name, age = place
        for parent, lag in self.graph[name].edges:
            yield parent, 0 if parent in self.once else min(age + lag, self.far)

    def children(self, place: Place) -> Iterator[Place]:
        """The children up to the critic's step. Later ones lead back to no earlier node."""
        name, age = place
        for child, lag in self.readers[name]:
            if child in self.once:
                yield child, 0
            elif name in self.once or age == self.far:
                youngest = 0 if name in self.once else age - lag
                yield from ((child, older) for older in range(youngest, self.far + 1))
            elif age >= lag:
                yield child, age - lag

    def climb(self, seeds: Mapping[Place, int], through: Set[str], oldest: int) -> dict[Place, int]:
        """Pass each seed to its parents, and on from the `through` nodes up to the age `oldest`."""
        sets: dict[Place, int] = defaultdict(int)

        def pass_on(place: Place, members: int) -> None:
            if members:
                for parent in self.parents(place):
                    sets[parent] |= members

        for place, members in seeds.items():
            pass_on(place, members)
        children_first = [name for name in reversed(self.graph.order) if name in through]
        per_step = [name for name in children_first if name not in self.once]
        for age in range(oldest + 1):
            if age == self.far:
                # Folding makes loops, which one pass in causal order would not get round.
                loops = Flow(
                    (p, n) for n in per_step for p, _ in self.graph[n].edges if p in through
                )
                folded = loops.upstream({name: sets.get((name, age), 0) for name in per_step})
                sets.update(((name, age), folded[name]) for name in per_step)
            for name in per_step:
                pass_on((name, age), sets.get((name, age), 0))
        for name in children_first:
            if name in self.once:
                pass_on((name, 0), sets.get((name, 0), 0))
        return sets

    def sources(self, scores: Mapping[str, int]) -> dict[Place, int]:
        """The earlier Scores, and the random nodes that they read through any Functions."""
        earlier = {
            (name, age): streams
            for name, streams in scores.items()
            for age in ([0] if name in self.once else range(1, self.far + 1))
        }
        read = self.climb(earlier, self.functions.keys(), self.far)
        for place, streams in earlier.items():
            read[place] |= streams
        return {place: streams for place, streams in read.items() if place[0] not in self.functions}

    def later_readers(self, place: Place) -> Iterator[Place]:
        """Each child after the critic's step, at the earliest step that it can read `place`."""
        name, age = place
        for child, lag in self.readers[name]:
            if name in self.once and child not in self.once:
                yield child, -1
            elif age < lag:
                yield child, age - lag

    def read_later(self, leading: Mapping[str, int]) -> dict[Place, int]:
        """Where each place leads by its children after the critic's step."""
        sets: dict[Place, int] = defaultdict(int)
        for name, members in leading.items():
            if members and name not in self.once:
                for parent, lag in self.graph[name].edges:
                    for age in range(1 if parent in self.once else lag):
                        sets[parent, age] |= members
        return sets


class Knowledge:
    """The places that each critic knows: its inputs, what those lose nothing of, and survival."""

    def __init__(self, window: Window, critics: Mapping[str, int]) -> None:
        self._window, self._ends = window, window.graph.of_kind(End)
        self._lossless = {name for name, node in window.functions.items() if node.lossless}
        seeds = {(value, 0): bit for value, bit in critics.items()}
        self._sometimes = window.climb(seeds, self._lossless, window.far)
        # At step 1 nothing is older than 1, so a `once` node may not be known yet.
        at_step_one = window.climb(seeds, self._lossless, 1)
        self._always = {
            place: at_step_one.get(place, 0) if place[0] in window.once else known
            for place, known in self._sometimes.items()
        }
        self._keep_those_known_at_every_folded_age()

    def always(self, place: Place) -> int:
        """The critics that know a place at every step, and at every age that it stands for."""
        return -1 if place[1] and place[0] in self._ends else self._always.get(place, 0)

    def sometimes(self, place: Place) -> int:
        """The critics that may know it at some step, or at some age that it stands for."""
        return self.always(place) | self._sometimes.get(place, 0)

    def _keep_those_known_at_every_folded_age(self) -> None:
        """Such a node needs a lossless child that is known at every age from which it is read."""
        far = self._window.far
        doubted = dict.fromkeys(place for place in self._always if place[1] == far)
        while doubted:
            place, _ = doubted.popitem()
            kept = 0
            for child, lag in self._window.readers[place[0]]:
                if child in self._lossless:
                    known = self._always[place]
                    for age in range(far - lag, far + 1):
                        known &= self._always.get((child, age), 0)
                    kept |= known
            if kept != self._always[place]:
                self._always[place] = kept
                if place[0] in self._lossless:
                    doubted |= dict.fromkeys(p for p in self._window.parents(place) if p[1] == far)
