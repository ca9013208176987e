"""Every episode of a random process that fits a graph, and its exact return. No planner is used.

Random nodes are coins. Each node's table is a hash of what it reads, so that it depends on every
parent in an arbitrary way. A Function has a value, which forgets unless it is lossless, but its
derivative in the parameter can depend on all that went into it.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from anyorder.conformance.oracle import series
from anyorder.ir import nodes
from anyorder.ir.graph import Graph

ORDERS = 4


@dataclass(frozen=True)
class GraphEpisodes:
    """One episode a row, padded on the right. A `once` node's array is repeated over time.

    Attributes:
        arrays: For each node that takes any, its arrays as power series: [order, rows, time].
        behaviour: The log-probs of the policy that acted, by Score node.
    """

    graph: Graph
    discount: float
    mask: np.ndarray
    terminated: np.ndarray
    weights: np.ndarray
    arrays: Mapping[str, tuple[np.ndarray, ...]]
    behaviour: Mapping[str, np.ndarray]

    def return_derivatives(self, agent: str | None, bootstrap: Collection[str] = ()) -> np.ndarray:
        """Orders 0 to 4 of an agent's return, with the named Values standing for what is cut."""
        graph, discounts = self.graph, self.discount ** np.arange(self.mask.shape[1] + 1)
        log_weight = series.constant(np.log(self.weights), ORDERS)
        for name, acting in self.behaviour.items():
            log_ratio = self.arrays[name][0] - series.constant(acting, ORDERS)
            log_weight += (log_ratio * self.occurs(name)).sum(axis=-1)
        rewards = [name for name, r in graph.of_kind(nodes.Reward).items() if r.agent == agent]
        paid = sum((self.arrays[name][0] * self.occurs(name)) @ discounts[:-1] for name in rewards)
        cut = self.mask[:, -1] & ~self.terminated[:, -1]
        for name in graph.of_kind(nodes.Value):
            if name in bootstrap and set(_covered(graph, name)) & set(rewards):
                paid = paid + discounts[-1] * cut * self.arrays[name][1][..., -1]
        weighted = series.multiply(series.exp(log_weight), np.asarray(paid))
        return series.derivatives(weighted.sum(axis=-1))

    def occurs(self, name: str) -> np.ndarray:
        """The steps on which a node counts: a `once` node's is the first."""
        return self.mask & (
            np.arange(self.mask.shape[1]) == 0 if self.graph.is_once(name) else True
        )


def enumerate_graph(
    graph: Graph,
    horizon: int,
    discount: float,
    seed: int,
    *,
    exact_critics: bool = False,
    off_policy: bool = False,
) -> GraphEpisodes:
    """Every episode of up to `horizon` steps.

    Args:
        exact_critics: Each Value is the mean return, given its inputs, of a process that runs one
            step past the horizon. Otherwise it is an arbitrary function of those inputs.
        off_policy: Another policy acts than the one that is differentiated.
    """
    process = _Process(graph, seed, off_policy)
    for t in range(horizon + 1):
        process.step(t)
    steps, past_steps = range(horizon), range(horizon + 1)
    critics = {
        name: process.critic(name, discount, past_steps)
        if exact_critics
        else np.stack([2 * process.noise(name, t, "critic") for t in past_steps], axis=-1)
        for name in graph.of_kind(nodes.Value)
    }
    # Rows that differ only past the horizon, in nothing that a Value reads, are one episode.
    told_apart = [process.reads(name, horizon, process.values) for name in critics]
    alive = process.values[_ALIVE, horizon]
    key = _hash([process.values[_HISTORY, horizon], *(code * alive for code in told_apart)])
    _, kept, merged = np.unique(key, return_index=True, return_inverse=True)
    weights = np.bincount(merged, process.weights)
    process.keep(kept, weights)

    arrays = {
        name: tuple(series.constant(v[kept], ORDERS) for v in (critic[:, :-1], critic[:, 1:]))
        for name, critic in critics.items()
    }
    for name in graph.of_kind(nodes.Advantage):
        arrays[name] = (series.constant(process.advantages(name, discount, steps), ORDERS),)
    for name, node in graph.items():
        if isinstance(node, nodes.Score | nodes.Reward | nodes.Baseline | nodes.Control):
            by_step = [process.arrays(name, 0 if graph.is_once(name) else t) for t in steps]
            arrays[name] = tuple(np.stack(part, axis=-1) for part in zip(*by_step, strict=True))
    behaviour = {
        name: np.stack([process.log_chance(name, t) for t in steps], axis=-1)
        for name in graph.of_kind(nodes.Score)
    }
    alive = np.stack([process.values[_ALIVE, t] for t in past_steps], axis=-1).astype(bool)
    mask = alive[:, :-1]
    return GraphEpisodes(graph, discount, mask, mask & ~alive[:, 1:], weights, arrays, behaviour)


Columns = dict[tuple[str, int], np.ndarray]
_ALIVE, _HISTORY = "[alive]", "[history]"  # no node can have these names


class _Process:
    """Each node's value at each step, over rows that split whenever a coin is tossed."""

    def __init__(self, graph: Graph, seed: int, off_policy: bool) -> None:
        self.graph, self.seed, self.off_policy = graph, seed, off_policy
        self.weights = np.ones(1)
        self.values: Columns = {(key, 0): np.ones(1, np.uint64) for key in (_ALIVE, _HISTORY)}
        self.origins: Columns = {}

    def step(self, t: int) -> None:
        for key in (_ALIVE, _HISTORY):
            self.values[key, t + 1] = self.values[key, t]
        for name in self.graph.order:
            node = self.graph[name]
            if t and self.graph.is_once(name):
                continue
            if isinstance(node, nodes.Function | nodes.Reward):
                code = self.reads(name, t, self.values)
                forgets = isinstance(node, nodes.Function) and not node.lossless
                self.values[name, t] = code % np.uint64(3) if forgets else code
                self.origins[name, t] = self.reads(name, t, self.values | self.origins)
            elif isinstance(node, nodes.Chance | nodes.Score | nodes.End):
                self._toss(name, t)

    def _toss(self, name: str, t: int) -> None:
        heads = self._chance_of_heads(name, t) * self.values[_ALIVE, t]
        chances = np.stack([1 - heads, heads], axis=-1)
        rows, sides = np.nonzero(chances)
        self.keep(rows, self.weights[rows] * chances[rows, sides])
        self.values[name, t] = side = sides.astype(np.uint64)
        self.values[_HISTORY, t + 1] = _hash([self.values[_HISTORY, t + 1], side])
        if isinstance(self.graph[name], nodes.End):
            self.values[_ALIVE, t + 1] = self.values[_ALIVE, t + 1] * (side == 0)

    def keep(self, rows: np.ndarray, weights: np.ndarray) -> None:
        self.weights = weights
        self.values = {key: column[rows] for key, column in self.values.items()}
        self.origins = {key: column[rows] for key, column in self.origins.items()}

    def reads(self, name: str, t: int, columns: Columns) -> np.ndarray:
        """One code for each combination of the node's parents. Before step 0 there are none."""
        edges = self.graph[name].edges
        places = [(parent, 0 if self.graph.is_once(parent) else t - lag) for parent, lag in edges]
        salt = np.full(len(self.weights), crc32(f"{self.seed} {name}".encode()), np.uint64)
        return _hash([salt, *(columns[place] for place in places if place[1] >= 0)])

    def noise(self, name: str, t: int, purpose: str, columns: Columns | None = None) -> np.ndarray:
        """An arbitrary function of the node's parents, between −1 and 1."""
        code = self.reads(name, t, columns or self.values)
        return _hash([code, np.uint64(crc32(purpose.encode()))]) / 2.0**63 - 1

    def curve(self, name: str, t: int, given: Columns | None = None) -> np.ndarray:
        """An arbitrary function of the node's parents and the parameter."""
        values = self.values | (given or {})
        curve = series.constant(1.5 * self.noise(name, t, "level", values), ORDERS)
        curve[1:3] = [self.noise(name, t, f"slope {k}", values | self.origins) for k in (1, 2)]
        return curve

    def _chance_of_heads(self, name: str, t: int) -> np.ndarray:
        level = self.noise(name, t, "level")
        if isinstance(self.graph[name], nodes.End):
            return 0.3 + 0.25 * level
        return 1 / (1 + np.exp(-1.5 * level))

    def log_chance(self, name: str, t: int) -> np.ndarray:
        """The log-prob of the side that came up, under the policy that acted."""
        t = 0 if self.graph.is_once(name) else t
        heads = self._chance_of_heads(name, t)
        return np.log(np.where(self.values[name, t], heads, 1 - heads))

    def _log_policy(self, name: str, t: int) -> np.ndarray:
        logit = self.curve(name, t)
        if self.off_policy:
            logit[0] += self.noise(name, t, "update", self.values | self.origins)
        return series.log_softmax(np.stack([0 * logit, logit], axis=-1))

    def arrays(self, name: str, t: int) -> tuple[np.ndarray, ...]:
        node = self.graph[name]
        if isinstance(node, nodes.Score):
            log_policy = self._log_policy(name, t)
            return (np.where(self.values[name, t], log_policy[..., 1], log_policy[..., 0]),)
        if not isinstance(node, nodes.Control):
            return (self.curve(name, t),)
        sides = [np.full(len(self.weights), side, np.uint64) for side in (0, 1)]
        psi = np.stack([self.curve(name, t, {(node.of, t): side}) for side in sides], axis=-1)
        mean = series.multiply(series.exp(self._log_policy(node.of, t)), psi).sum(axis=-1)
        return self.curve(name, t), mean

    def _returns(self, name: str, discount: float, steps: range) -> list[np.ndarray]:
        returns = [np.zeros(len(self.weights))]
        for t in reversed(steps):
            paid = sum(1.5 * self.noise(r, t, "level") for r in _covered(self.graph, name))
            returns.append(self.values[_ALIVE, t] * (paid + discount * returns[-1]))
        return returns[:0:-1]

    def _mean_given(self, x: np.ndarray, *codes: np.ndarray) -> np.ndarray:
        group = np.unique(_hash(codes), return_inverse=True)[1]
        return (np.bincount(group, self.weights * x) / np.bincount(group, self.weights))[group]

    def critic(self, name: str, discount: float, steps: range) -> np.ndarray:
        means = [
            self._mean_given(to_go, self.reads(name, t, self.values), self.values[_ALIVE, t])
            for t, to_go in enumerate(self._returns(name, discount, steps))
        ]
        return np.stack(means, axis=-1)

    def advantages(self, name: str, discount: float, steps: range) -> np.ndarray:
        """What each step's coins add to the mean return, given all those before."""
        gains = [
            self._mean_given(to_go, self.values[_HISTORY, t + 1])
            - self._mean_given(to_go, self.values[_HISTORY, t])
            for t, to_go in enumerate(self._returns(name, discount, steps))
        ]
        return np.stack(gains, axis=-1)


def _covered(graph: Graph, critic: str) -> Iterable[str]:
    every = [name for name, node in graph.of_kind(nodes.Reward).items() if not node.once]
    return getattr(graph[critic], "of", ()) or every


def _hash(codes: Iterable[np.ndarray | np.uint64]) -> np.ndarray:
    """SplitMix64's mixing step, once for each code."""
    state = np.zeros(1, np.uint64)
    for code in codes:
        state = state + code + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
