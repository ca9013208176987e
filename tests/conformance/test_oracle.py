"""The oracle, against closed forms, finite differences and plain enumeration."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import anyorder as ao
from anyorder.conformance import oracle
from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.graphs import enumerate_graph

seeds = st.integers(0, 10**6)
quick = settings(max_examples=15)


def problem(seed):
    rng = np.random.default_rng(seed)
    mdp = oracle.random_mdp(seed, states=3, actions=2, discount=0.8)
    mdp = replace(
        mdp, rewards=rng.normal(size=(3, 2)), terminal=(2,)[: seed % 2], entropy_bonus=seed % 3 / 4
    )
    return mdp, *rng.normal(size=(2, 3, 2)), rng.normal(size=3)


def chain(discount=1.0):
    """Two coin flips, which pay 1 if both are heads."""
    transitions = np.eye(3)[[[1, 2], [1, 1], [1, 1]]]
    return oracle.MDP([1, 0, 0], transitions, [[0, 0], [0, 0], [0, 1]], discount)


HEADS = np.array([[0.0, 1.0]] * 3)


def test_series_of_known_functions():
    t = series.line(0.0, 1.0, 5)
    assert_allclose(series.derivatives(series.exp(2 * t)), [1, 2, 4, 8, 16, 32])
    assert_allclose(series.derivatives(series.log(series.line(1.0, 1.0, 5))), [0, 1, -1, 2, -6, 24])
    assert_allclose(series.multiply(t, t), [0, 0, 1, 0, 0, 0])


def test_derivatives_of_sigmoid_squared():
    found = oracle.return_derivatives(chain(), 0 * HEADS, HEADS, 3, horizon=2)
    assert_allclose(found, [1 / 4, 1 / 4, 1 / 8, -1 / 8])


@pytest.mark.parametrize(
    ("dice_lambda", "expected"), [(0.5, [1 / 4, 1 / 16, -19 / 128]), (0, [1 / 4, 0, -1 / 8])]
)
def test_discounted_past_on_two_flips(dice_lambda, expected):
    found = oracle.expected_loaded_dice(
        chain(), 0 * HEADS, HEADS, 3, 2, np.zeros(3), dice_lambda=dice_lambda
    )
    assert_allclose(found[1:], expected, atol=1e-15)


def test_surrogate_on_two_flips():
    found = oracle.expected_surrogate(chain(), 0 * HEADS, HEADS, 3, 2, np.zeros(3))
    assert_allclose(found[1:], [1 / 4, -1 / 8, 0], atol=1e-15)


@quick
@given(seeds)
def test_enumerated_episodes_average_to_the_value(seed):
    mdp, logits, _, final = problem(seed)
    episodes = oracle.enumerate_episodes(mdp, logits, 3)
    cut = episodes.mask[:, -1] & ~episodes.terminated[:, -1]
    returns = (
        episodes.rewards @ 0.8 ** np.arange(3) + 0.8**3 * cut * episodes.values(final)[1][:, -1]
    )
    assert episodes.weights.sum() == pytest.approx(1)
    exact = mdp.initial @ oracle.values(mdp, logits, 3, final)[0]
    assert episodes.weights @ returns == pytest.approx(exact, abs=1e-12)


@quick
@given(seeds, st.sampled_from([None, 3]))
@pytest.mark.parametrize(
    "derivatives",
    [
        oracle.return_derivatives,
        oracle.value_derivatives,
        oracle.action_value_derivatives,
        oracle.gradient_derivatives,
    ],
)
def test_each_order_is_the_slope_of_the_one_before(derivatives, seed, horizon):
    mdp, logits, direction, _ = problem(seed)
    here, ahead, behind = (
        derivatives(mdp, logits + t * direction, direction, 5, horizon) for t in (0, 1e-5, -1e-5)
    )
    assert_allclose((ahead - behind)[:-1] / 2e-5, here[1:], rtol=1e-5, atol=1e-6)


@quick
@given(seeds, st.sampled_from([None, 3]))
def test_gradient_and_hessian_agree_with_directions(seed, horizon):
    mdp, logits, direction, _ = problem(seed)

    def along(direction):
        return oracle.return_derivatives(mdp, logits, direction, 2, horizon)

    slope = np.sum(oracle.gradient(mdp, logits, horizon) * direction)
    assert slope == pytest.approx(along(direction)[1], abs=1e-12)
    mixed = oracle.hessian_from(lambda d: along(d)[2], logits.shape)
    assert_allclose(oracle.hessian(mdp, logits, horizon), mixed, atol=1e-12)


@quick
@given(seeds)
def test_a_long_horizon_approaches_the_infinite_one(seed):
    mdp, logits, direction, _ = problem(seed)
    long = oracle.return_derivatives(mdp, logits, direction, 3, horizon=250)
    assert_allclose(long, oracle.return_derivatives(mdp, logits, direction, 3), atol=1e-12)
    mean_q = (oracle.policy(mdp, logits) * oracle.action_values(mdp, logits)).sum(axis=1)
    assert_allclose(mean_q, oracle.values(mdp, logits), atol=1e-12)


@quick
@given(seeds, st.floats(0, 1))
def test_unbiased_settings_expect_the_true_derivatives(seed, gae_lambda):
    mdp, logits, direction, final = problem(seed)
    critic = oracle.values(mdp, logits, 3, final)
    found = oracle.expected_loaded_dice(mdp, logits, direction, 4, 3, critic, gae_lambda=gae_lambda)
    exact = oracle.return_derivatives(mdp, logits, direction, 4, 3, final)
    assert_allclose(found[1:], exact[1:], atol=1e-11)


@quick
@given(seeds)
def test_off_policy_expects_the_true_derivatives_with_any_critic(seed):
    mdp, logits, direction, critic = problem(seed)
    found = oracle.expected_loaded_dice(
        mdp, logits, direction, 4, 3, critic, behaviour_logits=logits[::-1]
    )
    exact = oracle.return_derivatives(mdp, logits, direction, 4, 3, critic)
    assert_allclose(found[1:], exact[1:], atol=1e-11)


def test_samples_follow_the_enumerated_distribution():
    mdp, logits, *_ = problem(1)
    every = oracle.enumerate_episodes(mdp, logits, 2)
    drawn = oracle.sample_episodes(mdp, logits, 2, 100_000, seed=0)

    def shares(episodes):
        steps = 1 + np.ravel_multi_index(
            (episodes.states, episodes.actions, episodes.next_states), (3, 2, 3)
        )
        return np.bincount((steps * episodes.mask) @ [1, 19], episodes.weights, 19 * 19)

    exact = shares(every)
    assert (np.abs(shares(drawn) - exact) <= 4.5 * np.sqrt(exact / 100_000)).all()
    again = oracle.sample_episodes(mdp, logits, 2, 100_000, seed=0)
    assert np.array_equal(drawn.actions, again.actions)


def test_random_mdps_are_as_described():
    mdp = oracle.random_mdp(0, states=300, actions=2)
    assert (mdp.rewards[:, 0] == mdp.rewards[:, 1]).all()
    assert mdp.rewards.mean() == pytest.approx(5, abs=2)
    assert mdp.rewards.std() == pytest.approx(10, abs=2)
    assert (mdp.transitions > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_graph_episodes_are_a_distribution_with_critics_that_are_means():
    graph = ao.graphs.pomdp().with_nodes(end=ao.End("s", "a"))
    episodes = enumerate_graph(graph, 2, 0.9, seed=0, exact_critics=True)
    assert episodes.weights.sum() == pytest.approx(1)
    first_value = episodes.weights @ episodes.arrays["v"][0][0, :, 0]
    assert episodes.return_derivatives(None, ["v"])[0] == pytest.approx(first_value)
    assert abs(episodes.return_derivatives(None)[0] - first_value) > 1e-3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: replace(chain(), initial=[0.5, 0, 0]), "initial must hold probabilities"),
        (lambda: replace(chain(), transitions=np.eye(3)), r"transitions must have shape \[3, 2, 3"),
        (lambda: replace(chain(), rewards=np.zeros(3)), "rewards must be"),
        (lambda: replace(chain(), terminal=(3,)), "terminal must list"),
        (lambda: chain(1.5), "discount must be in"),
        (lambda: oracle.values(chain(), HEADS), "pass a horizon"),
        (lambda: oracle.values(chain(0.5), HEADS.T), "logits must have shape"),
        (lambda: oracle.values(chain(0.5), HEADS * np.nan), "logits must be finite"),
        (lambda: oracle.values(chain(0.5), HEADS, None, np.ones(3)), "needs a horizon"),
        (lambda: oracle.sample_episodes(chain(), HEADS, 0, 5, 0), "horizon must be a whole"),
        (lambda: oracle.enumerate_episodes(oracle.random_mdp(0), np.ones((5, 4)), 50), "more than"),
        (lambda: oracle.expected_advantages(chain(), HEADS, 2, np.ones(3), 2), "gae_lambda must"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ao.InputError, match=cause):
        call()


def test_the_oracle_imports_no_estimator_and_no_autodiff():
    standard = {"collections", "dataclasses", "functools", "itertools", "math", "numbers"}
    allowed = standard | {"typing", "zlib", "numpy", "scipy"}
    own = (
        "anyorder.conformance.oracle",
        "anyorder.errors",
        "anyorder.ir.graph",
        "anyorder.ir.nodes",
    )
    for path in Path(oracle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    assert name.split(".")[0] in allowed or name.startswith(own), (path.name, name)
