"""Which rewards each critic covers and which Score each baseline serves, and whether they may."""

from dataclasses import dataclass, field

from anyorder.errors import BiasError, GraphError
from anyorder.ir.bitsets import lowest
from anyorder.ir.causes import Causes
from anyorder.ir.graph import Graph
from anyorder.ir.names import abridged
from anyorder.ir.nodes import Advantage, Baseline, Control, Reward, Value

ByAgent = dict[str | None, dict[str, str]]


@dataclass(frozen=True)
class Helpers:
    """The Value, Advantage, Baseline and Control nodes that an estimator uses.

    Attributes:
        critics: The Value or Advantage node of each reward that has one.
        baselines: For each agent, the Baseline node of each Score that has one.
        controls: The same for Control nodes.
    """

    critics: dict[str, str] = field(default_factory=dict)
    baselines: ByAgent = field(default_factory=dict)
    controls: ByAgent = field(default_factory=dict)


def check_rewards(graph: Graph) -> None:
    rewards = graph.of_kind(Reward)
    if not rewards:
        raise GraphError("the graph has no Reward node, so there is nothing to differentiate")
    by_labelling = {reward.agent is None: name for name, reward in rewards.items()}
    if len(by_labelling) > 1:
        raise GraphError(
            f"Reward {by_labelling[False]!r} has an agent but {by_labelling[True]!r} has none; "
            "label every reward or none"
        )


def find_helpers(graph: Graph, causes: Causes) -> Helpers:
    helpers = Helpers(_critics(graph), _by_agent(graph, Baseline), _by_agent(graph, Control))
    for name in graph.order:
        _check_reads(graph, causes, name)
    return helpers


def _critics(graph: Graph) -> dict[str, str]:
    agent_of = {name: node.agent for name, node in graph.of_kind(Reward).items() if not node.once}
    critics: dict[str, str] = {}
    for name, node in (graph.of_kind(Value) | graph.of_kind(Advantage)).items():
        rewards = node.of or tuple(agent_of)
        if not rewards:
            raise GraphError(f"node {name!r} has no per-step Reward to cover; use a Baseline")
        if len({agent_of[reward] for reward in rewards}) > 1:
            raise GraphError(
                f"node {name!r} covers rewards of several agents ({abridged(rewards)}); "
                "name one agent's rewards with `of`"
            )
        for reward in rewards:
            if critics.setdefault(reward, name) != name:
                raise GraphError(
                    f"Reward {reward!r} is covered by both {critics[reward]!r} and {name!r}; "
                    "remove one, or give each its own rewards with `of`"
                )
    return critics


def _by_agent(graph: Graph, kind: type[Baseline | Control]) -> ByAgent:
    found: ByAgent = {reward.agent: {} for reward in graph.of_kind(Reward).values()}
    for name, node in graph.of_kind(kind).items():
        if node.agent not in found:
            raise GraphError(
                f"node {name!r} has agent={node.agent!r}, "
                f"but the rewards have {abridged([f'agent={agent!r}' for agent in found])}"
            )
        if (other := found[node.agent].setdefault(node.of, name)) != name:
            raise GraphError(
                f"Score {node.of!r} has two {kind.__name__} nodes, {other!r} and {name!r}; "
                "bind their sum to one"
            )
    return found


def _check_reads(graph: Graph, causes: Causes, name: str) -> None:
    """What is subtracted from a Score's return has mean zero only if the Score cannot cause it."""
    node = graph[name]
    if isinstance(node, Value):
        forbidden = causes.every & ~causes.once
    elif isinstance(node, Baseline | Control):
        forbidden = causes.bit[node.of]
    else:
        return
    for parent, lag in node.edges:
        if lag or (isinstance(node, Control) and parent == node.of):
            continue
        if caused_by := causes.now[parent] & forbidden:
            (score,) = causes.names(causes.bit.get(parent, 0) & forbidden or lowest(caused_by))
            what = f"{parent!r}" if parent == score else f"{parent!r}, a descendant of {score!r}"
            repair = "remove that edge"
            if not isinstance(node, Control):
                repair += f", or declare a Control, which may read {score!r} itself"
            raise BiasError(
                f"{type(node).__name__} {name!r} reads {what}, so subtracting it would bias the "
                f"term of {score!r}; {repair}"
            )
