"""Control variates leave every mean as it is, and each sample is the formula in the docs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import anyorder as ao
from anyorder import control
from anyorder.conformance import oracle
from anyorder.conformance.cases import control_discrete, control_known
from anyorder.conformance.cases.control_problems import Rollouts, line, plane
from anyorder.conformance.oracle import control_choices, gaussian
from tests.control.scene import arrays

seeds = st.integers(0, 2**32 - 1)


def assert_agree(comparisons):
    assert comparisons and not [str(each) for each in comparisons if not each.agrees]


@pytest.mark.parametrize("case", list(control_known.cases()), ids=lambda case: case.id)
def test_small_inputs_with_known_answers(harness, case):
    assert case.fault(case.check(harness)) is None


def test_the_oracle_on_one_step_by_hand():
    """The return is −s² − c·(μ² + σ²), with μ = 0.2 + t and σ = 0.5 + 2t."""
    one = np.ones((1, 1))
    problem = gaussian.LQG(one, one, np.array([3.0]), horizon=1, discount=0.9, action_cost=0.1)
    policy = gaussian.LinearPolicy(0 * one, np.array([0.2]), 0.5 * one)
    direction = gaussian.LinearPolicy(0 * one, np.array([1.0]), 2 * one)
    found = gaussian.return_derivatives(problem, policy, direction, 3)
    assert found == pytest.approx([-9.029, -0.24, -1.0, 0.0])


def test_the_oracles_values_are_the_mean_of_its_episodes():
    problem, policy, direction, _ = plane(full=True)
    problem = replace(problem, noise=0.3, start_noise=0.7)
    episodes = gaussian.quadrature_episodes(problem, policy, 3)
    mean = episodes.weights @ episodes.rewards @ problem.discount ** np.arange(problem.horizon)
    assert gaussian.return_derivatives(problem, policy, direction, 0) == pytest.approx([mean])
    first = episodes.values(gaussian.values(problem, policy))[0][:, 0]
    assert episodes.weights @ first == pytest.approx(mean)


@settings(max_examples=8)
@given(
    seed=seeds,
    full=st.booleans(),
    fresh=st.booleans(),
    form=st.sampled_from(["first", "second"]),
    compiled=st.booleans(),
)
def test_any_psi_is_unbiased_under_any_options(on_numpy, seed, full, fresh, form, compiled):
    data = Rollouts(on_numpy, plane(full))
    w, scale = np.random.default_rng(seed).normal(size=(2, 2))

    def estimate(t):
        def psi(actions):
            mixed = on_numpy.xp.sum((w + t) * actions + data.feature, axis=-1)
            return scale[0] * mixed**3 + scale[1] * actions[..., 0] * mixed

        policy = data.full(t) if full else data.diagonal(t)
        noise = data.noise if fresh else None
        variate = control.stein(psi, data.actions, policy, noise=noise, covariance_form=form)
        estimator = data.by_graph if compiled else data.by_functions
        return estimator(policy.log_prob(data.actions), variate)

    assert_agree(data.compare(estimate, 3))


@pytest.mark.parametrize("lag", [0.0, 0.05])
def test_q_prop_with_noisy_dynamics_and_a_fixed_full_covariance(on_numpy, lag):
    problem, policy, direction, _ = line()
    noisy = replace(problem, horizon=2, noise=0.4, start_noise=0.5)
    data = Rollouts(on_numpy, (noisy, policy, direction, 14), lag)

    def estimate(t):
        policy = data.full(t)
        psi = control.linearise(data.psi(t), policy.mean)
        variate = control.closed_form(psi, data.actions, policy)
        return data.by_graph(policy.log_prob(data.actions), variate)

    assert_agree(data.compare(estimate))


@settings(max_examples=15)
@given(
    seed=seeds,
    gae_lambda=st.sampled_from([0.0, 0.6, 1.0]),
    dice_lambda=st.sampled_from([0.0, 0.5, 1.0]),
    off_policy=st.booleans(),
)
def test_all_actions_keeps_the_mean_of_biased_settings_too(
    on_numpy, seed, gae_lambda, dice_lambda, off_policy
):
    rng = np.random.default_rng(seed)
    mdp = replace(oracle.random_mdp(rng, states=3, actions=2), terminal=(2,))
    logits, direction, q, shift = rng.normal(size=(4, 3, 2))
    critic, acting = rng.normal(size=3), logits + off_policy * shift
    episodes = oracle.enumerate_episodes(mdp, acting, 3)
    rates = {"gae_lambda": gae_lambda, "dice_lambda": dice_lambda}
    estimator = ao.LoadedDiCE(discount=mdp.discount, off_policy=off_policy, **rates)
    objective = ao.compile(ao.graphs.controlled_mdp(), estimator, on_numpy.backend)
    behaviour = {"a": np.log(oracle.policy(mdp, acting))[episodes.states, episodes.actions]}

    def estimate(t):
        policy = control.Categorical((logits + t * direction)[episodes.states])
        by_row = objective(
            a=policy.log_prob(episodes.actions),
            r=episodes.rewards,
            v=episodes.values(critic),
            c=ao.all_actions(9 * q[episodes.states], episodes.actions, policy.logits),
            terminated=episodes.terminated,
            mask=episodes.mask,
            behaviour_log_probs=behaviour if off_policy else None,
            reduce="none",
        )
        return on_numpy.xp.sum(episodes.weights * by_row)

    exact = oracle.expected_loaded_dice(
        mdp, logits, direction, 3, 3, critic, behaviour_logits=acting, **rates
    )
    assert_agree(on_numpy.compare(estimate, [None, *exact[1:]]))


def test_five_choices_on_policy(on_numpy):
    assert_agree(control_discrete.five_choices(on_numpy, 0.0))


def test_a_compiled_objective_cancels_the_noise_of_every_later_choice(on_numpy):
    """No mean can show that the correction is applied, so compare each sample with its formula."""
    process, discount = control_choices.process(), control_choices.DISCOUNT
    rows, time = process.rewards.shape
    score, noise, pathwise = np.zeros((3, 5, rows, time))
    for i, choice in enumerate(process.choices.values()):
        where = (i, slice(None), 0) if choice.taken.ndim == 1 else i
        p, gap = stats.logistic.cdf(choice.logit), np.diff(choice.table)[..., 0]
        score[where] = (choice.taken - p) * choice.slope
        noise[where] = (p - choice.taken) * gap
        pathwise[where] = p * (1 - p) * choice.slope * gap
    paid = process.rewards + noise.sum(axis=0)
    future = discount * np.c_[paid[:, 1], np.zeros(rows)]
    onward = np.cumsum(noise[::-1], axis=0)[::-1]  # a choice's own noise, and that of those after
    weight = process.rewards + future + onward
    weight[3], weight[4] = process.rewards + noise[3], future + noise[4]
    expected = (score * weight + pathwise).sum(axis=0) @ discount ** np.arange(time)

    estimator = ao.LoadedDiCE(discount=discount)
    objective = ao.compile(control_discrete.choices_graph(), estimator, on_numpy.backend)
    mix = np.random.default_rng(0).normal(size=rows)

    def mixed(t):
        nodes = control_discrete.choices_nodes(on_numpy, process, t)
        return on_numpy.xp.sum(mix * objective(**nodes, reduce="none"))

    assert_agree(on_numpy.compare(mixed, [None, mix @ expected]))


def test_gae_adds_the_later_corrections_within_an_episode():
    rewards, sampled, expected = np.random.default_rng(0).normal(size=(3, 5))
    options = {"discount": 0.8, "gae_lambda": 0.5, "truncated": [0, 0, 1, 0, 0]}
    variate, c = ao.ControlVariate(sampled, expected), expected - sampled
    plain = ao.gae(rewards, rewards, rewards, **options)
    corrected = ao.gae(rewards, rewards, rewards, control_variate=variate, **options)
    assert corrected - plain == pytest.approx(
        [0.4 * c[1] + 0.16 * c[2], 0.4 * c[2], 0, 0.4 * c[4], 0]
    )


@pytest.mark.parametrize("shift", [None, 0.3])
def test_normalising_scales_the_whole_estimate(on_numpy, shift):
    x = arrays()
    centred = x["advantages"] - x["advantages"].mean()

    def found(advantages, normalise):
        def scalar(t):
            policy = control.Gaussian(x["mean"] + t, x["std"])
            log_probs = policy.log_prob(x["actions"])
            return ao.loaded_dice(
                log_probs,
                advantages,
                discount=0.9,
                control_variate=control.stein(lambda a: a[..., 0] ** 3, x["actions"], policy),
                behaviour_log_probs=shift and log_probs + shift * x["level"],
                normalise=normalise,
            )

        return np.array(on_numpy.derivatives(scalar, 3))

    assert found(x["advantages"], True) == pytest.approx(found(centred, False) / centred.std())


def test_the_future_baseline_changes_the_second_derivative_alone(on_numpy):
    """With d = s·t and m = g·t, row 0 gains −2γ·s[0, 0]·g[1, 1], and row 1 the like."""
    s, g = np.array([[[1.0, 2], [3, 4]], [[5, 6], [7, 8]]])

    def found(change):
        def scalar(t):
            variate = change(ao.ControlVariate(0 * g, g * t))
            return ao.loaded_dice(s * t, s, discount=0.5, control_variate=variate, reduce="sum")

        return np.array(on_numpy.derivatives(scalar, 2))

    gained = found(lambda c: control.with_future_baseline(c, discount=0.5)) - found(lambda c: c)
    assert gained == pytest.approx([0, 0, -(1 * 8 + 3 * 6)])


def test_a_state_only_part_of_psi_drops_out_where_the_mean_is_known():
    x = arrays()
    policy = control.Gaussian(x["mean"], x["std"])

    def variates(level):
        psi = control.Quadratic(x["old"], x["q"], x["cholesky"], level)
        return [
            control.closed_form(psi, x["actions"], policy),
            control.stein(psi, x["actions"], policy, noise=x["draw"][None]),
            ao.all_actions(x["q"] + level[..., None], x["choices"], x["logits"]),
        ]

    np.testing.assert_allclose(variates(100 * x["level"]), variates(0 * x["level"]), atol=1e-12)
