"""Baselines and normalisation. Most change no expectation, so they are checked on a fixed batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

import anyorder as ao
from anyorder.conformance import oracle
from anyorder.conformance.batch import ORDERS, SHAPE, Batch
from anyorder.conformance.case import Case, Comparison
from anyorder.conformance.harness import Harness
from anyorder.conformance.oracle.exact import log_policy
from anyorder.conformance.oracle.graphs import enumerate_graph
from anyorder.conformance.oracle.samples import loaded_dice_derivatives, returns_to_go
from anyorder.conformance.problem import DIRECTION, DISCOUNT, LOGITS, Problem, Rollouts
from anyorder.protocol import Array

_PAIR_HORIZON = 2


class _Sample:
    """Packed episodes, each taken as drawn once whatever its probability."""

    def __init__(self, harness: Harness) -> None:
        self.harness, self.rollouts = harness, Rollouts(harness, Problem("reset-steps"))
        self.batch, episodes = self.rollouts.batch, self.rollouts.episodes
        self.rewards = self.batch.constant(episodes.rewards, weighted=False)
        self.returns = self.batch.placed(returns_to_go(episodes.rewards, DISCOUNT), weighted=False)
        self.options = {**self.batch.flags, "backend": harness.backend}

    def compare(
        self, objective: Callable[[Array], Array], advantages: np.ndarray
    ) -> list[Comparison]:
        """An objective of the log-probs must be Loaded DiCE on these laid-out advantages."""
        batch, log_probs = self.batch, self.rollouts.log_prob_series
        real = batch.step >= 0
        # The estimator is linear, so the advantages of an episode's copies can be added up.
        summed = np.zeros(log_probs.shape[1:])
        np.add.at(summed, (batch.episode[real], batch.step[real]), advantages[real])
        expected = loaded_dice_derivatives([log_probs], [summed], DISCOUNT).sum(1) / batch.count
        return self.harness.compare(
            lambda t: objective(self.rollouts.log_probs(t)), [None, *expected[1:]]
        )

    def loaded_dice(self, advantages: Array, **options: Any) -> Callable[[Array], Array]:
        return partial(
            ao.loaded_dice, advantages=advantages, discount=DISCOUNT, **options, **self.options
        )

    def compiled(self, **settings: bool) -> Callable[[Array], Array]:
        estimator = ao.LoadedDiCE(discount=DISCOUNT, **settings)
        objective = ao.compile(ao.graphs.mdp(value=False), estimator, self.harness.backend)
        return lambda log_probs: objective(a=log_probs, r=self.rewards, **self.batch.flags)

    def standardised(self) -> np.ndarray:
        real = self.returns[self.batch.step >= 0]
        return (self.returns - real.mean()) / real.std()

    def minus_other_rows(self) -> np.ndarray:
        advantages, step = self.returns.copy(), self.batch.step
        for t in range(step.max() + 1):
            sums, counts = (self.returns * (step == t)).sum(axis=1), (step == t).sum(axis=1)
            advantages -= (step == t) * ((sums.sum() - sums) / (counts.sum() - counts))[:, None]
        return advantages


def _dice_baseline(harness: Harness) -> list[Comparison]:
    sample = _Sample(harness)
    baseline = np.cos(sample.rollouts.episodes.states)
    options = {"baseline": sample.batch.constant(baseline, weighted=False), **sample.options}
    objective = partial(ao.dice, rewards=sample.rewards, discount=DISCOUNT, **options)
    return sample.compare(objective, sample.returns - sample.batch.placed(baseline, weighted=False))


def _normalise_function(harness: Harness) -> list[Comparison]:
    sample = _Sample(harness)
    returns = ao.discounted_returns(sample.rewards, discount=DISCOUNT, **sample.options)
    advantages = ao.normalise(returns, mask=sample.options["mask"], backend=harness.backend)
    return sample.compare(sample.loaded_dice(advantages), sample.standardised())


def _normalise_option(harness: Harness) -> list[Comparison]:
    sample = _Sample(harness)
    objective = sample.loaded_dice(sample.batch.own(sample.returns), normalise=True)
    return sample.compare(objective, sample.standardised())


def _normalise_compiled(harness: Harness) -> list[Comparison]:
    sample = _Sample(harness)
    return sample.compare(sample.compiled(normalise=True), sample.standardised())


def _leave_one_out_compiled(harness: Harness) -> list[Comparison]:
    sample = _Sample(harness)
    return sample.compare(sample.compiled(leave_one_out=True), sample.minus_other_rows())


def _factored_baselines(harness: Harness) -> list[Comparison]:
    """Each part of the action has its own baseline, and the boxes of the parts before it."""
    graph, scores = ao.graphs.factored(), ("a1", "a2")
    episodes = enumerate_graph(graph, 3, DISCOUNT, seed=0)
    batch, arrays = Batch(harness, episodes, "right"), {n: x[0] for n, x in episodes.arrays.items()}
    log_probs = {name: batch.curve(arrays[name], weighted=False) for name in scores}
    constants = {name: batch.constant(arrays[name][0], False) for name in ("r", "b1", "b2")}
    objective = ao.compile(graph, ao.LoadedDiCE(discount=DISCOUNT), harness.backend)

    def of_t(t: Array) -> Array:
        return objective(**{a: log_probs[a](t) for a in scores}, **constants, **batch.flags)

    returns = returns_to_go(arrays["r"][0], DISCOUNT)
    advantages = [returns - arrays[name][0] for name in ("b1", "b2")]
    each = loaded_dice_derivatives([arrays[name] for name in scores], advantages, DISCOUNT)
    return harness.compare(of_t, [None, *each[1:, batch.episode[batch.step == 0]].mean(axis=1)])


class _Pairs:
    """Pairs of episodes along the first batch axis, weighted by the chance of drawing both."""

    def __init__(self, harness: Harness, mdp: oracle.MDP, pairs: Sequence[tuple[int, ...]]) -> None:
        alone = oracle.enumerate_episodes(mdp, LOGITS, _PAIR_HORIZON)
        members, weights = np.zeros(SHAPE[:2], int), np.zeros(SHAPE[:2])
        members[:2, : len(pairs)] = np.transpose(pairs)
        # An unequal pair stands for both its orders. Each of its two rows takes half.
        weights[:2, : len(pairs)] = [
            alone.weights[[i, j]].prod() / (1 + (i == j)) for i, j in pairs
        ]
        rows = oracle.Episodes(*(field[members.ravel()] for field in alone))
        rows = rows._replace(mask=rows.mask & (weights.reshape(-1, 1) > 0), weights=weights.ravel())
        batch = Batch(harness, rows, "right")
        log_probs = log_policy(mdp, LOGITS, DIRECTION, ORDERS)[:, rows.states, rows.actions]
        self.log_probs = batch.curve(log_probs, weighted=False)
        self.rewards, self.flags = batch.constant(rows.rewards), batch.flags


def _every_pair(mdp: oracle.MDP) -> tuple[list[tuple[int, ...]], list[float | None]]:
    """The unordered pairs of episodes, and the derivatives that they must average to."""
    count = len(oracle.enumerate_episodes(mdp, LOGITS, _PAIR_HORIZON).weights)
    exact = oracle.return_derivatives(mdp, LOGITS, DIRECTION, ORDERS, _PAIR_HORIZON)
    return list(combinations_with_replacement(range(count), 2)), [None, *exact[1:]]


def _pairs_with_functions(harness: Harness) -> list[Comparison]:
    """Over every pair of rows, each the other's baseline, the estimator is unbiased."""
    mdp = replace(Problem().mdp, initial=np.eye(3)[0])
    every, expected = _every_pair(mdp)
    pairs = _Pairs(harness, mdp, every)
    options = {**pairs.flags, "backend": harness.backend}
    returns = ao.discounted_returns(pairs.rewards, discount=DISCOUNT, **options)
    advantages = ao.leave_one_out(returns, sample_axis=0, **options)
    return harness.compare(
        lambda t: ao.loaded_dice(pairs.log_probs(t), advantages, discount=DISCOUNT, **options),
        expected,
    )


def _pairs_compiled(harness: Harness) -> list[Comparison]:
    """The same. A compiled objective pools all rows, so each pair is a call, and there are few."""
    successors = np.eye(3)[[[2, 1], [0, 2], [2, 2]]]
    mdp = replace(Problem().mdp, initial=np.eye(3)[0], transitions=successors)
    every, expected = _every_pair(mdp)
    batches = [_Pairs(harness, mdp, [pair]) for pair in every]
    estimator = ao.LoadedDiCE(discount=DISCOUNT, leave_one_out=True)
    objective = ao.compile(ao.graphs.mdp(value=False), estimator, harness.backend)
    return harness.compare(
        lambda t: sum(objective(a=b.log_probs(t), r=b.rewards, **b.flags) for b in batches),
        expected,
    )


def cases() -> Iterator[Case]:
    yield Case("baselines/dice-on-a-sample", _dice_baseline)
    yield Case("baselines/factored-on-a-sample", _factored_baselines)
    yield Case("baselines/leave-one-out-pairs/functions", _pairs_with_functions)
    yield Case("baselines/leave-one-out-pairs/compiled", _pairs_compiled)
    yield Case("baselines/leave-one-out-on-a-sample", _leave_one_out_compiled)
    yield Case("baselines/normalise-function", _normalise_function)
    yield Case("baselines/normalise-option", _normalise_option)
    yield Case("baselines/normalise-compiled", _normalise_compiled)
