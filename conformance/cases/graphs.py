"""Compiled objectives on the shipped graphs and on random ones, against enumeration."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import anyorder as ao
from anyorder.conformance.batch import ORDERS, Batch, Style
from anyorder.conformance.case import Case, Comparison
from anyorder.conformance.harness import Harness
from anyorder.conformance.oracle.graphs import GraphEpisodes, enumerate_graph
from anyorder.ir.plan import Input
from anyorder.protocol import Array


class Trial(NamedTuple):
    """A graph, an estimator, and how the episodes are made and laid out.

    Attributes:
        ends_on: The parents of an End node that the process has and the graph does not declare.
        per_row: Give the `once` Scores no time axis.
    """

    graph: ao.Graph
    estimator: ao.Estimator
    horizon: int
    style: Style
    time_axis: int = -1
    ends_on: tuple[str, ...] | None = None
    per_row: bool = False
    seed: int = 0


def check_trial(trial: Trial, harness: Harness) -> Iterator[Comparison]:
    """Every order that the plan calls unbiased is exact, with exact critics only if it asks."""
    objective = ao.compile(trial.graph, trial.estimator, harness.backend)
    verdicts = [objective.plan.verdict(order).status for order in range(1, ORDERS + 1)]
    episodes = enumerate_trial(trial, exact_critics="unbiased if the critic is exact" in verdicts)
    inputs = objective.plan.inputs
    time_axis = None if all(each.once for each in inputs) else trial.time_axis
    batch = Batch(harness, episodes, trial.style, time_axis, groups=_groups(trial, episodes))
    bound = {each.name: _binding(batch, episodes, each, trial.per_row) for each in inputs}
    options = dict(batch.flags)
    if trial.estimator.off_policy:
        options["behaviour_log_probs"] = {
            each.name: batch.constant(episodes.behaviour[each.name], False, once=each.once)
            for each in inputs
            if each.role == "log_probs"
        }
    # Agents' objectives are mixed in unequal shares, so that one differentiation checks them all.
    agents = dict.fromkeys(reward.agent for reward in trial.graph.of_kind(ao.Reward).values())
    shares = {agent: 0.7**index for index, agent in enumerate(agents)}

    def mixture(t: Array) -> Array:
        result = objective(**{name: array(t) for name, array in bound.items()}, **options)
        return result if None in shares else sum(result[a] * share for a, share in shares.items())

    def exact(bootstrap: Any) -> np.ndarray:
        return np.sum([episodes.return_derivatives(a, bootstrap) * shares[a] for a in shares], 0)

    expected = list(exact(bound)[: 1 + sum(verdict != "biased" for verdict in verdicts)])
    # The value is the return of the rewards alone; off-policy it is that of no one policy.
    expected[0] = None if trial.estimator.off_policy else exact(())[0]
    new_shapes = trial.per_row or time_axis is None or not batch.has_usual_shape
    yield from harness.compare(mixture, expected, staged=new_shapes, floor=1e-2)


def enumerate_trial(trial: Trial, exact_critics: bool) -> GraphEpisodes:
    graph, estimator = trial.graph, trial.estimator
    return enumerate_graph(
        graph if trial.ends_on is None else graph.with_nodes(unseen=ao.End(*trial.ends_on)),
        trial.horizon,
        estimator.discount,
        trial.seed,
        exact_critics=exact_critics,
        off_policy=estimator.off_policy,
    )


def _groups(trial: Trial, episodes: GraphEpisodes) -> np.ndarray | None:
    """Episodes can share a row's `once` log-probs only if theirs are the same."""
    once = [episodes.arrays[s][0][..., 0] for s in episodes.behaviour if trial.graph.is_once(s)]
    if not (trial.per_row and once):
        return None
    return np.unique(np.concatenate(once), axis=1, return_inverse=True)[1]


def _binding(
    batch: Batch, episodes: GraphEpisodes, node: Input, per_row: bool
) -> Callable[[Array], Any]:
    arrays = episodes.arrays[node.name]
    if node.role == "values":
        pair = batch.constant(arrays[0][0]), batch.next_values(arrays[1][0])
        return lambda t: pair
    curves = [batch.curve(x, node.role != "log_probs", once=node.once) for x in arrays]
    if node.role == "control_variate":
        return lambda t: ao.ControlVariate(*(curve(t) for curve in curves))
    if per_row and node.once and node.role == "log_probs":
        return lambda t: batch.per_row(curves[0](t))
    return curves[0]


def cases() -> Iterator[Case]:
    graphs, ends = ao.graphs, ("s", "a")
    monte_carlo, bootstrapped = (ao.LoadedDiCE(discount=0.9, gae_lambda=tau) for tau in (1, 0.6))
    off_policy = ao.LoadedDiCE(discount=0.9, gae_lambda=0.6, off_policy=True)
    goal, joint = graphs.learned_goal(), ("s", "a1", "a2")
    history = graphs.pomdp().with_nodes(
        h=ao.Function("h[-1]", "a[-1]", "o", lossless=True), v=ao.Value("h")
    )
    trials = {
        "mdp": Trial(graphs.mdp(), bootstrapped, 4, "plain"),
        "mdp-without-value": Trial(graphs.mdp(value=False), monte_carlo, 4, "plain"),
        "latent-goal": Trial(graphs.latent_goal(), bootstrapped, 3, "right", ends_on=ends),
        "learned-goal-per-step": Trial(goal, bootstrapped, 3, "packed", ends_on=ends),
        "learned-goal-per-row": Trial(goal, monte_carlo, 3, "packed", ends_on=ends, per_row=True),
        "learned-goal-padded": Trial(goal, off_policy, 3, "left", 0, ends, per_row=True),
        "pomdp": Trial(graphs.pomdp(), bootstrapped, 2, "packed", ends_on=ends),
        "pomdp-history-critic": Trial(history, bootstrapped, 2, "interior", ends_on=ends),
        "game": Trial(graphs.game(), bootstrapped, 2, "packed", ends_on=joint),
        "factored": Trial(graphs.factored(), monte_carlo, 3, "reset-steps", ends_on=joint),
        "elbo": Trial(graphs.elbo(), ao.LoadedDiCE(discount=1.0), 1, "plain"),
    }
    for name, trial in trials.items():
        yield Case(f"graphs/{name}", partial(check_trial, trial))
