"""Whether a critic may stand in for the rewards after it.

It may if its inputs d-separate those rewards from the earlier Score nodes and from what their
log-probs read. This is Shachter's Bayes-ball, rolled from the rewards over a `Window`, for all
streams at once: a set of streams is an integer with one bit each. docs/ir-spec.md has the proof.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from anyorder.ir.causes import Causes, positions, union
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import End, Function
from anyorder.ir.open_path import describe_open_path
from anyorder.ir.plan import Stream
from anyorder.ir.window import Knowledge, Place, Window

Ball = tuple[Place, bool]
"""Where the ball is, and whether it came up from a child rather than down from a parent."""


def open_paths(
    graph: Graph, causes: Causes, streams: Sequence[Stream], *, every_score: bool
) -> dict[str, str]:
    """For each Value node that is unsafe to bootstrap from, the reason and a repair.

    With `every_score`, each stream holds all Score nodes, not only those that can cause it.
    """
    valued = {stream.value: stream for stream in streams if stream.value is not None}
    if not valued:
        return {}
    values, every = list(valued), (1 << len(valued)) - 1
    bits = {value: 1 << position for position, value in enumerate(values)}
    # An End node decides which later rewards count, so it is part of every return.
    targets = dict.fromkeys(graph.of_kind(End), every) | {
        reward: bits[value] for value, stream in valued.items() for reward in stream.rewards
    }
    caused = causes.summary.upstream(targets | bits)
    window = Window(graph)
    sources = window.read_by_log_probs(
        {score: every if every_score else caused[score] for score in causes.scores}
    )
    search = _Search(window, Knowledge(window, bits), sources, every)

    # Paths to this step's rewards are the easier to read, so they are looked for first.
    search.roll(((name, 0), bit) for name, bit in targets.items())
    entries = window.entries_to_future(causes.summary.upstream(targets))
    search.roll((place, union(bit for _, bit in ways)) for place, ways in entries.items())

    reasons = {}
    for position, ball in search.found.items():
        walk = search.walk_back(ball, position)
        last = walk[-1][0]
        onward = []
        if last[1] or not targets.get(last[0], 0) >> position & 1:
            onward = window.onward(causes.summary, last, entries[last], targets, position)
        reasons[values[position]] = describe_open_path(
            window, causes, values[position], walk, onward
        )
    return reasons


class _Search:
    """Rolls the ball, and remembers how each stream's ball first came to each place."""

    def __init__(
        self, window: Window, knowledge: Knowledge, sources: dict[Place, int], streams: int
    ) -> None:
        self.window, self.knowledge, self.sources = window, knowledge, sources
        self.searching = streams
        self.found: dict[int, Ball] = {}
        self.visited: dict[Ball, int] = defaultdict(int)
        self.came_from: dict[Ball, list[tuple[int, Ball | None]]] = defaultdict(list)
        self.waiting: dict[Ball, int] = {}
        self.queue: deque[Ball] = deque()

    def roll(self, starts: Iterable[tuple[Place, int]]) -> None:
        for place, streams in starts:
            self._arrive((place, True), streams, None)
        while self.queue:
            ball = self.queue.popleft()
            for onward, streams in self._moves(ball, self.waiting.pop(ball) & self.searching):
                self._arrive(onward, streams, ball)

    def walk_back(self, end: Ball, position: int) -> list[Ball]:
        """One stream's walk, from where it ended to where it started."""
        walk: list[Ball] = []
        ball: Ball | None = end
        while ball is not None:
            walk.append(ball)
            ball = next(last for streams, last in self.came_from[ball] if streams >> position & 1)
        return walk

    def _arrive(self, ball: Ball, streams: int, last: Ball | None) -> None:
        streams &= self.searching & ~self.visited[ball]
        if not streams:
            return
        self.visited[ball] |= streams
        self.came_from[ball].append((streams, last))
        if opened := streams & self.sources.get(ball[0], 0) & ~self.knowledge.always(ball[0]):
            self.found |= dict.fromkeys(positions(opened), ball)
            self.searching ^= opened
        if ball not in self.waiting:
            self.queue.append(ball)
        self.waiting[ball] = self.waiting.get(ball, 0) | streams

    def _moves(self, ball: Ball, streams: int) -> Iterator[tuple[Ball, int]]:
        place, rising = ball
        up = down = streams & ~self.knowledge.always(place)
        if not rising:
            up = streams & self.knowledge.sometimes(place)
        elif isinstance(self.window.graph[place[0]], Function):
            down = 0  # It has no noise of its own for its children to share.
        for parent in self.window.parents(place):
            if not up & self.searching:
                break
            yield (parent, True), up
        for child in self.window.children(place):
            if not down & self.searching:
                break
            yield (child, False), down
