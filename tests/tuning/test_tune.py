import importlib
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anyorder as ao
from anyorder import tuning
from anyorder.conformance import oracle
from tests.calculus import host

MDP = oracle.random_mdp(3, states=2, actions=2, discount=0.9)
LOGITS, DIRECTION = np.random.default_rng(0).normal(size=(2, 2, 2))
CRITIC, HORIZON = np.array([4.0, -7.0]), 3


def objective_on(backend):
    def objective(logits, episodes, gae_lambda, dice_lambda):
        rewards, values, next_values, states, actions = episodes
        policy = ao.control.Categorical(backend.xp.matmul(states, logits))
        advantages = ao.gae(rewards, values, next_values, discount=0.9, gae_lambda=gae_lambda)
        log_probs = policy.log_prob(actions)
        return ao.loaded_dice(
            log_probs, advantages, discount=0.9, dice_lambda=dice_lambda, reduce="sum"
        )

    return objective


def batch_of(backend, episodes):
    """The objective is linear in these, so each episode's weight goes into them."""
    weighted = (episodes.weights[:, None] * x for x in (episodes.rewards, *episodes.values(CRITIC)))
    return tuple(map(backend.asarray, (*weighted, np.eye(2)[episodes.states], episodes.actions)))


@pytest.mark.parametrize("jit", [False, True])
def test_derivatives_are_exact_to_order_3(backend, jit):
    compiler = {"jax": "jit", "tensorflow": "function"}.get(backend.name)
    jit = jit and (
        getattr(importlib.import_module(backend.name), compiler) if compiler else lambda f: f
    )
    tower = tuning.derivatives(
        objective_on(backend),
        backend.asarray(LOGITS),
        orders=3,
        direction=DIRECTION,
        jit=jit or None,
    )
    batch = batch_of(backend, oracle.enumerate_episodes(MDP, LOGITS, HORIZON))
    found = [host(backend, each) for each in tower(batch, 1.0, 1.0)]
    exact = oracle.gradient_derivatives(MDP, LOGITS, DIRECTION, 2, HORIZON, CRITIC)
    assert_allclose(found, exact.reshape(3, -1), rtol=1e-9, atol=1e-12)
    biased = [host(backend, each) @ DIRECTION.ravel() for each in tower(batch, 0.5, 0.25)]
    known = MDP, LOGITS, DIRECTION, 3, HORIZON, CRITIC
    assert_allclose(
        biased, oracle.expected_loaded_dice(*known, gae_lambda=0.5, dice_lambda=0.25)[1:]
    )


class Layer(NamedTuple):
    weight: object
    bias: object = None


def test_nested_parameters_keep_their_arrangement(backend):
    def objective(parameters):
        [layer], scale = parameters["layers"], parameters["a"]
        return backend.xp.sum(layer.weight * layer.weight * layer.weight) * scale

    weight, scale = backend.asarray(np.array([[1.0, 2.0]])), backend.asarray(np.array(5.0))
    direction = {"a": 1.0, "layers": [Layer(np.array([[0.0, 1.0]]))]}
    tower = tuning.derivatives(
        objective, {"layers": [Layer(weight)], "a": scale}, direction=direction
    )
    # For s·(x³ + y³) in (s, x, y), along s and y.
    assert_allclose([host(backend, each) for each in tower()], [[9, 15, 60], [12, 3, 72]])


def test_the_measured_bias_is_the_oracles():
    from anyorder.backends import numpy as backend

    rng = np.random.default_rng(0)
    batches = (
        batch_of(backend, oracle.sample_episodes(MDP, LOGITS, HORIZON, 4096, rng))
        for _ in range(40)
    )
    options = {"gae_lambdas": [0, 1], "dice_lambdas": 0, "direction": DIRECTION}
    report = tuning.tune(objective_on(backend), LOGITS, batches, **options)

    def product(**rates):
        def second(direction):
            known = MDP, LOGITS, direction.reshape(2, 2), 2, HORIZON, CRITIC
            return oracle.expected_loaded_dice(*known, **rates)[2]

        along = DIRECTION.ravel()
        return np.array([second(along + unit) - second(along - unit) for unit in np.eye(4)]) / 4

    exact = [np.linalg.norm(product(**each._asdict()) - product()) for each in report.settings]
    errors = report.errors(order=2)
    assert (abs(errors.bias - exact) < 3 * errors.bias_error).all()
    assert (errors.bias_error < 0.15 * np.array(exact)).all()


def shrunk(noise, gae_lambda, dice_lambda):
    """Ten ones, with bias² 10·(1 − τ)² and variance 10·τ². For n batches τ = n/(n + 1) is best."""
    return [gae_lambda * (1 + noise)]


def noises(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 10))


@pytest.mark.parametrize("truth", [None, [np.ones(10)]])
def test_the_recommendation_follows_the_batch_size(truth):
    report = tuning.compare(shrunk, noises(400), dice_lambdas=[0, 1], truth=truth, batch_size=30)
    assert report.recommend().setting == (0.5, 1.0)
    assert report.recommend(batch_size=10).setting == (0.25, 1.0)
    assert report.recommend(batch_size=270).setting == (0.9, 1.0)
    assert report.recommend().settled
    assert "use gae_lambda=0.5, dice_lambda=1" in str(report)
    assert "Too little" not in str(report)


def test_error_bars_match_the_spread_over_pilots():
    options = {"gae_lambdas": [0.25], "dice_lambdas": [1]}
    errors = np.array(
        [tuning.compare(shrunk, noises(8, k), **options).errors() for k in range(400)]
    )
    figures, bars = errors[:, ::2, 0], errors[:, 1::2, 0]
    assert_allclose(figures.mean(0), [0.75 * 10**0.5, 0.625, 6.25], rtol=0.03)
    assert_allclose(np.sqrt(np.square(bars).mean(0)), figures.std(0), rtol=0.2)


def test_too_little_data_is_said():
    report = tuning.compare(shrunk, 3 * noises(3), batch_size=1)
    assert not report.recommend(batch_size=100).settled
    assert "Too little data" in report.table(batch_size=100)


def test_the_plot_has_a_row_for_each_order_and_marks_the_choice(tmp_path):
    report = tuning.compare(lambda *x: 2 * shrunk(*x), noises(200), dice_lambdas=[1])
    figure = report.plot()
    figure.savefig(tmp_path / "plot.png")
    assert len(figure.axes) == 6
    assert figure.axes[2].lines[-1].get_xdata() == [0.5]


def square(x, batch, *rates):
    return (x * x * batch).sum()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batches": [1.0, 2.0]}, "Too little data: batches has 2"),
        ({"batches": {"rewards": 1}}, "batches must be a list of batches, but is one dict"),
        ({"batches": Layer(1, 2)}, "batches must be a list of batches, but is one Layer"),
        ({"batches": [1.0, 1.0, 1.0]}, "Every batch gives the same"),
        (
            {"batches": [1.0, np.nan, 2.0]},
            r"batches\[1\] at gae_lambda=1, dice_lambda=1 is not fin",
        ),
        ({"gae_lambdas": [0.5, 1.5]}, r"gae_lambdas must be in \[0, 1\]"),
        ({"dice_lambdas": []}, "dice_lambdas must hold one or more numbers"),
        ({"unbiased": [1]}, r"unbiased must be \(gae_lambda, dice_lambda\)"),
        ({"truth": [np.ones(2)]}, r"have \[2, 2\] numbers by order, but truth has \[2\]"),
        ({"truth": np.ones(2)}, "truth must be a list with one entry for each order"),
        ({"direction": np.ones(3)}, "direction has 3 numbers, but parameters has 2"),
        ({"direction": np.zeros(2)}, "not all zero"),
        ({"orders": 0}, "orders must be a whole number from 1"),
        ({"orders": 9}, "orders must be at most 8"),
        ({"batch_size": 0.5}, "batch_size must be a whole number"),
        ({"parameters": iter([])}, r"pass dict\(model.named_parameters\(\)\)"),
        ({"parameters": {}}, "parameters holds no array"),
        ({"objective": lambda x, *_: x}, r"must return a scalar array, but returns shape \[2\]"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"objective": square, "parameters": np.ones(2), "batches": [1.0, 2.0, 4.0]}
    with pytest.raises(ao.InputError, match=message):
        tuning.tune(**arguments | changes)


def test_a_report_refuses_what_was_not_measured():
    report = tuning.compare(shrunk, noises(4))
    with pytest.raises(ao.InputError, match="only 1 were measured"):
        report.recommend(order=2)
    with pytest.raises(ao.InputError, match="needs the size of the measured batches"):
        report.recommend(batch_size=64)
