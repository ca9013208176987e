"""Seeded random graphs, and an unrolling that shares no code with the planner."""

import random

import networkx as nx

from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Chance, End, Function, Reward, Score, Value


def random_process(seed, longest_lag=2):
    """A graph with a few nodes of every kind that takes part in the process, and no critic."""
    rng = random.Random(seed)
    kinds = [Score, Reward, *rng.choices([Chance, Score, Function, Reward], [3, 1, 3, 1], k=3)]
    kinds += [End] * (rng.random() < 0.4)
    rng.shuffle(kinds)
    once_kinds = rng.choices([Chance, Score, Function], k=rng.choice([0, 0, 1, 2]))
    once = [f"g{i}" for i in range(len(once_kinds))]
    names = [f"x{i}" for i in range(len(kinds))]
    density = rng.uniform(0.15, 0.5)

    def build(kind, parents, **options):
        if kind is Function:
            options["lossless"] = rng.random() < 0.5
        return kind(*parents, **options)

    nodes = {
        once[i]: build(kind, [p for p in once[:i] if rng.random() < 0.6], once=True)
        for i, kind in enumerate(once_kinds)
    }
    for i, kind in enumerate(kinds):
        parents = [p for p in once + names[:i] if rng.random() < density]
        lagged = [p for p in names if rng.random() < density / 2]
        nodes[names[i]] = build(
            kind, parents + [f"{p}[-{rng.randint(1, longest_lag)}]" for p in lagged]
        )
    return Graph(nodes)


def with_random_critic(graph, seed):
    """The graph with a Value `v` that is a valid baseline."""
    rng = random.Random(seed)
    step = unrolled(graph, 1)
    scores = [(name, 0) for name, node in graph.items() if type(node) is Score and not node.once]
    caused = set(scores).union(*(nx.descendants(step, score) for score in scores))
    readable = [name for name in graph if (name, 0) not in caused] * 2
    readable += [f"{name}[-{lag}]" for name in graph if not is_once(graph, name) for lag in (1, 2)]
    density = rng.uniform(0.05, 0.4)
    return graph.with_nodes(v=Value(*(edge for edge in readable if rng.random() < density)))


def is_once(graph, name):
    return getattr(graph[name], "once", False)


def at(graph, name, step):
    return name, None if is_once(graph, name) else step


def unrolled(graph, steps):
    dag = nx.DiGraph()
    for step in range(steps):
        for name, node in graph.items():
            dag.add_node(at(graph, name, step))
            for parent, lag in node.edges:
                if step >= lag:
                    dag.add_edge(at(graph, parent, step - lag), at(graph, name, step))
    return dag
