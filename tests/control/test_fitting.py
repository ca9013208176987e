"""The losses and the least-squares fit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from anyorder import control
from anyorder.backends import numpy as numpy_backend
from tests.control.scene import arrays, log_normal

seeds = st.integers(0, 2**32 - 1)


def quadratic_data(seed, steps=(12, 10), features=3, size=2):
    """Features, actions, means, and targets that the model can represent exactly."""
    rng = np.random.default_rng(seed)
    states, (mean, offset) = rng.normal(size=(*steps, features)), rng.normal(size=(2, *steps, size))
    slope = states @ rng.normal(size=(features, size)) + rng.normal(size=size)
    bend = offset @ rng.normal(size=(size, size))
    return states, mean + offset, mean, np.vecdot(slope + bend, offset) + states[..., 0] - 2


def test_fit_q_is_the_mean_squared_error():
    x = arrays()
    policy = control.Squashed(control.Gaussian(x["mean"], x["std"]))
    found = control.fit_q_loss(lambda a: a[..., 0], x["actions"], policy, x["advantages"])
    assert found == pytest.approx(np.mean((np.tanh(x["actions"][..., 0]) - x["advantages"]) ** 2))


def test_min_var_for_a_users_policy():
    """For a = exp(μ + σξ) and ψ = Σa, ∂a/∂μ is a and ∂a/∂σ is a·ξ."""
    x = arrays()
    actions, noise = np.exp(x["actions"]), (x["actions"] - x["mean"]) / x["std"]
    residual = (x["advantages"] - actions.sum(axis=-1))[..., None]
    by_mean = noise / x["std"] * residual + actions
    by_std = (noise**2 - 1) / x["std"] * residual + actions * noise
    policy = log_normal(numpy_backend.xp, x["mean"], x["std"])
    found = control.min_var_loss(lambda a: a.sum(axis=-1), actions, policy, x["advantages"])
    assert found == pytest.approx((by_mean**2 + by_std**2).sum(axis=-1).mean())


def test_the_losses_for_two_actions():
    """The two logits' gradients are ±((a − p)·(A − (a − p)·gap) + p·(1 − p)·gap)."""
    x = arrays()
    p, gap = special.expit(np.diff(x["logits"])[..., 0]), np.diff(x["q"])[..., 0]
    score = x["choices"] - p
    gradient = score * (x["advantages"] - score * gap) + p * (1 - p) * gap
    arguments = x["q"], x["choices"], control.Categorical(x["logits"]), x["advantages"]
    assert control.min_var_loss(*arguments) == pytest.approx(2 * np.mean(gradient**2))
    taken = x["q"][..., 0] + x["choices"] * gap
    assert control.fit_q_loss(*arguments) == pytest.approx(np.mean((taken - x["advantages"]) ** 2))


def test_min_var_trains_a_critic_through_its_linearisation(harness):
    """q = w·a under N(0, 1), at a = 1 with A = 3: the loss is 3² + (w/2)²."""
    one = harness.array([[1.0]])

    def loss(w):
        psi = control.linearise(lambda a: w * a[..., 0], 0 * one)
        return control.min_var_loss(psi, one, control.Gaussian(0 * one, 1.0), [3.0])

    assert harness.derivatives(loss, 1, at=2.0, staged=True) == pytest.approx([10, 1])


@settings(max_examples=15)
@given(seed=seeds, features=st.integers(1, 4), size=st.integers(1, 3), folds=st.integers(2, 14))
def test_least_squares_recovers_a_quadratic(seed, features, size, folds):
    states, actions, mean, targets = data = quadratic_data(seed, features=features, size=size)
    psi = control.fit_quadratic(*data, folds=folds, ridge=0)
    assert psi(actions) == pytest.approx(targets, abs=1e-8)
    model = control.QuadraticModel.fit(*(x[:8] for x in data), ridge=0)
    assert model.at(states[8:], mean[8:])(actions[8:]) == pytest.approx(targets[8:], abs=1e-8)


def test_each_fold_is_the_fit_to_all_the_other_rows():
    states, actions, mean, targets = quadratic_data(0)
    data = states + np.arange(12)[:, None, None], actions, mean, np.sin(targets)
    others = np.arange(12) % 4 != 1
    model = control.QuadraticModel.fit(*(x[others] for x in data))
    expected = model.at(data[0], mean)(actions)[~others]
    assert control.fit_quadratic(*data)(actions)[~others] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("steps", "time_axis", "row"),
    [
        ((6, 9), -1, np.s_[2]),
        ((9, 6), 0, np.s_[:, 2]),
        ((2, 5, 9), -1, np.s_[1, 3]),
        ((40,), None, np.s_[7]),
    ],
)
def test_no_row_trains_the_psi_that_corrects_it(steps, time_axis, row):
    """Whatever a row holds, ψ for that row is the same function of features and action."""
    before, after = quadratic_data(0, steps), quadratic_data(0, steps)
    after[1][row] += 5
    after[3][row] *= -100
    old, new = (control.fit_quadratic(*x, time_axis=time_axis)(before[1]) for x in (before, after))
    assert (old[row] == new[row]).all() and (old != new).any()


def test_a_rows_later_states_do_not_train_it_either():
    before, after = quadratic_data(0), quadratic_data(0)
    after[0][2, 1:] += 50
    old, new = (control.fit_quadratic(*x)(before[1]) for x in (before, after))
    assert old[2, 0] == new[2, 0]


def test_the_fit_ignores_units_offsets_and_repeats_in_float32():
    states, actions, mean, targets = quadratic_data(0, (40, 50))
    awkward = np.concatenate([1e3 + states, 1e-4 * states, 0 * states, 0 * states + 7], axis=-1)
    data = [x.astype(np.float32) for x in (awkward, actions, mean, targets)]
    found = control.fit_quadratic(*data, ridge=0)(data[1])
    assert found.dtype == np.float32 and found == pytest.approx(targets, abs=0.01)


def test_too_little_data_gives_a_small_psi_and_none_gives_zero():
    data = quadratic_data(0, (2, 2), features=20)
    assert np.abs(control.fit_quadratic(*data)(data[1])).max() < np.abs(data[3]).max()
    nothing = np.zeros((2, 2), bool)
    assert not control.fit_quadratic(*data, mask=nothing)(data[1]).any()
