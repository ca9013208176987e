"""All-actions control variates against enumerated episodes, with badly fitted Q."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import anyorder as ao
from anyorder import control
from anyorder.conformance import Case, Comparison, Harness, oracle
from anyorder.conformance.frameworks import SHIPPED
from anyorder.conformance.oracle import control_choices
from anyorder.protocol import Array

ORDERS = 4


def cases() -> Iterator[Case]:
    yield Case("all-actions/forbidden-padded-trajectory-wise", _tabular)
    yield Case("all-actions/five-choices-off-policy", lambda harness: five_choices(harness, 0.4))
    # A third party's `gather` and `scatter_add` need no derivatives otherwise.
    yield Case("all-actions/future-baseline", _future_baseline, only=tuple(SHIPPED))


def _tabular(harness: Harness) -> list[Comparison]:
    """A third action is forbidden, and its Q is NaN. So is everything on masked steps."""
    rng, horizon = np.random.default_rng(0), 3
    drawn = oracle.random_mdp(rng, states=3, actions=2, discount=0.9)
    mdp = oracle.MDP(drawn.initial, drawn.transitions, rng.normal(size=(3, 2)), 0.9, terminal=(2,))
    logits, direction, q = rng.normal(size=(3, 3, 2))
    critic = rng.normal(size=3)
    episodes = oracle.enumerate_episodes(mdp, logits, horizon)

    def per_step(table: np.ndarray, forbidden: float) -> Array:
        rows = np.c_[table, np.full(3, forbidden)][episodes.states]
        return harness.array(np.where(episodes.mask[..., None], rows, np.nan))

    here, table = per_step(logits, -np.inf), per_step(5 * q, np.nan)
    along = harness.array(np.c_[direction, np.ones(3)][episodes.states])
    options: dict[str, Any] = {"mask": episodes.mask, "backend": harness.backend}
    flags: dict[str, Any] = {"discount": mdp.discount, "terminated": episodes.terminated, **options}

    def estimate(t: Array) -> Array:
        policy = control.Categorical(here + t * along)
        variate = control.all_actions(table, episodes.actions, policy.logits, **options)
        shared: dict[str, Any] = {"control_variate": variate, **flags}
        advantages = ao.gae(episodes.rewards, *episodes.values(critic), gae_lambda=1.0, **shared)
        log_probs = policy.log_prob(episodes.actions, **options)
        by_row = ao.loaded_dice(log_probs, advantages, reduce="none", **shared)
        return harness.xp.sum(harness.array(episodes.weights) * by_row)

    exact = oracle.return_derivatives(mdp, logits, direction, ORDERS, horizon, critic)
    return harness.compare(estimate, [None, *exact[1:]], staged=True)


def _future_baseline(harness: Harness) -> list[Comparison]:
    """Every pair of episodes is a batch of two rows, each with the other for its baseline."""
    rng, horizon = np.random.default_rng(1), 3
    moves = rng.dirichlet([1, 1], size=(2, 2))
    mdp = oracle.MDP(np.array([1.0, 0]), moves, rng.normal(size=(2, 2)), 0.9, terminal=(1,))
    logits, direction, q = rng.normal(size=(3, 2, 2))
    single = oracle.enumerate_episodes(mdp, logits, horizon)
    pairs = np.indices([len(single.weights)] * 2).reshape(2, -1).T
    episodes = oracle.Episodes(*(field[pairs] for field in single))
    here, along = (harness.array(table[episodes.states]) for table in (logits, direction))
    options: dict[str, Any] = {"mask": episodes.mask, "backend": harness.backend}
    flags: dict[str, Any] = {"discount": mdp.discount, "terminated": episodes.terminated, **options}
    returns = ao.discounted_returns(episodes.rewards, **flags)

    def estimate(t: Array) -> Array:
        policy = control.Categorical(here + t * along)
        variate = control.all_actions(
            q[episodes.states], episodes.actions, policy.logits, **options
        )
        variate = control.with_future_baseline(variate, sample_axis=1, **flags)
        log_probs = policy.log_prob(episodes.actions, **options)
        by_row = ao.loaded_dice(log_probs, returns, control_variate=variate, reduce="none", **flags)
        return harness.xp.sum(harness.array(episodes.weights.prod(axis=1)) * by_row[:, 0])

    exact = oracle.return_derivatives(mdp, logits, direction, ORDERS, horizon)
    return harness.compare(estimate, [None, *exact[1:]], staged=True)


def choices_graph() -> ao.Graph:
    """The graph of `oracle.control_choices`. Each ψ reads a choice besides its own."""
    return ao.Graph(
        goal=ao.Score(once=True),
        s=ao.Chance("s[-1]", "first[-1]", "second[-1]", "later[-1]"),
        first=ao.Score("s", "goal"),
        second=ao.Score("s", "first"),
        now=ao.Score("s"),
        later=ao.Score("s"),
        r=ao.Reward("s", "goal", "first", "second", "now"),
        c_goal=ao.Control("goal", of="goal"),
        c_first=ao.Control("s", "goal", "now", "first", of="first"),
        c_second=ao.Control("s", "first", "second", of="second"),
        c_now=ao.Control("s", "first", "now", of="now"),
        c_later=ao.Control("s", "second", "later", of="later"),
    )


def choices_nodes(harness: Harness, process: control_choices.Process, t: Array) -> dict[str, Any]:
    """The arrays of that graph at the parameter t."""
    nodes: dict[str, Any] = {"r": process.rewards}
    for name, choice in process.choices.items():
        here, along = (harness.array(x[..., None] * [0, 1]) for x in (choice.logit, choice.slope))
        policy, backend = control.Categorical(here + t * along), harness.backend
        nodes[name] = policy.log_prob(choice.taken, backend=backend)
        nodes[f"c_{name}"] = control.all_actions(
            choice.table, choice.taken, policy.logits, backend=backend
        )
    return nodes


def five_choices(harness: Harness, lag: float) -> list[Comparison]:
    """A `once` choice, two chained in a step, and two with partial credit; off-policy by `lag`."""
    process = control_choices.process()
    estimator = ao.LoadedDiCE(discount=control_choices.DISCOUNT, off_policy=bool(lag))
    objective = ao.compile(choices_graph(), estimator, harness.backend)
    behaviour = {name: each.log_prob(at=-lag)[0] for name, each in process.choices.items()}
    weights = harness.array(process.chances(at=-lag)[0])

    def estimate(t: Array) -> Array:
        nodes = choices_nodes(harness, process, t)
        by_row = objective(**nodes, behaviour_log_probs=behaviour if lag else None, reduce="none")
        return harness.xp.sum(weights * by_row)

    return harness.compare(estimate, process.return_derivatives(ORDERS), staged=True)
