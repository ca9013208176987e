"""Random batches against the step-by-step oracle, and identities that must hold for any."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anyorder as ao
from anyorder.backends import numpy as numpy_backend
from anyorder.conformance.oracle import samples, series, stepwise
from anyorder.protocol import Links
from tests.calculus import derivatives, host

rates = st.sampled_from([0.0, 1.0]) | st.floats(0.01, 0.99)


@st.composite
def batches(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(1, 4)), draw(st.integers(1, 9))
    odds = [draw(st.sampled_from([0, 0.3, 1])) for _ in range(3)]
    terminated, truncated, absent = (random.random(shape) < p for p in odds)
    flags = {"terminated": terminated, "truncated": truncated, "mask": ~absent}
    return random.normal(size=(7, *shape)), flags


@pytest.fixture(scope="module", params=["numpy", "torch"])
def quick_backend(request):
    """The backends that need no compiling for each new shape."""
    return importlib.import_module(f"anyorder.backends.{request.param}")


@settings(max_examples=60)
@given(batches(), rates, rates, rates, st.booleans(), st.booleans())
def test_any_batch_matches_the_oracle(quick_backend, batch, γ, τ, λ, time_major, compiled):
    backend, (arrays, flags) = quick_backend, batch
    slopes, curves, rewards, values, next_values, psi, mean = arrays

    def lay_out(x):
        x = x if x.dtype == bool else np.where(flags["mask"], x, np.nan)
        return backend.asarray(x.T if time_major else x)

    layout = {name: lay_out(x) for name, x in flags.items()} | {"time_axis": 1 - time_major}
    critic = lay_out(values), lay_out(next_values)

    def objective(theta):
        def moving(start, slope):
            return lay_out(start) + theta * backend.asarray(slope.T if time_major else slope)

        log_probs = moving(psi, slopes) + theta * theta
        paid, variate = moving(rewards, curves), ao.ControlVariate(lay_out(psi), moving(mean, psi))
        if compiled:
            estimator = ao.LoadedDiCE(discount=γ, gae_lambda=τ, dice_lambda=λ)
            graph = ao.compile(ao.graphs.controlled_mdp(), estimator, backend)
            return graph(a=log_probs, r=paid, v=critic, c=variate, reduce="sum", **layout)
        shared = {"discount": γ, "control_variate": variate, **layout}
        advantages = ao.gae(paid, *critic, gae_lambda=τ, **shared)
        return ao.loaded_dice(
            log_probs, advantages, dice_lambda=λ, rewards=paid, reduce="sum", **shared
        )

    log_probs = series.line(psi, slopes, 3)
    log_probs[2] = 1
    moving = series.line(rewards, curves, 3), series.constant(psi, 3), series.line(mean, psi, 3)
    steps = stepwise.Steps(log_probs, *moving, values, next_values, **flags)
    expected = stepwise.summed_objective(steps, *(series.constant(x, 3) for x in (γ, τ, λ)))
    value = float(host(backend, objective(backend.asarray(np.array(0.0)))))
    assert [value, *derivatives(backend, objective, 0.0)] == pytest.approx(
        expected, rel=1e-9, abs=1e-9
    )


@settings(max_examples=60)
@given(batches())
def test_leave_one_out_is_the_mean_of_other_rows_at_the_same_position(batch):
    (returns, *_), flags = batch
    ended, found = flags["terminated"] | flags["truncated"], {}
    for row, real in enumerate(flags["mask"]):
        position = 0
        for t in np.flatnonzero(real):
            found[row, t], position = position, 0 if ended[row, t] else position + 1
    expected = np.zeros_like(returns)
    for (row, t), position in found.items():
        others = [returns[at] for at, p in found.items() if at[0] != row and p == position]
        expected[row, t] = returns[row, t] - (np.mean(others) if others else 0)
    assert ao.leave_one_out(returns, **flags) == pytest.approx(expected, abs=1e-12)


@settings(max_examples=60)
@given(batches(), st.sets(st.sampled_from(["terminated", "truncated", "mask"])), st.booleans())
def test_the_mean_is_over_episodes(batch, given_flags, time_major):
    (log_probs, rewards, *_), flags = batch
    flags = {name: flags[name] for name in given_flags}
    real = flags.get("mask", np.ones(rewards.shape, bool))
    ended = flags.get("terminated", ~real) | flags.get("truncated", ~real)
    episodes = sum(
        1 + ends[kept][:-1].sum() for ends, kept in zip(ended, real, strict=True) if kept.any()
    )
    arrays = {"log_probs": log_probs, "rewards": rewards, **flags}
    arrays = {name: x.T if time_major else x for name, x in arrays.items()}
    found = ao.dice(**arrays, discount=1, time_axis=1 - time_major)
    assert found == pytest.approx(rewards[real].sum() / max(episodes, 1))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0), (0, 2, 1)])
def test_leave_one_out_within_each_task(backend, order):
    returns = np.random.default_rng(0).normal(size=(2, 4, 3))  # tasks, samples, time
    expected = returns - (returns.sum(axis=1, keepdims=True) - returns) / 3
    found = ao.leave_one_out(
        backend.asarray(returns.transpose(order)),
        time_axis=order.index(2),
        sample_axis=order.index(1),
    )
    assert host(backend, found) == pytest.approx(expected.transpose(order))


@settings(max_examples=40)
@given(batches(), st.sampled_from([None, 0, 1, (0, 1)]))
def test_normalise_matches_masked_statistics(batch, axis):
    (advantages, *_), flags = batch
    masked = np.ma.array(advantages, mask=~flags["mask"])
    expected = (masked - masked.mean(axis, keepdims=True)) / masked.std(axis, keepdims=True)
    found = ao.normalise(masked.filled(np.nan), mask=flags["mask"], axis=axis)
    assert found == pytest.approx(expected.filled(0), abs=1e-9)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((2, 33000), -1), ((1100, 9), -2), ((3, 70, 2), -2)])
def test_long_and_wide_recurrences(backend, shape, axis, reverse):
    random = np.random.default_rng(0)
    x, ended, mask = (
        random.normal(size=shape),
        random.random(shape) < 0.01,
        random.random(shape) < 0.9,
    )
    weights = np.where(mask, np.where(ended, 0, 0.99), 1)
    [expected] = samples.recurrence(x[None], weights[None], axis, reverse)
    links = Links(0.99, axis, backend.asarray(ended), backend.asarray(mask))
    found = backend.recurrence(backend.asarray(x), links, reverse)
    assert host(backend, found) == pytest.approx(expected, rel=1e-10, abs=1e-12)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_jax_solver_for_accelerators(reverse):
    import jax.numpy as jnp

    from anyorder.backends import _jax_solvers as solvers

    random = np.random.default_rng(0)
    x, kinds = random.normal(size=(11, 3)), random.integers(3, size=(11, 3))
    weights = np.select([kinds == solvers.DECAY, kinds == solvers.PASS], [0.5, 1])
    [expected] = samples.recurrence(x[None], weights[None], -2, reverse)
    found = solvers.in_parallel(*map(jnp.asarray, (x, 0.5, kinds)), axis=-2, reverse=reverse)
    assert np.asarray(found) == pytest.approx(expected, abs=1e-5)


def test_autograd_forward_mode():
    from autograd import deriv

    from anyorder.conformance import Harness
    from anyorder.conformance.cases import transforms

    problem = transforms.Problem(Harness(numpy_backend))
    third = deriv(deriv(deriv(lambda x: problem.with_rates(x, transforms.rates_along(x)))))
    assert third(0.0) == pytest.approx(transforms.exact_with_rates()[3], rel=1e-9)
