"""One-step problems with answers known by hand, each beside the mistake that it exposes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from anyorder import ControlVariate, control, loaded_dice, normalise
from anyorder.conformance import Case, Comparison, Harness
from anyorder.conformance.case import FLOAT32_TOLERANCE
from anyorder.protocol import Array

NODES, WEIGHTS = hermegauss(6)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def cases() -> Iterator[Case]:
    yield Case("stein/live-sample-is-detached", _live_sample)
    yield Case("stein/saturated-tanh", _saturated)
    yield Case("stein/above-first-order", _above_first_order)
    yield Case("all-actions/forbidden-action", _forbidden)
    for name, mutant, check in (
        ("every-path-is-kept", "stein-with-a-path-cut", _deviation_path),
        ("normalised-as-a-whole", "only-the-residual-normalised", _normalised),
        ("fitted-on-other-samples", "psi-fitted-on-its-own-batch", _fitted),
    ):
        yield Case(f"stein/{name}", partial(check, mutant=False))
        yield Case(f"mutants/{mutant}", partial(check, mutant=True), wrong_from=1)


def _stein(
    harness: Harness, psi: Callable[[Array], Array], actions: Array, mean: Array, std: Array
) -> tuple[Array, ControlVariate]:
    """The log-probs and the control variate, for one-dimensional actions with no axis for it."""
    policy, actions, backend = control.Gaussian(mean, std), actions[..., None], harness.backend
    variate = control.stein(lambda a: psi(a[..., 0]), actions, policy, backend=backend)
    return policy.log_prob(actions, backend=backend), variate


def _objective(
    harness: Harness, log_probs: Array, q: Array, variate: ControlVariate, **options: Any
) -> Array:
    """One term for each sample."""
    settings: dict[str, Any] = {
        "discount": 1.0,
        "time_axis": None,
        "reduce": "none",
        "backend": harness.backend,
    }
    return loaded_dice(log_probs, q, control_variate=variate, **settings, **options)


def _mean(harness: Harness, terms: Array, weights: np.ndarray = WEIGHTS) -> Array:
    return harness.xp.sum(harness.array(weights) * terms)


def _live_sample(harness: Harness) -> list[Comparison]:
    """a = μ + ξ arrives still attached to μ. The reward is a, so the gradient is 1."""

    def estimate(mean: Array) -> Array:
        live = mean + harness.array(NODES)
        log_probs, variate = _stein(harness, lambda a: 0.3 * a, live, mean, 1.0)
        return _mean(harness, _objective(harness, log_probs, live, variate))

    return harness.compare(estimate, [None, 1, 0], staged=True)


def _saturated(harness: Harness) -> list[Comparison]:
    """At u = μ = 10, logπ = −½·log 2π − log(1 − tanh² 10), and its derivatives are 0 and −1."""
    draw = harness.array([10.0], np.float32)

    def log_prob(mean: Array) -> Array:
        policy = control.Squashed(control.Gaussian(mean, 1.0))
        return policy.log_prob(draw, backend=harness.backend)

    expected = [2 * np.log(np.cosh(10)) - np.log(2 * np.pi) / 2, 0, -1]
    return harness.compare(
        log_prob, expected, at=10.0, dtype=np.float32, tolerance=FLOAT32_TOLERANCE, staged=True
    )


def _above_first_order(harness: Harness) -> list[Comparison]:
    """E[a²] = μ² + 1, at μ = 1."""
    actions = harness.array(1 + NODES)

    def estimate(mean: Array) -> Array:
        log_probs, variate = _stein(harness, lambda a: a * a / 2, actions, mean, 1.0)
        return _mean(harness, _objective(harness, log_probs, actions * actions, variate))

    return harness.compare(estimate, [None, 2, 2, 0], at=1.0, staged=True)


def _forbidden(harness: Harness) -> list[Comparison]:
    """Logits (θ, 0, −inf), action 0, A = 1 and Q = (1, 0, NaN), so A − (ψ − m) is ½.

    With p = sigmoid θ, the objective is ½·(2p − 1) + p, and p has derivatives (¼, 0, −⅛).
    """
    here, along = harness.array([0, 0, -np.inf]), harness.array([1.0, 0, 0])

    def estimate(t: Array) -> Array:
        logits, backend = here + t * along, harness.backend
        variate = control.all_actions([1, 0, np.nan], 0, logits, backend=backend)
        log_prob = control.Categorical(logits).log_prob(0, backend=backend)
        return _objective(harness, log_prob, 1.0, variate)

    return harness.compare(estimate, [0, 1 / 2, 0, -1 / 4], staged=True)


def _deviation_path(harness: Harness, mutant: bool) -> list[Comparison]:
    """Q = 0, so nothing depends on σ. Cutting σ's path through ψ = a² gives −2."""
    actions, detach = harness.array(1 + NODES), harness.backend.stop_gradient

    def estimate(std: Array) -> Array:
        log_probs, variate = _stein(harness, lambda a: a * a, actions, 1.0, std)
        if mutant:
            _, variate = _stein(harness, lambda a: a * a, actions, 1.0, detach(std))
        return _mean(harness, _objective(harness, log_probs, 0.0 * actions, variate))

    return harness.compare(estimate, [None, 0], at=1.0, staged=True)


def _normalised(harness: Harness, mutant: bool) -> list[Comparison]:
    """Q = −a and ψ = 3a give −1. At a = ±1, Q has unit deviation, so the scale is 1."""
    actions = harness.array([-1.0, 1.0])

    def estimate(mean: Array) -> Array:
        log_probs, variate = _stein(harness, lambda a: 3 * a, actions, mean, 1.0)
        q = -actions
        if mutant:
            q = normalise(q - variate.sampled, backend=harness.backend) + variate.sampled
        return harness.xp.sum(_objective(harness, log_probs, q, variate, normalise=not mutant)) / 2

    return harness.compare(estimate, [None, -1], staged=True)


def _fitted(harness: Harness, mutant: bool) -> list[Comparison]:
    """Two samples of Q = a. A constant ψ from the other sample gives 1; from both, ½."""
    pairs = np.stack(np.meshgrid(NODES, NODES), axis=-1)
    level = (pairs + pairs[..., ::-1]) / 2 if mutant else pairs[..., ::-1].copy()
    actions, weights = harness.array(pairs), np.outer(WEIGHTS, WEIGHTS)[..., None] / 2

    def estimate(mean: Array) -> Array:
        log_probs, variate = _stein(harness, lambda _: harness.array(level), actions, mean, 1.0)
        return _mean(harness, _objective(harness, log_probs, actions, variate), weights)

    return harness.compare(estimate, [None, 1], staged=True)
