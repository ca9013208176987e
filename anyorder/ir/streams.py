"""Group the rewards into streams, and chain each stream's Score nodes into terms."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from anyorder.errors import GraphError
from anyorder.ir.bitsets import lowest, union
from anyorder.ir.causes import Causes
from anyorder.ir.graph import Graph
from anyorder.ir.helpers import Helpers
from anyorder.ir.nodes import Reward, Value
from anyorder.ir.plan import Credit, Stream, Term


class _Group(NamedTuple):
    """What the rewards of a stream share: the Scores credited with this step's and later ones."""

    agent: str | None
    once: bool
    now: int
    later: int
    value: str | None = None
    advantage: str | None = None


def build_streams(
    graph: Graph, causes: Causes, helpers: Helpers, ending: int
) -> tuple[tuple[Stream, ...], int]:
    """Return the streams and the Scores in them, given the Scores that can end an episode."""
    groups = _group_rewards(graph, causes, helpers, ending)
    with_baseline = {
        agent: union(causes.bit[score] for score in baselines)
        for agent, baselines in helpers.baselines.items()
    }
    unplaced = {
        agent: with_baseline[agent] | union(causes.bit[score] for score in controls)
        for agent, controls in helpers.controls.items()
    }
    streams = {}
    for group in sorted(groups, key=lambda group: -len(groups[group])):
        alone = unplaced.get(group.agent, 0) & (group.now | group.later)
        if alone:
            unplaced[group.agent] ^= alone
        subtracting = 0
        if group.value is not None:
            subtracting = causes.every & ~causes.now[group.value] & ~with_baseline[group.agent]
        terms = tuple(_terms(group, causes, helpers, alone, subtracting))
        streams[group] = Stream(
            group.agent, tuple(groups[group]), terms, group.value, group.advantage
        )
    return tuple(streams[group] for group in groups), union(g.now | g.later for g in groups)


def _group_rewards(
    graph: Graph, causes: Causes, helpers: Helpers, ending: int
) -> dict[_Group, list[str]]:
    # The Value is among the effects because the bootstrap at a truncation is part of the target.
    critic_causes = {critic: ending | causes.ever([critic]) for critic in helpers.critics.values()}
    for name, critic in helpers.critics.items():
        critic_causes[critic] |= causes.ever([name])

    groups = defaultdict(list)
    for name, reward in graph.of_kind(Reward).items():
        if name in helpers.critics:
            critic = helpers.critics[name]
            scores = critic_causes[critic]
            roles = (critic, None) if isinstance(graph[critic], Value) else (None, critic)
            group = _Group(reward.agent, False, scores, scores, *roles)
        elif reward.once:
            group = _Group(reward.agent, True, causes.now[name], 0)
        else:
            now, later = causes.now[name], causes.later[name] | ending
            once = (now | later) & causes.once
            group = _Group(reward.agent, False, now | once, later | once)
        groups[group].append(name)
    return groups


def _terms(
    group: _Group, causes: Causes, helpers: Helpers, alone: int, subtracting: int
) -> Iterator[Term]:
    credits: dict[Credit, int] = {
        "all": group.now & group.later,
        "now": group.now & ~group.later,
        "later": group.later & ~group.now,
    }
    for credit, credited in credits.items():
        for scores in (credited & causes.once, credited & ~causes.once):
            for run in _runs(scores, alone, subtracting):
                names, baseline, control = causes.names(run), None, None
                if run & alone:
                    baseline = helpers.baselines[group.agent].get(names[0])
                    control = helpers.controls[group.agent].get(names[0])
                if baseline and group.advantage and not run & causes.once:
                    raise GraphError(
                        f"Baseline {baseline!r} has no return to be subtracted from, since "
                        f"{names[0]!r} takes the advantages {group.advantage!r}; remove one of them"
                    )
                yield Term(names, credit, bool(run & subtracting), baseline, control)


def _runs(scores: int, alone: int, subtracting: int) -> Iterator[int]:
    """Split a set, in order, into the longest runs of Scores that can share one advantage."""
    while scores:
        run = lowest(scores)
        if not run & alone:
            unlike = ~subtracting if run & subtracting else subtracting
            run = scores & (lowest(scores & (alone | unlike)) - 1)
        yield run
        scores ^= run
