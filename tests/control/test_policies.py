"""Log-probs, KLs and PPO's objective against SciPy and the formulas written out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import anyorder as ao
from anyorder import control
from tests.control.scene import arrays

seeds = st.integers(0, 2**32 - 1)


def random_gaussian(rng, size):
    factor = np.tril(rng.normal(size=(size, size)), -1) + np.diag(rng.uniform(0.3, 2, size))
    return rng.normal(size=size), factor


@settings(max_examples=20)
@given(seed=seeds, size=st.integers(1, 5), shared=st.booleans())
def test_gaussian_log_probs(seed, size, shared):
    rng = np.random.default_rng(seed)
    (mean, factor), actions = random_gaussian(rng, size), rng.normal(size=(3, size))
    means, factors = (x if shared else np.stack([x] * 3) for x in (mean, factor))
    expected = stats.multivariate_normal(mean, factor @ factor.T).logpdf(actions)
    full = control.FullGaussian(means, factors)
    assert full.log_prob(actions) == pytest.approx(expected, rel=1e-6)
    squeeze = np.log(1 - np.tanh(actions) ** 2).sum(axis=-1)
    assert control.Squashed(full).log_prob(actions) == pytest.approx(expected - squeeze, rel=1e-6)
    diagonal = control.Gaussian(means, np.diagonal(factors, 0, -2, -1))
    expected = stats.norm(mean, np.diag(factor)).logpdf(actions).sum(axis=-1)
    assert diagonal.log_prob(actions) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 1, 2), (4, 1, 2), (4, 3, 1), (4, 3, 2)])
def test_a_deviation_may_be_shared_along_any_axis(shape):
    x, std = arrays(), np.random.default_rng(0).uniform(0.5, 2, shape)
    expected = stats.norm(x["mean"], std).logpdf(x["actions"]).sum(axis=-1)
    assert control.Gaussian(x["mean"], std).log_prob(x["actions"]) == pytest.approx(expected)


@pytest.mark.parametrize("forbidden", [-np.inf, -1e9])
def test_categorical_log_probs_and_forbidden_entries(forbidden):
    logits, q = np.array([[1000.0, forbidden, 999], [0, 1, 2]]), [[1, np.nan, 3], [4, 5, 6]]
    expected = special.log_softmax(logits, axis=-1)
    assert control.Categorical(logits).log_prob([2, 0]) == pytest.approx(expected[[0, 1], [2, 0]])
    mean = np.nansum(np.exp(expected) * q, axis=-1)
    assert ao.all_actions(q, [2, 0], logits).sampled == pytest.approx([3, 4] - mean)


@settings(max_examples=20)
@given(seed=seeds, size=st.integers(1, 4))
def test_gaussian_kl(seed, size):
    rng = np.random.default_rng(seed)
    (old_mean, old), (mean, new) = random_gaussian(rng, size), random_gaussian(rng, size)

    def written_out(old, new):
        ratio, gap = np.linalg.solve(new @ new.T, old @ old.T), mean - old_mean
        distance = gap @ np.linalg.solve(new @ new.T, gap)
        return (np.trace(ratio) + distance - size - np.linalg.slogdet(ratio)[1]) / 2

    pair = control.FullGaussian(old_mean, old), control.FullGaussian(mean, new)
    assert control.kl(*pair) == pytest.approx(written_out(old, new), rel=1e-6)
    assert control.kl(*map(control.Squashed, pair)) == control.kl(*pair)
    pair = control.Gaussian(old_mean, np.diag(old)), control.Gaussian(mean, np.diag(new))
    assert control.kl(*pair) == pytest.approx(written_out(old * np.eye(size), new * np.eye(size)))


def test_categorical_kl_with_a_forbidden_action():
    old, new = np.array([[0.3, -np.inf, 1], [2, -np.inf, -1]])
    expected = stats.entropy(special.softmax(old), special.softmax(new))
    assert control.kl(control.Categorical(old), control.Categorical(new)) == pytest.approx(expected)


def test_the_kl_of_a_policy_with_itself_has_the_fisher_matrix_as_its_hessian(harness):
    def kl(outputs):
        policy = control.Gaussian(outputs[:1], outputs[1:])
        return control.kl(policy, policy)

    found = harness.hessian(kl, np.array([0.3, 0.5]))
    assert found == pytest.approx(np.diag([1, 2]) / 0.5**2)


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("clip", [0.2, np.array(0.4)])
def test_clipped_ppo_has_ppos_value(normalise, clip):
    x = arrays()
    ratio, advantages = np.exp(x["level"] / 2), x["advantages"]
    found = control.clipped_ppo(
        x["level"],
        advantages,
        behaviour_log_probs=x["level"] / 2,
        clip=clip,
        control_variate=ao.ControlVariate(x["q"][..., 0], x["q"][..., 1]),
        normalise=normalise,
    )
    advantages = stats.zscore(advantages, axis=None) if normalise else advantages
    expected = np.minimum(ratio * advantages, np.clip(ratio, 1 - clip, 1 + clip) * advantages)
    assert found == pytest.approx(expected.mean())


@settings(max_examples=10)
@given(seed=seeds)
def test_a_control_variate_leaves_the_mean_of_clipped_ppo_as_it_is(on_numpy, seed):
    """Under a uniform behaviour policy, the mean over all actions is the exact expectation."""
    logits, direction, advantages, q = np.random.default_rng(seed).normal(size=(4, 6))
    actions, ones = np.arange(6), np.ones((6, 1))

    def found(controlled):
        def scalar(t):
            policy = control.Categorical(ones * (logits + t * direction))
            variate = ao.all_actions(5 * ones * q, actions, policy.logits) if controlled else None
            options = {"behaviour_log_probs": np.full(6, -np.log(6)), "control_variate": variate}
            return control.clipped_ppo(policy.log_prob(actions), advantages, **options)

        return on_numpy.derivatives(scalar, 3)

    assert found(True) == pytest.approx(found(False), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("shared", [np.s_[0, 0], np.s_[:, :1], np.s_[:1, :1]])
def test_a_shared_factor_gives_the_same_as_one_for_each_step(on_numpy, shared):
    x = arrays()

    def found(spread):
        def scalar(t):
            factor = spread * (x["cholesky"] * (1 + t * x["old"][..., None]))[shared]
            policy = control.FullGaussian(x["mean"], factor)
            arguments = (lambda a: a[..., 0] ** 3 * a[..., 1], x["actions"], policy)
            expected = control.stein(*arguments, covariance_form="second").expected
            loss = control.min_var_loss(*arguments, x["advantages"])
            return on_numpy.xp.sum(policy.log_prob(x["actions"]) + expected) + loss

        return on_numpy.derivatives(scalar, 2)

    assert found(1.0) == pytest.approx(found(np.ones_like(x["cholesky"])))
