"""Stein and closed-form control variates against analytic derivatives, with badly fitted ψ."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anyorder import ControlVariate, control, gae, loaded_dice
from anyorder.conformance import Case, Comparison, Harness
from anyorder.conformance.cases.control_problems import Rollouts, line, plane
from anyorder.protocol import Array


def cases() -> Iterator[Case]:
    yield Case("stein/own-noise", _own_noise)
    yield Case("stein/fresh-noise-off-policy", _fresh_noise_off_policy)
    yield Case("stein/full-covariance-second-form", _second_form, reverse_mode=True)
    yield Case("stein/closed-form-trajectory-wise", _closed_form)
    yield Case("stein/squashed", _squashed)
    yield Case("stein/own-reparameterisation", _log_normal)
    yield Case("mutants/stein-term-without-its-past", _without_past, wrong_from=2)
    yield Case("mutants/stein-with-minus-half", _minus_half, wrong_from=1)
    yield Case("mutants/log-prob-of-a-live-action", _live_action, wrong_from=1)
    yield Case("mutants/stein-centred-by-own-noise", _centred_by_own_noise, wrong_from=1)


def _own_noise(harness: Harness) -> list[Comparison]:
    data = Rollouts(harness, plane(full=False))

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        variate = control.stein(data.psi(t), data.actions, policy, **data.options)
        return data.by_functions(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate)


def _fresh_noise_off_policy(harness: Harness) -> list[Comparison]:
    data = Rollouts(harness, line(), lag=0.05)

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        variate = control.stein(data.psi(t), data.actions, policy, noise=data.noise, **data.options)
        return data.by_graph(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate)


def _second_form(harness: Harness) -> list[Comparison]:
    data = Rollouts(harness, plane(full=True))

    def estimate(t: Array) -> Array:
        policy = data.full(t)
        variate = control.stein(
            data.psi(0.3), data.actions, policy, covariance_form="second", **data.options
        )
        return data.by_functions(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate)


def _closed_form(harness: Harness) -> list[Comparison]:
    data = Rollouts(harness, plane(full=False))
    curvature = harness.array([[1.0, -2.0], [0.5, 3.0]])

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        psi = control.Quadratic(policy.mean * data.feature, policy.std, curvature)
        variate = control.closed_form(psi, data.actions, policy, **data.options)
        return data.by_functions(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate)


def _squashed(harness: Harness) -> list[Comparison]:
    """The problem reads the draw before tanh, and so does ψ, which keeps both polynomial."""
    data, xp = Rollouts(harness, line()), harness.xp

    def psi(actions: Array) -> Array:
        return data.psi(0.3)(0.5 * xp.log((1.0 + actions) / (1.0 - actions)))

    def estimate(t: Array) -> Array:
        policy = control.Squashed(data.diagonal(t))
        variate = control.stein(psi, data.actions, policy, **data.options)
        return data.by_functions(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate)


def _log_normal(harness: Harness) -> list[Comparison]:
    """The problem reads the log of the action."""
    data, xp = Rollouts(harness, line()), harness.xp
    actions, ones = xp.exp(data.actions), xp.ones_like(data.actions)

    def inverse(action: Array, mean: Array, std: Array) -> Array:
        return (xp.log(action) - mean) / std

    def log_density(action: Array, mean: Array, std: Array) -> Array:
        noise = inverse(action, mean, std)
        return xp.sum(-0.5 * noise * noise - xp.log(std * action), axis=-1)

    def estimate(t: Array) -> Array:
        normal = data.diagonal(t)
        policy = control.Reparameterised(
            (normal.mean, normal.std * ones),
            lambda noise, mean, std: xp.exp(mean + std * noise),
            inverse,
            log_density,
        )
        psi = data.psi(0.3)
        variate = control.stein(lambda a: psi(xp.log(a)), actions, policy, **data.options)
        return data.by_functions(policy.log_prob(actions, **data.options), variate)

    return data.compare(estimate)


def _without_past(harness: Harness) -> list[Comparison]:
    """The paper's pathwise term, added to Loaded DiCE on the residual."""
    data, discount = Rollouts(harness, line()), 0.9
    shared: dict[str, Any] = {"discount": discount, **data.options}
    advantages = gae(data.rewards, *data.values, gae_lambda=1.0, **shared)
    weights = harness.array(discount ** np.arange(3))

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        sampled, expected = control.stein(data.psi(0.3), data.actions, policy, **data.options)
        log_probs = policy.log_prob(data.actions, **data.options)
        score = loaded_dice(log_probs, advantages - sampled, reduce="none", **shared)
        return data.average(score + harness.xp.sum(weights * expected, axis=-1))

    return data.compare(estimate, 2)


def _minus_half(harness: Harness) -> list[Comparison]:
    """−½·ψ″ for the variance's gradient, where Price's theorem has +½. Here ψ = a², so ψ″ = 2."""
    data, detach = Rollouts(harness, line()), harness.backend.stop_gradient

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        mean, std, actions = policy.mean[..., 0], policy.std[0], data.actions[..., 0]
        moved = actions + mean - detach(mean)
        expected = moved * moved - (std * std - detach(std * std))
        variate = ControlVariate(actions * actions, expected)
        return data.by_functions(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate, 1)


def _live_action(harness: Harness) -> list[Comparison]:
    data, detach = Rollouts(harness, line()), harness.backend.stop_gradient

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        live = policy.mean + policy.std * detach((data.actions - policy.mean) / policy.std)
        noise = (live - policy.mean) / policy.std
        log_probs = harness.xp.sum(-0.5 * noise * noise - harness.xp.log(policy.std), axis=-1)
        return data.by_functions(log_probs, None)

    return data.compare(estimate, 1)


def _centred_by_own_noise(harness: Harness) -> list[Comparison]:
    """Centring is sound only by a mean that does not depend on the action."""
    data = Rollouts(harness, line())

    def estimate(t: Array) -> Array:
        policy = data.diagonal(t)
        sampled, expected = control.stein(data.psi(0.3), data.actions, policy, **data.options)
        level = harness.backend.stop_gradient(expected)
        variate = ControlVariate(sampled - level, expected - level)
        return data.by_functions(policy.log_prob(data.actions, **data.options), variate)

    return data.compare(estimate, 1)
