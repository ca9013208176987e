"""Each estimator's exact expectation on an MDP, through the functions and through `compile`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

import anyorder as ao
from anyorder.conformance import oracle
from anyorder.conformance.batch import ORDERS
from anyorder.conformance.case import FLOAT32_TOLERANCE, TOLERANCE, Case, Comparison
from anyorder.conformance.harness import Function, Harness
from anyorder.conformance.problem import DIRECTION, DISCOUNT, LOGITS, Problem, Rollouts
from anyorder.protocol import Array, Backend
from anyorder.steps import Reduce

Objective = Callable[[Array, Array], Array]
"""A function of the log-probs and the rewards."""


@dataclass(frozen=True)
class Setting:
    """An estimator on a problem.

    Attributes:
        unbiased: Compare with the true derivatives, and not with the estimator's own expectation.
        supplied: Give it the true advantages instead of a critic.
    """

    estimator: ao.Estimator
    problem: Problem = field(default_factory=Problem)
    unbiased: bool = False
    supplied: bool = False
    reduce: Reduce = "mean"
    dtype: Any = np.float64

    def expected(self, direction: np.ndarray = DIRECTION) -> np.ndarray:
        """Orders 0 to 4. The value is the return of the rewards seen, with no bootstrap."""
        problem, estimator = self.problem, self.estimator
        mdp, horizon, critic = problem.mdp, problem.horizon, problem.critic_table
        if self.unbiased:
            final = None if isinstance(estimator, ao.DiCE) else critic
            found = oracle.return_derivatives(mdp, LOGITS, direction, ORDERS, horizon, final)
            found[0] -= problem.acting_return(final)
        elif isinstance(estimator, ao.Surrogate):
            found = oracle.expected_surrogate(
                mdp, LOGITS, direction, ORDERS, horizon, critic, gae_lambda=estimator.gae_lambda
            )
        else:
            names = "gae_lambda", "dice_lambda", "discount_steps"
            found = problem.expected(
                direction, **{name: getattr(estimator, name) for name in names}
            )
        seen = problem if estimator.discount_steps else replace(problem, discount=1.0)
        found[0] += seen.acting_return()
        return found


def with_functions(setting: Setting, rollouts: Rollouts, backend: Backend) -> Objective:
    """The setting, as a user of the plain functions would write it."""
    estimator, flags = setting.estimator, {**rollouts.flags, "backend": backend}
    options = {**flags, "reduce": setting.reduce}
    options["discount"] = estimator.discount if estimator.discount_steps else 1.0
    if estimator.off_policy:
        options["behaviour_log_probs"] = rollouts.behaviour_log_probs
    supplied = rollouts.true_advantages(setting.problem.critic_table) if setting.supplied else None

    def objective(log_probs: Array, rewards: Array) -> Array:
        if isinstance(estimator, ao.DiCE):
            return ao.dice(log_probs, rewards, **options)
        advantages = supplied
        if advantages is None:
            rates = {"discount": estimator.discount, "gae_lambda": estimator.gae_lambda}
            advantages = ao.gae(rewards, rollouts.values, rollouts.next_values, **rates, **flags)
        if isinstance(estimator, ao.Surrogate):
            return ao.surrogate(log_probs, advantages, rewards=rewards, **options)
        if isinstance(estimator, ao.LVC):
            return ao.lvc(log_probs, advantages, rewards=rewards, **options)
        dice_lambda = estimator.dice_lambda
        return ao.loaded_dice(
            log_probs, advantages, dice_lambda=dice_lambda, rewards=rewards, **options
        )

    return objective


def compiled(setting: Setting, rollouts: Rollouts, backend: Backend) -> Objective:
    """The setting, as a compiled MDP graph."""
    graph, options = ao.graphs.mdp(), {**rollouts.flags, "reduce": setting.reduce}
    if setting.supplied:
        graph = graph.with_nodes(v=ao.Advantage())
        options["v"] = rollouts.true_advantages(setting.problem.critic_table)
    elif not isinstance(setting.estimator, ao.DiCE):
        options["v"] = rollouts.values, rollouts.next_values
    if setting.estimator.off_policy:
        options["behaviour_log_probs"] = {"a": rollouts.behaviour_log_probs}
    objective = ao.compile(graph, setting.estimator, backend)
    return lambda log_probs, rewards: objective(a=log_probs, r=rewards, **options)


Route = Callable[[Setting, Rollouts, Backend], Objective]
ROUTES: dict[str, Route] = {"functions": with_functions, "compiled": compiled}


def along_t(objective: Objective, rollouts: Rollouts) -> Function:
    return lambda t: objective(rollouts.log_probs(t), rollouts.rewards(t))


def _check(setting: Setting, route: Route, harness: Harness) -> list[Comparison]:
    rollouts = Rollouts(harness, setting.problem, dtype=setting.dtype)
    objective = along_t(route(setting, rollouts, harness.backend), rollouts)
    rank = len(rollouts.values.shape) - 1 if setting.reduce == "none" else 0

    def total(t: Array) -> Array:
        result = objective(t)
        if len(result.shape) != rank or result.dtype != t.dtype:
            raise TypeError(f"the result has shape {result.shape} and dtype {result.dtype}")
        return harness.xp.sum(result) if rank else result

    expected = setting.expected() * (1 if setting.reduce == "mean" else rollouts.batch.count)
    single = setting.dtype == np.float32
    tolerance = FLOAT32_TOLERANCE if single else TOLERANCE
    return harness.compare(total, expected, dtype=setting.dtype, staged=single, tolerance=tolerance)


def _check_hessian(setting: Setting, route: Route, harness: Harness) -> Iterator[Comparison]:
    """Every mixed derivative in the logits of a softmax over two actions."""
    xp, rollouts = harness.xp, Rollouts(harness, setting.problem)
    objective = route(setting, rollouts, harness.backend)
    batch, episodes, size = rollouts.batch, rollouts.episodes, LOGITS.size
    chosen = np.eye(size)[np.ravel_multi_index((episodes.states, episodes.actions), LOGITS.shape)]
    other_minus_chosen = chosen[..., np.arange(size) ^ 1] - chosen
    margins = batch.linear(np.moveaxis(other_minus_chosen, -1, 0), weighted=False)
    rewards = rollouts.rewards(harness.array(0.0))

    def of_logits(logits: Array) -> Array:
        return objective(-xp.log(1 + xp.exp(margins(logits))), rewards)

    expected = oracle.hessian_from(lambda along: setting.expected(along)[2], LOGITS.shape)
    actual = harness.hessian(of_logits, LOGITS.reshape(size, 1))
    yield Comparison(2, expected.reshape(size, size), actual.reshape(size, size), "Hessian")


def _check_magic_box(harness: Harness) -> Iterator[Comparison]:
    def box(t: Array) -> Array:
        return ao.magic_box(t * t + 5, backend=harness.backend)

    # exp(2u + u²) at t = 1 + u
    yield from harness.compare(box, [1, 2, 6, 20, 76], at=1.0)


def _check_dice_baseline(harness: Harness) -> Iterator[Comparison]:
    problem = Problem()
    rollouts = Rollouts(harness, problem)
    options = {**rollouts.flags, "baseline": rollouts.values, "backend": harness.backend}
    objective = along_t(partial(ao.dice, discount=DISCOUNT, **options), rollouts)
    yield from harness.compare(objective, problem.exact(bootstrap=False))


def cases() -> Iterator[Case]:
    def loaded(**settings: Any) -> ao.Estimator:
        return ao.LoadedDiCE(discount=DISCOUNT, **settings)

    exact, bonus = Problem(critic="exact"), 0.4
    # With every option in play, a slip in any of them changes the expectation.
    everything = loaded(gae_lambda=0.7, dice_lambda=0.6)
    settings = {
        "estimators/dice": Setting(ao.DiCE(discount=DISCOUNT), unbiased=True),
        "estimators/dice-with-baseline": Setting(
            ao.DiCEWithBaseline(discount=DISCOUNT), unbiased=True
        ),
        "estimators/loaded-dice": Setting(loaded(gae_lambda=0.6), exact, unbiased=True),
        "estimators/supplied-advantages": Setting(loaded(), unbiased=True, supplied=True),
        "estimators/differentiable-rewards": Setting(
            loaded(gae_lambda=0), Problem(critic="exact", entropy_bonus=bonus), unbiased=True
        ),
        "biased/lvc": Setting(ao.LVC(discount=DISCOUNT)),
        "biased/surrogate": Setting(
            ao.Surrogate(discount=DISCOUNT, gae_lambda=0.7), Problem(entropy_bonus=bonus)
        ),
        "biased/dice-lambda": Setting(loaded(gae_lambda=0, dice_lambda=0.5), exact),
        "biased/wrong-critic": Setting(loaded(gae_lambda=0.5)),
        "biased/undiscounted-steps": Setting(loaded(discount_steps=False)),
        "off-policy/unbiased": Setting(
            loaded(gae_lambda=0.6, off_policy=True),
            Problem("packed", critic="exact", off_policy=True),
            unbiased=True,
        ),
        "off-policy/dice-lambda": Setting(
            loaded(dice_lambda=0.5, off_policy=True), Problem("interior", off_policy=True)
        ),
        "off-policy/one-step-ratios": Setting(
            loaded(dice_lambda=0, off_policy=True), Problem(entropy_bonus=bonus, off_policy=True)
        ),
        "layouts/no-flags": Setting(everything, Problem("plain", entropy_bonus=bonus)),
        "layouts/left-padded": Setting(everything, Problem("left"), reduce="sum"),
        "layouts/interior-padded": Setting(everything, Problem("interior", entropy_bonus=bonus)),
        "layouts/packed": Setting(everything, Problem("packed"), reduce="none"),
        "layouts/reset-steps": Setting(everything, Problem("reset-steps")),
        "layouts/time-major-no-flags": Setting(loaded(), Problem("plain", 0), unbiased=True),
        "layouts/time-major-packed": Setting(everything, Problem("packed", 0, entropy_bonus=bonus)),
        "float32/loaded-dice": Setting(everything, Problem("reset-steps"), dtype=np.float32),
    }
    hessians = {
        "hessians/unbiased": settings["estimators/loaded-dice"],
        "hessians/biased": Setting(everything, Problem("packed")),
    }
    yield Case("estimators/magic-box", _check_magic_box)
    yield Case("estimators/dice-with-baseline-no-bootstrap", _check_dice_baseline)
    for check, table in ((_check, settings), (_check_hessian, hessians)):
        for name, setting in table.items():
            for route_name, route in ROUTES.items():
                gate = name == "estimators/loaded-dice"
                yield Case(f"{name}/{route_name}", partial(check, setting, route), gate=gate)
