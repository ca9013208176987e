"""At order 1, each sample's estimate against Liu et al.'s formulas, written out in NumPy.

Every step has its own mean and factor, so the gradient's rows are the samples' own estimates.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from anyorder import control, loaded_dice
from anyorder.conformance import Case, Comparison, Harness
from anyorder.control.sources import CovarianceForm
from anyorder.protocol import Array

CLIP = 0.2


def cases() -> Iterator[Case]:
    for kind in ("diagonal", "full"):
        for form in ("first", "second"):
            check = partial(_paper_gradient, full=kind == "full", form=form)
            yield Case(
                f"stein/each-sample-{kind}-{form}-form", check, reverse_mode=form == "second"
            )
    yield Case("stein/each-sample-ppo-penalty", _ppo_penalty)
    yield Case("stein/each-sample-ppo-clipped", _ppo_clipped)
    yield Case("stein/min-var-loss", _min_var)
    yield Case("stein/policy-objective-leaves-psi-alone", _psi_gets_no_gradient)


class Samples(NamedTuple):
    """Independent steps, with ψ(a) = tanh(w·a)."""

    mean: np.ndarray
    factor: np.ndarray
    actions: np.ndarray
    advantages: np.ndarray
    w: np.ndarray
    log_ratio: np.ndarray

    def gradients(self, advantages: np.ndarray, form: str) -> tuple[np.ndarray, np.ndarray]:
        """The paper's estimates of the gradients in μ and in Σ."""
        precision = np.linalg.inv(self.factor @ self.factor.mT)
        score = np.matvec(precision, self.actions - self.mean)
        psi = np.tanh(np.vecdot(self.w, self.actions))[:, None]
        residual, slope = advantages[:, None] - psi, (1 - psi**2) * self.w
        pathwise = _outer(score, slope) if form == "first" else _outer(-2 * psi * slope, self.w)
        by_covariance = (_outer(score, score) - precision) * residual[..., None] + pathwise
        return score * residual + slope, (by_covariance + by_covariance.mT) / 4

    def by_outputs(self, by_mean: np.ndarray, by_covariance: np.ndarray) -> np.ndarray:
        """Gradients in μ and in L, side by side. A change of Σ is dL·Lᵀ + L·dLᵀ."""
        return np.concatenate([by_mean[:, None], np.tril(2 * by_covariance @ self.factor)], axis=1)


def _outer(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x[..., None] * y[..., None, :]


@cache
def _samples(full: bool) -> Samples:
    rng = np.random.default_rng(1)
    mean, actions, w = rng.normal(size=(3, 12, 3))
    factor = full * np.tril(rng.normal(size=(12, 3, 3)), -1) + np.eye(3) * rng.uniform(
        0.5, 2, (12, 3, 1)
    )
    return Samples(mean, factor, actions, rng.normal(size=12), w, rng.uniform(-0.6, 0.6, 12))


def _psi(harness: Harness, w: Array) -> Callable[[Array], Array]:
    return lambda actions: harness.xp.tanh(harness.xp.sum(w * actions, axis=-1))


def _policy(harness: Harness, outputs: Array, full: bool) -> control.Policy:
    """From [steps, 1 + D, D], which holds μ and then the rows of L."""
    if full:
        return control.FullGaussian(outputs[:, 0], outputs[:, 1:])
    std = harness.xp.sum(outputs[:, 1:] * harness.array(np.eye(3)), axis=-1)
    return control.Gaussian(outputs[:, 0], std)


def _outputs(harness: Harness, data: Samples) -> Array:
    return harness.array(np.concatenate([data.mean[:, None], data.factor], axis=1))


def _gradient(
    harness: Harness, objective: Callable[..., Array], full: bool, form: CovarianceForm = "first"
) -> np.ndarray:
    """The gradient of objective(policy, log_probs, variate) in each step's outputs."""
    data, backend = _samples(full), harness.backend
    psi = _psi(harness, harness.array(data.w))

    def of_outputs(outputs: Array) -> Array:
        policy = _policy(harness, outputs, full)
        variate = control.stein(psi, data.actions, policy, covariance_form=form, backend=backend)
        return objective(policy, policy.log_prob(data.actions, backend=backend), variate)

    return harness.host(harness.stage(backend.gradient(of_outputs))(_outputs(harness, data)))


def _summed(harness: Harness, log_probs: Array, advantages: Array, **options: Array) -> Array:
    options |= {"time_axis": None, "reduce": "sum", "backend": harness.backend}
    return loaded_dice(log_probs, advantages, discount=1.0, **options)


def _behaviour(harness: Harness, log_probs: Array, data: Samples) -> Array:
    return harness.backend.stop_gradient(log_probs) - harness.array(data.log_ratio)


def _paper_gradient(harness: Harness, full: bool, form: CovarianceForm) -> list[Comparison]:
    data = _samples(full)

    def objective(_: control.Policy, log_probs: Array, variate: Array) -> Array:
        return _summed(harness, log_probs, data.advantages, control_variate=variate)

    by_mean, by_covariance = data.gradients(data.advantages, form)
    expected = data.by_outputs(by_mean, by_covariance if full else by_covariance * np.eye(3))
    return [Comparison(1, expected, _gradient(harness, objective, full, form))]


def _ppo_penalty(harness: Harness) -> list[Comparison]:
    """w·(∇logπ·(A − ψ) + ∇f·∇ψ) − β·∇KL(old ‖ new), which with β = 0 is TRPO's gradient too."""
    data, beta = _samples(True), 0.7
    old_mean, old_factor = data.mean[::-1].copy(), data.factor[::-1].copy()

    def objective(policy: control.Policy, log_probs: Array, variate: Array) -> Array:
        old = control.FullGaussian(old_mean, old_factor)
        penalty = harness.xp.sum(control.kl(old, policy, backend=harness.backend))
        options: dict[str, Any] = {"behaviour_log_probs": _behaviour(harness, log_probs, data)}
        gain = _summed(harness, log_probs, data.advantages, control_variate=variate, **options)
        return gain - beta * penalty

    precision, gap = np.linalg.inv(data.factor @ data.factor.mT), data.mean - old_mean
    scatter = old_factor @ old_factor.mT + _outer(gap, gap)
    kl = np.matvec(precision, gap), (precision - precision @ scatter @ precision) / 2
    stein = data.by_outputs(*data.gradients(data.advantages, "first"))
    expected = np.exp(data.log_ratio)[:, None, None] * stein - beta * data.by_outputs(*kl)
    return [Comparison(1, expected, _gradient(harness, objective, True))]


def _ppo_clipped(harness: Harness) -> list[Comparison]:
    """The same without the penalty, and with A dropped wherever the minimum takes the clip."""
    data = _samples(True)

    def objective(_: control.Policy, log_probs: Array, variate: Array) -> Array:
        return control.clipped_ppo(
            log_probs,
            data.advantages,
            behaviour_log_probs=_behaviour(harness, log_probs, data),
            clip=CLIP,
            control_variate=variate,
            backend=harness.backend,
        )

    ratio = np.exp(data.log_ratio)
    free = ratio * data.advantages <= np.clip(ratio, 1 - CLIP, 1 + CLIP) * data.advantages
    stein = data.by_outputs(*data.gradients(free * data.advantages, "first"))
    expected = ratio[:, None, None] * stein / len(ratio)
    return [Comparison(1, expected, _gradient(harness, objective, True))]


def _min_var(harness: Harness) -> Iterator[Comparison]:
    def loss(outputs: Array, full: bool) -> Array:
        data, policy = _samples(full), _policy(harness, outputs, full)
        psi, backend = _psi(harness, harness.array(data.w)), harness.backend
        return control.min_var_loss(psi, data.actions, policy, data.advantages, backend=backend)

    for full in (False, True):
        data = _samples(full)
        by_mean, by_covariance = data.gradients(data.advantages, "first")
        free = by_covariance if full else by_covariance * np.eye(3)
        expected = (np.square(by_mean).sum() + np.square(free).sum()) / len(by_mean)
        found = harness.stage(partial(loss, full=full))(_outputs(harness, data))
        yield Comparison(0, expected, harness.host(found), f"full covariance {full}")


def _psi_gets_no_gradient(harness: Harness) -> Iterator[Comparison]:
    data, backend = _samples(False), harness.backend

    def objective(w: Array, noise: np.ndarray | None) -> Array:
        policy, psi = _policy(harness, _outputs(harness, data), False), _psi(harness, w)
        log_probs = policy.log_prob(data.actions, backend=backend)
        variate = control.stein(psi, data.actions, policy, noise=noise, backend=backend)
        options: dict[str, Any] = {"behaviour_log_probs": _behaviour(harness, log_probs, data)}
        return _summed(harness, log_probs, data.advantages, control_variate=variate, **options)

    for label, noise in (("own noise", None), ("fresh noise", data.w[None])):
        gradient = harness.stage(backend.gradient(partial(objective, noise=noise)))
        found = harness.host(gradient(harness.array(data.w)))
        yield Comparison(1, np.zeros_like(data.w), found, label)
