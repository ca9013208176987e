"""Small inputs with answers known in closed form, on which other libraries have gone wrong.

CHAIN has two steps, a_t ~ Bernoulli(p) with p = sigmoid θ, and rewards 0 and a_0·a_1. Its return
is γp². Its four trajectories are enumerated and weighted by their probabilities.
"""

import math

import numpy as np
import pytest

import anyorder as ao
from tests.calculus import bernoulli_log_probs, derivatives, host

ACTIONS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
REWARDS = np.stack([np.zeros(4), ACTIONS.prod(axis=1)], axis=1)
ENDS = np.array([[False, True]] * 4)
ZEROS = np.zeros((4, 2))


def exactly(expected):
    return pytest.approx(expected, rel=1e-12, abs=1e-14)


def through_functions(backend, log_probs, values, discount, gae_lambda, dice_lambda):
    advantages = ao.gae(REWARDS, *values, discount=discount, gae_lambda=gae_lambda, terminated=ENDS)
    return ao.loaded_dice(
        log_probs, advantages, discount=discount, dice_lambda=dice_lambda, reduce="none"
    )


def through_graph(backend, log_probs, values, **rates):
    objective = ao.compile(ao.graphs.mdp(), ao.LoadedDiCE(**rates), backend)
    return objective(a=log_probs, r=REWARDS, v=values, terminated=ENDS, reduce="none")


@pytest.fixture(params=[through_functions, through_graph])
def chain(request, backend):
    def build(at=0.0, critic=lambda theta: (ZEROS, ZEROS), **rates):
        p = 1 / (1 + math.exp(-at))
        weights = backend.asarray(np.where(ACTIONS, p, 1 - p).prod(axis=1))
        rates = {"discount": 1.0, "gae_lambda": 1.0, "dice_lambda": 1.0, **rates}

        def expectation(theta):
            log_probs = bernoulli_log_probs(backend, theta, ACTIONS)
            return backend.xp.sum(
                weights * request.param(backend, log_probs, critic(theta), **rates)
            )

        return expectation

    return build


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({}, (1 / 4, 1 / 8, -1 / 8)),
        ({"dice_lambda": 0.5}, (1 / 4, 1 / 16, -19 / 128)),
        ({"dice_lambda": 0.0}, (1 / 4, 0, -1 / 8)),
        ({"discount": 0.5}, (1 / 8, 1 / 16, -1 / 16)),
    ],
)
def test_chain(backend, chain, rates, expected):
    assert derivatives(backend, chain(**rates), 0.0) == exactly(expected)


def test_chain_away_from_one_half(backend, chain):
    p = 1 / (1 + math.exp(-0.7))
    q = 1 - p  # p′ = pq, applied to p² three times
    expected = [2 * p * p * q * factor for factor in (1, 2 - 3 * p, 4 - 15 * p + 12 * p * p)]
    assert derivatives(backend, chain(at=0.7), 0.7) == exactly(expected)


def test_meta_gradient_keeps_its_second_order_part(backend, chain):
    def updated(theta):
        return theta + backend.gradient(chain())(theta)

    assert derivatives(backend, updated, 0.0, orders=1) == exactly([9 / 8])


def test_critic_is_a_constant(backend, chain):
    def exact_critic(theta):
        p = 1 / (1 + backend.xp.exp(-theta))
        first, second = (backend.asarray(np.tile(row, (4, 1))) for row in np.eye(2))
        second_value = p * backend.asarray(ACTIONS[:, :1] * np.ones((4, 2)))
        return p * p * first + second_value * second, second_value * first

    found = derivatives(backend, chain(critic=exact_critic, gae_lambda=0.0), 0.0)
    assert found == exactly((1 / 4, 1 / 8, -1 / 8))


def test_surrogate_is_right_at_first_order_only(backend):
    def expectation(theta):
        log_probs = bernoulli_log_probs(backend, theta, ACTIONS)
        return ao.surrogate(log_probs, ao.discounted_returns(REWARDS, discount=1), discount=1)

    assert derivatives(backend, expectation, 0.0) == exactly((1 / 4, -1 / 8, 0))


@pytest.mark.parametrize(("flag", "expected"), [("truncated", 1), ("terminated", -1)])
def test_only_termination_drops_the_bootstrap(backend, flag, expected):
    arrays = (backend.asarray(np.array([x])) for x in (1.0, 2.0, 4.0))
    advantages = ao.gae(*arrays, discount=0.5, gae_lambda=0.9, **{flag: [True]})
    assert host(backend, advantages).tolist() == [expected]


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_dependencies_stop_at_an_episode_end(backend, flag):
    def objective(theta):
        log_probs = bernoulli_log_probs(backend, theta, [1, 1])
        return ao.loaded_dice(log_probs, [1, 1], discount=1, reduce="sum", **{flag: [1, 1]})

    assert derivatives(backend, objective, 0.0) == exactly((1, 0, -1 / 2))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_nan_on_a_masked_step_changes_nothing(backend):
    def objective(theta):
        log_probs = bernoulli_log_probs(backend, theta, [1, 1])
        log_probs = log_probs + backend.asarray(np.array([0, -np.inf]))
        return ao.loaded_dice(log_probs, [1, np.nan], discount=1, mask=[1, 0])

    assert derivatives(backend, objective, 0.0) == exactly((1 / 2, 0, -1 / 4))


def test_forbidden_action(backend):
    xp = backend.xp

    def objective(theta):
        logits = theta * backend.asarray(np.eye(3)[0]) + backend.asarray(np.array([0, 0, -np.inf]))
        log_probs = logits - xp.log(xp.sum(xp.exp(logits)))
        return ao.loaded_dice(log_probs[:1], [1], discount=1)

    assert derivatives(backend, objective, 0.0) == exactly((1 / 2, 0, -1 / 4))


def test_no_silent_broadcast(backend):
    log_probs, advantages = backend.asarray(np.zeros(3)), backend.asarray(np.ones((3, 1)))
    with pytest.raises(ao.InputError, match=r"advantages.*\[3, 1\].*log_probs.*\[3\].*Squeeze"):
        ao.loaded_dice(log_probs, advantages, discount=1)


def test_action_dimensions_must_be_summed(backend):
    with pytest.raises(ao.InputError, match=r"\[2, 3\].*\[2, 3, 4\].*log_probs.*sum over it"):
        ao.loaded_dice(backend.asarray(np.zeros((2, 3, 4))), np.ones((2, 3)), discount=1)


@pytest.mark.parametrize("interface", ["function", "graph"])
def test_cost_that_depends_on_the_parameters(backend, interface):
    def objective(theta):
        log_probs = bernoulli_log_probs(backend, theta, [0, 1])
        cost = log_probs - backend.asarray(np.log([3 / 4, 1 / 4]))
        if interface == "function":
            return ao.loaded_dice(log_probs, cost, rewards=cost, discount=1, time_axis=None)
        return ao.compile(ao.graphs.elbo(), ao.DiCE(discount=1), backend)(z=log_probs, r=cost)

    assert derivatives(backend, objective, 0.0, orders=2) == exactly((math.log(3) / 4, 1 / 4))


@pytest.mark.parametrize("advantages", [[3.0], [3.0, 3.0], [0.1] * 7, [0.0, 0.0]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normalising_equal_advantages_gives_zero(backend, advantages, dtype):
    found = ao.normalise(backend.asarray(np.array(advantages, dtype)))
    assert host(backend, found) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("interface", ["function", "graph"])
def test_leave_one_out_excludes_its_own_sample(backend, interface):
    def one_batch(log_probs, rewards):
        if interface == "function":
            advantages = ao.leave_one_out(backend.asarray(rewards), time_axis=None)
            return ao.loaded_dice(log_probs, advantages, discount=1, time_axis=None)
        estimator = ao.LoadedDiCE(discount=1, leave_one_out=True)
        return ao.compile(ao.graphs.elbo(), estimator, backend)(z=log_probs, r=rewards)

    def expectation(theta):
        batches = [one_batch(bernoulli_log_probs(backend, theta, a), a * 1.0) for a in ACTIONS]
        return sum(batches) / 4

    assert derivatives(backend, expectation, 0.0) == exactly((1 / 4, 0, -1 / 8))
