"""How long planning takes at 1,000 and 10,000 nodes: `python -m benchmarks.planning [SHAPE]...`"""

import argparse
import time
from collections.abc import Callable
from typing import Any

from anyorder.ir.estimators import LoadedDiCE
from anyorder.ir.files import dumps, loads
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Baseline, Chance, Function, Node, Reward, Score, Value
from anyorder.ir.planner import plan

SIZES = (1_000, 10_000)
Nodes = dict[str, Node]


def chain(size: int) -> Nodes:
    """Each Score reads the one before, within a step."""
    last = size - 4
    nodes: Nodes = {f"a{i}": Score(f"a{i - 1}" if i else "s") for i in range(last + 1)}
    return nodes | {"s": Chance("s[-1]", f"a{last}[-1]"), "r": Reward(f"a{last}"), "v": Value("s")}


def delay_line(size: int) -> Nodes:
    """The action arrives thousands of steps late, and the critic misses it."""
    nodes: Nodes = {f"x{i}": Function(f"x{i + 1}[-1]") for i in range(size - 4)}
    last = {f"x{size - 4}": Chance("a")}
    return nodes | last | {"a": Score("x0"), "r": Reward("x0"), "v": Value("x0")}


def many_agents(size: int, critic_reads: str = "s") -> Nodes:
    """A shared state, and each agent's observation, action, reward and critic."""
    agents = range(size // 4)
    nodes: Nodes = {"s": Chance("s[-1]", *(f"a{i}[-1]" for i in agents))}
    for i in agents:
        nodes[f"o{i}"] = Chance("s")
        nodes[f"a{i}"] = Score(f"o{i}")
        nodes[f"r{i}"] = Reward("s", f"a{i}", agent=str(i))
        nodes[f"v{i}"] = Value(critic_reads.format(i), of=f"r{i}")
    return nodes


def local_critics(size: int) -> Nodes:
    """The same, but each critic reads its own observation, so each has an open path."""
    return many_agents(size, "o{}")


def ring(size: int) -> Nodes:
    """Agents whose states read their neighbours', with critics of their own states."""
    count, nodes = size // 4, Nodes()
    for i in range(count):
        neighbours = (f"s{(i + offset) % count}[-1]" for offset in (-1, 0, 1))
        nodes[f"s{i}"] = Chance(*neighbours, f"a{i}[-1]")
        nodes[f"a{i}"] = Score(f"s{i}")
        nodes[f"r{i}"] = Reward(f"s{i}", f"a{i}", agent=str(i))
        nodes[f"v{i}"] = Value(f"s{i}", of=f"r{i}")
    return nodes


def many_rewards(size: int) -> Nodes:
    """A sequential ELBO: each reward has its own causes, all the Scores so far."""
    nodes = Nodes()
    for i in range(size // 2):
        nodes[f"z{i}"] = Score(*([f"z{i - 1}"] if i else []), once=True)
        nodes[f"r{i}"] = Reward(f"z{i}", once=True)
    return nodes


def many_baselines(size: int) -> Nodes:
    """A factored action with a baseline for each part."""
    actions = [f"a{i}" for i in range(size // 2 - 1)]
    nodes: Nodes = {"s": Chance("s[-1]", *(f"{a}[-1]" for a in actions)), "r": Reward(*actions)}
    for action in actions:
        nodes |= {action: Score("s"), f"b_{action}": Baseline("s", of=action)}
    return nodes


def long_lag(size: int) -> Nodes:
    """The chain, with an edge of the longest lag allowed."""
    return chain(size) | {"r": Reward(f"a{size - 4}", "s[-32]")}


SHAPES: dict[str, Callable[[int], Nodes]] = {
    shape.__name__: shape
    for shape in (
        chain,
        delay_line,
        many_agents,
        local_critics,
        ring,
        many_rewards,
        many_baselines,
        long_lag,
    )
}


def seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    names = parser.parse_args().shapes or list(SHAPES)
    if unknown := set(names) - set(SHAPES):
        parser.error(f"unknown shape {unknown.pop()!r}")
    # At gae_lambda=1 open paths are found and described, but do not stop the planner.
    estimator = LoadedDiCE(discount=0.99)
    plan(loads(dumps(Graph(chain(10)))).graph, estimator)  # Imports networkx and pydantic.

    print(
        f"{'seconds':16}"
        + "".join(f"{f'{job} {n:,}':>14}" for n in SIZES for job in ("load", "plan"))
    )
    for name in names:
        times = []
        for size in SIZES:
            graph = Graph(SHAPES[name](size))
            times += [seconds(loads, dumps(graph)), seconds(plan, graph, estimator)]
        print(f"{name:16}" + "".join(f"{taken:14.3f}" for taken in times), flush=True)


if __name__ == "__main__":
    main()
