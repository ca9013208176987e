"""Random small graphs: whatever the planner calls unbiased must be exact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random

import anyorder as ao
from anyorder.conformance.batch import Style
from anyorder.conformance.case import Case, Comparison
from anyorder.conformance.cases.graphs import Trial, check_trial
from anyorder.conformance.harness import Harness
from anyorder.ir.nodes import Node

# The planner is the same for every backend, so most seeds run on the quickest alone.
_ON_EVERY_BACKEND, _ON_NUMPY = 4, 50


def cases() -> Iterator[Case]:
    for seed in range(_ON_NUMPY):
        only = None if seed < _ON_EVERY_BACKEND else ("numpy",)
        yield Case(f"random-graphs/{seed}", partial(check_seed, seed), only)


def check_seed(seed: int, harness: Harness, coins: int = 9) -> Iterator[Comparison]:
    trial = random_trial(seed, coins)
    for comparison in check_trial(trial, harness):
        yield comparison if comparison.agrees else replace(comparison, label=repr(trial))


def random_trial(seed: int, coins: int = 9) -> Trial:
    """A trial that the planner accepts, whose episodes toss about this many coins."""
    random = Random(seed)
    estimator = _estimator(random, seed)
    while True:
        process = _process(random)
        graph = _with_helpers(random, process, estimator)
        if graph is None or ao.plan(graph, estimator).verdict(1).status == "biased":
            continue
        if all(each.once for each in ao.plan(graph, estimator).inputs):
            continue
        tossed = [name for name in graph if isinstance(graph[name], ao.Chance | ao.Score)]
        once = sum(map(graph.is_once, tossed))
        horizon = min(4, (coins - once) // (len(tossed) - once))
        if horizon >= 2:
            break
    ends_on = None
    if "end" not in graph and random.random() < 0.5:
        # An undeclared End may read anything, unless a critic must then account for it.
        readable = list(graph.of_kind(ao.Score) if estimator.gae_lambda < 1 else process)
        ends_on = tuple(random.sample(readable, min(2, len(readable))))
    styles: list[Style] = ["right", "left", "interior", "packed", "reset-steps"]
    can_be_plain = "end" not in graph and ends_on is None and seed >= _ON_EVERY_BACKEND
    style = "plain" if can_be_plain and random.random() < 0.7 else random.choice(styles)
    time_axis, per_row = random.choice([-1, 0]), random.random() < 0.5
    return Trial(graph, estimator, horizon, style, time_axis, ends_on, per_row, seed)


def _estimator(random: Random, seed: int) -> ao.Estimator:
    discount, off_policy = random.choice([0.8, 0.8, 1.0]), random.random() < 0.25
    gae_lambda = random.choice([0.0, 0.6, 1.0])
    unbiased: list[ao.Estimator] = [
        *[ao.LoadedDiCE(discount=discount, gae_lambda=gae_lambda, off_policy=off_policy)] * 5,
        ao.DiCE(discount=discount, off_policy=off_policy),
        ao.DiCEWithBaseline(discount=discount, off_policy=off_policy),
    ]
    first_order: list[ao.Estimator] = [
        ao.LoadedDiCE(discount=discount, gae_lambda=gae_lambda, dice_lambda=0.5),
        ao.LVC(discount=discount),
        ao.Surrogate(discount=discount, gae_lambda=gae_lambda),
    ]
    in_turn = unbiased * 2 + first_order
    return in_turn[seed % len(in_turn)]


def _process(random: Random) -> dict[str, Node]:
    """The nodes that are no helpers, in an order in which each reads only earlier ones."""
    lasting: list[type[Node]] = [ao.Chance, ao.Score, ao.Function]
    once = random.choices(lasting, [2, 3, 1], k=random.randint(0, 2))
    each_step: list[type[Node]] = [ao.Score, *[ao.Function] * random.randint(0, 2)]
    each_step += random.choices([ao.Chance, ao.Score], k=random.randint(0, 3))
    each_step += [ao.Reward] * (random.random() < 0.2) + [ao.End] * (random.random() < 0.35)
    random.shuffle(each_step)
    kinds: list[type[Node]] = [*once, *[ao.Reward] * (random.random() < 0.2)]
    first_per_step = len(kinds)
    kinds += [*each_step, *[ao.Reward] * random.randint(1, 2)]
    # The letters are shuffled because ties in the causal order are broken by name.
    letters = random.sample("abcdfghjkmnpqsuw", len(kinds))
    names = ["end" if kind is ao.End else name for kind, name in zip(kinds, letters, strict=True)]
    readable = [i for i, kind in enumerate(kinds) if kind is not ao.Reward or random.random() < 0.3]
    agents: Sequence[str | None] = ["1", "2"] if random.random() < 0.33 else [None]
    density, process = random.choice([0.25, 0.4, 0.6]), {}
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        parents = [names[i] for i in readable if i < index and random.random() < density]
        options: dict[str, object] = {}
        if index < first_per_step:
            options["once"] = True
        else:
            per_step = [names[i] for i in readable if i >= first_per_step]
            parents += [_lagged(random, p) for p in per_step if random.random() < density * 0.7]
        if kind is ao.Reward:
            options["agent"] = random.choice(agents)
        if kind is ao.Function:
            options["lossless"] = random.random() < 0.4
        process[name] = kind.from_fields(parents, **options)
    return process


def _lagged(random: Random, name: str) -> str:
    return f"{name}[-{random.choice([1, 1, 1, 2])}]"


def _with_helpers(
    random: Random, process: dict[str, Node], estimator: ao.Estimator
) -> ao.Graph | None:
    """Add helpers that read random nodes, as far as the planner accepts them."""
    graph = ao.Graph(process)
    rewards, scores = graph.of_kind(ao.Reward), list(graph.of_kind(ao.Score))
    edges = [*graph, *(f"{n}[-{lag}]" for n in graph for lag in (1, 2) if not graph.is_once(n))]

    def added(name: str, node: Node, base: ao.Graph) -> ao.Graph | None:
        try:
            ao.plan(larger := base.with_nodes({name: node}), estimator)
        except ao.GraphError:
            return None
        return larger

    def some_edges(most: int) -> list[str]:
        return random.sample(edges, random.randint(0, min(most, len(edges))))

    uncovered = [name for name, reward in rewards.items() if not reward.once]
    while uncovered:
        agent = rewards[uncovered[0]].agent
        of = [r for r in uncovered if rewards[r].agent == agent][: random.randint(1, 2)]
        uncovered, draw = [r for r in uncovered if r not in of], random.random()
        if draw < 0.12:
            graph = graph.with_nodes({f"adv_{of[0]}": ao.Advantage(of=of)})
        elif draw < (0.9 if estimator.gae_lambda < 1 else 0.55):
            # Each try may read more, so that the first that is accepted tends to be barely enough.
            tries = (ao.Value(*some_edges(1 + n // 2), of=of) for n in range(14))
            graph = next(filter(None, (added(f"v_{of[0]}", v, graph) for v in tries)), graph)
    for score in scores:
        for agent in dict.fromkeys(reward.agent for reward in rewards.values()):
            reads = [e for e in some_edges(3) if not graph.is_once(score) or e in graph]
            if random.random() < 0.45:
                baseline = ao.Baseline(*reads, of=score, agent=agent)
                graph = added(f"b_{score}{agent or ''}", baseline, graph) or graph
            if random.random() < 0.25:
                control = ao.Control(score, *reads, of=score, agent=agent)
                graph = added(f"c_{score}{agent or ''}", control, graph) or graph
    return (
        graph
        if any(each.role == "log_probs" for each in ao.plan(graph, estimator).inputs)
        else None
    )
