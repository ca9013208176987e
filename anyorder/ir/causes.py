"""Which Score nodes can cause which nodes."""

from collections.abc import Iterable
from itertools import compress

from anyorder.ir.bitsets import Flow, lowest, union
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import End, Score

_DIGITS_AS_FLAGS = bytes.maketrans(b"01", b"\0\1")


class Causes:
    """Sets of Score nodes, whose bits are in causal order.

    Attributes:
        summary: The graph without its lags, in which a path means "at this step or a later one".
        now: For each node, the Scores that can cause it within one step, itself included.
        later: For each node, the Scores that can cause it from an earlier step.
        ending: The Scores that can cause an End node.
    """

    def __init__(self, graph: Graph) -> None:
        self.summary = Flow((p, name) for name in graph.order for p, _ in graph[name].edges)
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
        self._names: dict[tuple[int, bytes], tuple[str, ...]] = {}

    def ever(self, names: Iterable[str]) -> int:
        """The Scores that can cause any of these nodes."""
        return union(self.now[name] | self.later[name] for name in names)

    def names(self, scores: int) -> tuple[str, ...]:
        """The members of a set. Large plans repeat large sets, so equal ones share a tuple."""
        start, stop = max(lowest(scores).bit_length() - 1, 0), scores.bit_length()
        key = start, (scores >> start).to_bytes((stop - start + 7) // 8)
        if key not in self._names:
            names = self.scores[start:stop]
            if scores.bit_count() < len(names):
                flags = f"{scores >> start:b}".encode()[::-1].translate(_DIGITS_AS_FLAGS)
                names = tuple(compress(names, flags))
            self._names[key] = names
        return self._names[key]
