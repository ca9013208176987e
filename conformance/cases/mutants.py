"""Mistakes that the suite must catch. Most are exact at order 1, where sampling tests stop."""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import anyorder as ao
from anyorder.conformance.batch import ORDERS, Batch
from anyorder.conformance.case import Case, Check, Comparison
from anyorder.conformance.cases.estimators import Setting, along_t, compiled
from anyorder.conformance.frameworks import MEMBERS
from anyorder.conformance.harness import Function, Harness
from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.exact import Expansion
from anyorder.conformance.oracle.graphs import enumerate_graph
from anyorder.conformance.problem import DIRECTION, DISCOUNT, LOGITS, Problem, Rollouts
from anyorder.protocol import Array, Links

_PLAIN = Problem("plain", critic="exact")


class _Scene:
    """A problem with the right advantages, for a mutant to go wrong on."""

    def __init__(self, harness: Harness, problem: Problem) -> None:
        self.harness, self.problem, self.rollouts = harness, problem, Rollouts(harness, problem)
        self.options = {**self.rollouts.flags, "backend": harness.backend, "discount": DISCOUNT}
        self.log_probs, self.rewards = self.rollouts.log_probs, self.rollouts.rewards
        self.advantages = self.gae()

    def gae(self, **changes: Any) -> Array:
        rollouts, rewards = self.rollouts, self.rewards(self.harness.array(0.0))
        options = {**self.options, "gae_lambda": 0.6, **changes}
        return ao.gae(rewards, rollouts.values, rollouts.next_values, **options)

    def loaded_dice(self, t: Array, **changes: Any) -> Array:
        arguments = {"advantages": self.advantages, **self.options, **changes}
        return ao.loaded_dice(self.log_probs(t), **arguments)

    def compare(self, mutant: Function) -> list[Comparison]:
        return self.harness.compare(mutant, [None, *self.problem.exact()[1:3]])


def _first_order_estimator(estimator: Callable[..., Array], harness: Harness) -> list[Comparison]:
    scene = _Scene(harness, _PLAIN)
    return scene.compare(lambda t: estimator(scene.log_probs(t), scene.advantages, **scene.options))


def _no_step_discount(harness: Harness) -> list[Comparison]:
    scene = _Scene(harness, _PLAIN)
    return scene.compare(partial(scene.loaded_dice, discount=1.0))


def _truncation_as_termination(harness: Harness) -> list[Comparison]:
    scene = _Scene(harness, Problem("packed", critic="exact"))
    advantages = scene.gae(terminated=scene.options["terminated"] | scene.options["truncated"])
    return scene.compare(partial(scene.loaded_dice, advantages=advantages))


def _dependencies_cross_episodes(harness: Harness) -> list[Comparison]:
    scene = _Scene(harness, Problem("packed", critic="exact"))
    batch = scene.rollouts.batch
    advantages = scene.advantages * batch.own(DISCOUNT**batch.step / batch.count)
    whole_rows = {"terminated": None, "truncated": None, "discount": 1.0, "reduce": "sum"}
    return scene.compare(partial(scene.loaded_dice, advantages=advantages, **whole_rows))


def _reward_change_without_box(harness: Harness) -> list[Comparison]:
    scene = _Scene(harness, Problem("plain", critic="exact", entropy_bonus=0.4))
    batch = scene.rollouts.batch
    weights = batch.own(DISCOUNT**batch.step / batch.count)
    return scene.compare(
        lambda t: scene.loaded_dice(t) + harness.xp.sum(weights * scene.rewards(t))
    )


def _live_critic(harness: Harness) -> list[Comparison]:
    """One-step advantages from the exact critic, whose dependence on the policy is kept."""
    scene, xp, backend = _Scene(harness, _PLAIN), harness.xp, harness.backend
    batch, episodes = scene.rollouts.batch, scene.rollouts.episodes
    critic = Expansion(_PLAIN.mdp, LOGITS, DIRECTION, ORDERS).values[:, 0]
    errors = DISCOUNT * critic[:, episodes.next_states] - critic[:, episodes.states]
    advantages = batch.curve(errors + series.constant(episodes.rewards, ORDERS))
    weights = batch.own(DISCOUNT**batch.step / batch.count)

    def mutant(t: Array) -> Array:
        log_probs = scene.log_probs(t)
        so_far = backend.recurrence(log_probs, Links(1.0, -1), False)
        now, before = (ao.magic_box(x, backend=backend) for x in (so_far, so_far - log_probs))
        return xp.sum(weights * (now - before) * advantages(t))

    return scene.compare(mutant)


def _independent_terms(harness: Harness) -> list[Comparison]:
    """Each part of an action gets its own Loaded DiCE, as if the other part were not learned."""
    episodes = enumerate_graph(ao.graphs.factored(), 3, DISCOUNT, seed=0)
    batch = Batch(harness, episodes, "right")
    parts = [batch.curve(episodes.arrays[name][0], weighted=False) for name in ("a1", "a2")]
    rewards = batch.curve(episodes.arrays["r"][0])
    options = {**batch.flags, "backend": harness.backend, "discount": DISCOUNT}
    returns = ao.discounted_returns(rewards(harness.array(0.0)), **options)

    def mutant(t: Array) -> Array:
        first = ao.loaded_dice(parts[0](t), returns, rewards=rewards(t), **options)
        return first + ao.loaded_dice(parts[1](t), returns, **options)

    return harness.compare(mutant, episodes.return_derivatives(None)[:3])


def _altered(harness: Harness, **members: Any) -> Any:
    """The backend with some members replaced, and without any optional ones."""
    return SimpleNamespace(**{name: getattr(harness.backend, name) for name in MEMBERS} | members)


def _loaded_dice_on(harness: Harness, **members: Any) -> list[Comparison]:
    scene, setting = _Scene(harness, _PLAIN), Setting(ao.LoadedDiCE(discount=DISCOUNT))
    objective = compiled(setting, scene.rollouts, _altered(harness, **members))
    return scene.compare(along_t(objective, scene.rollouts))


def _identity_stop_gradient(harness: Harness) -> list[Comparison]:
    return _loaded_dice_on(harness, stop_gradient=lambda x: x)


def _recurrence_with_detached_backward(harness: Harness) -> list[Comparison]:
    """A hand-written backward pass that is not itself differentiable."""
    from autograd.extend import defvjp, primitive

    solve, stop_gradient = harness.backend.recurrence, harness.backend.stop_gradient
    once = primitive(solve)
    defvjp(once, lambda _, x, links, back: lambda g: solve(stop_gradient(g), links, not back))
    return _loaded_dice_on(harness, recurrence=once)


def cases() -> Iterator[Case]:
    mutants: list[tuple[str, Check, int]] = [
        ("surrogate-as-unbiased", partial(_first_order_estimator, ao.surrogate), 2),
        ("lvc-as-unbiased", partial(_first_order_estimator, ao.lvc), 2),
        ("critic-left-differentiable", _live_critic, 2),
        ("dependencies-cross-episodes", _dependencies_cross_episodes, 2),
        ("one-term-per-score", _independent_terms, 2),
        ("reward-change-without-its-box", _reward_change_without_box, 2),
        ("step-discount-left-out", _no_step_discount, 1),
        ("truncation-as-termination", _truncation_as_termination, 1),
        ("stop-gradient-is-the-identity", _identity_stop_gradient, 1),
    ]
    for name, check, order in mutants:
        yield Case(f"mutants/{name}", check, wrong_from=order)
    # The protocol cannot express a custom backward pass, so this one is written for autograd.
    yield Case(
        "mutants/recurrence-differentiable-once",
        _recurrence_with_detached_backward,
        only=("numpy",),
        wrong_from=2,
    )
