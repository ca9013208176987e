"""Shachter's Bayes-ball test of d-separation, with one ball for each critic, all rolled at once."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from anyorder.ir.bitsets import singletons
from anyorder.ir.window import Knowledge, Place, Window


class Visit(NamedTuple):
    """Where a ball is, and whether it came up from a child rather than down from a parent."""

    place: Place
    rising: bool


class BayesBall:
    """Rolls each ball until it is blocked everywhere, or finds a source that its critic lacks."""

    def __init__(self, window: Window, knowledge: Knowledge, sources: Mapping[Place, int]) -> None:
        self._window, self._knowledge, self._sources = window, knowledge, sources
        self._rolling = -1
        self._stopped_at: dict[int, Visit] = {}
        self._visited: dict[Visit, int] = defaultdict(int)
        self._came_from: dict[Visit, list[tuple[int, Visit | None]]] = defaultdict(list)
        self._waiting: dict[Visit, int] = {}
        self._queue: deque[Visit] = deque()

    def roll(self, starts: Mapping[Place, int]) -> None:
        for place, balls in starts.items():
            self._arrive(Visit(place, rising=True), balls, None)
        while self._queue:
            visit = self._queue.popleft()
            for onward, balls in self._moves(visit, self._waiting.pop(visit)):
                self._arrive(onward, balls, visit)

    def walk_back(self, ball: int) -> list[Visit]:
        """A ball's way from the source that it found back to its start; empty if it found none."""
        walk, visit = [], self._stopped_at.get(ball.bit_length())
        while visit is not None:
            walk.append(visit)
            visit = next(last for balls, last in self._came_from[visit] if balls & ball)
        return walk

    def _arrive(self, visit: Visit, balls: int, last: Visit | None) -> None:
        balls &= self._rolling & ~self._visited[visit]
        if not balls:
            return
        self._visited[visit] |= balls
        self._came_from[visit].append((balls, last))
        if (
            found := balls
            & self._sources.get(visit.place, 0)
            & ~self._knowledge.always(visit.place)
        ):
            self._stopped_at |= {ball.bit_length(): visit for ball in singletons(found)}
            self._rolling ^= found
        if visit not in self._waiting:
            self._queue.append(visit)
        self._waiting[visit] = self._waiting.get(visit, 0) | balls

    def _moves(self, visit: Visit, balls: int) -> Iterator[tuple[Visit, int]]:
        place = visit.place
        up = down = balls & ~self._knowledge.always(place)
        if not visit.rising:
            up = balls & self._knowledge.sometimes(place)
        elif place[0] in self._window.functions:
            down = 0  # A Function has no noise of its own for its children to share.
        if up & self._rolling:
            yield from ((Visit(parent, True), up) for parent in self._window.parents(place))
        if down & self._rolling:
            yield from ((Visit(child, False), down) for child in self._window.children(place))
