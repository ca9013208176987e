import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import Trace_ELBO, TraceGraph_ELBO, autoguide
from numpyro.infer.util import log_density
from scipy.special import polygamma

import anyorder as ao
from anyorder.interop.numpyro import ELBO
from tests.interop import programs
from tests.interop.programs import PROGRAMS, THETA, UNRULY, flip, observe, parents

P = SimpleNamespace(
    sample=numpyro.sample,
    plate=numpyro.plate,
    dist=dist,
    scale=handlers.scale,
    mask=handlers.mask,
    array=lambda x: jnp.asarray(x, float),
)
KEY = jax.random.key(0)


@pytest.fixture(scope="module", autouse=True)
def float64():
    jax.config.update("jax_enable_x64", True)


def forced(guide, bits):
    """A guide whose coins land on `bits`. It returns the chance that they would have."""

    def run(*args):
        used, log_chance = 0, 0.0

        def value(site):
            nonlocal used, log_chance
            if site["type"] == "plate":
                return None if site["value"] is not None else jnp.array(programs.SUBSAMPLE)
            base, shape = programs.innermost(site["fn"]), site["fn"].shape()
            if isinstance(base, dist.Normal):
                return jnp.broadcast_to(base.loc + base.scale * programs.NOISE, shape)
            coins = bits[used : used + np.prod(shape, dtype=int)].reshape(shape)
            used, log_chance = used + coins.size, log_chance + base.log_prob(coins).sum()
            return coins

        handlers.substitute(guide, substitute_fn=value)(*args)
        return jnp.exp(log_chance) / 2 ** (len(bits) - used)

    return run


def orders(function, count=3):
    """A function's value and derivatives, in one array."""

    def with_next(lower):
        def higher(x):
            values, slopes = jax.jvp(lower, (x,), (1.0,))
            return jnp.concatenate([values[:1], slopes])

        return higher

    stacked = lambda x: function(x)[None]  # noqa: E731
    for _ in range(count):
        stacked = with_next(stacked)
    return stacked


def compiled(function, *args):
    quickly = {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=quickly)(*args)


def both_totals(program, bits, theta, **options):
    """One outcome's share of the estimate's mean, and of the ELBO by NumPyro's own densities."""
    guide = forced(program.guide, bits)
    chance = guide(P, theta)
    log_q, trace = log_density(guide, (P, theta), {}, {})
    log_p, _ = log_density(handlers.replay(program.model, trace), (P, theta), {}, {})
    estimate = ELBO(program.model, guide, **options)(KEY, {}, P, theta)
    return jnp.stack([jax.lax.stop_gradient(chance) * estimate, chance * (log_p - log_q)])


def outcomes(count):
    return np.array(list(itertools.product([0, 1], repeat=count)))


def assert_exact(program, **options):
    def totals(theta):
        each = jax.vmap(lambda bits: both_totals(program, bits, theta, **options))
        return each(outcomes(program.bits)).sum(axis=0)

    np.testing.assert_allclose(*compiled(orders(totals), THETA).T, rtol=1e-9)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "branching"])
def test_every_order_matches_enumeration(name):
    assert_exact(PROGRAMS[name])


def test_a_plate_that_breaks_its_promise_needs_distrust():
    assert_exact(UNRULY, trust_plates=False)


def test_python_control_flow():
    def totals(theta):
        return sum(both_totals(PROGRAMS["branching"], bits, theta) for bits in outcomes(2))

    np.testing.assert_allclose(*orders(totals, 2)(THETA).T, rtol=1e-9)


@pytest.mark.parametrize("name", ["nested", "mixed"])
def test_each_draws_gradient_is_that_of_tracegraph_elbo(name):
    model, guide, _ = PROGRAMS[name]

    def gradients(key):
        ours = jax.grad(lambda theta: ELBO(model, guide)(key, {}, P, theta))
        theirs = jax.grad(lambda theta: -TraceGraph_ELBO().loss(key, {}, model, guide, P, theta))
        return ours(THETA), theirs(THETA)

    np.testing.assert_allclose(*compiled(jax.vmap(gradients), jax.random.split(KEY, 8)), rtol=1e-9)


def test_a_scan_whose_sites_read_one_another():
    data = jnp.array([0.5, -1.0])

    def program(theta, in_guide):
        def step(last, datum):
            z = flip(P, "z", theta - last if in_guide else 0.2)
            if not in_guide:
                observe(P, "x", z, datum)
            return flip(P, "w", theta * z if in_guide else 0.1), None

        scan(step, jnp.array(0), data)

    def totals(theta, bits):
        draws = {"z": bits[:2], "w": bits[2:]}
        guide = handlers.substitute(lambda theta: program(theta, True), draws)
        model = lambda theta: program(theta, False)  # noqa: E731
        log_q, log_p = (log_density(f, (theta,), {}, draws)[0] for f in (guide, model))
        estimate = ELBO(model, guide)(KEY, {}, theta)
        chance = jnp.exp(log_q)
        return jnp.stack([jax.lax.stop_gradient(chance) * estimate, chance * (log_p - log_q)])

    summed = orders(lambda theta: jax.vmap(totals, (None, 0))(theta, outcomes(4)).sum(axis=0))
    np.testing.assert_allclose(*compiled(summed, THETA).T, rtol=1e-9)


def test_particles_agree_whether_or_not_they_are_vectorised():
    model, guide, _ = PROGRAMS["subsampled"]

    def estimates(theta):
        each = [ELBO(model, guide, particles=2, vectorise=v) for v in (True, False)]
        return jnp.stack([elbo(KEY, {}, P, theta) for elbo in each])

    np.testing.assert_allclose(*compiled(orders(estimates, 2), THETA).T, rtol=1e-9)


def test_a_gamma_draw_in_a_scan_has_a_second_derivative():
    # The ELBO of Gamma(θ, 1) against Gamma(2, 1) has the derivative (2 − θ)·ψ′(θ). The second
    # draw's mean is the first draw in both programs, so it adds nothing.
    def program(shape):
        def step(carry, _):
            z = numpyro.sample("z", dist.Gamma(shape, 1.0))
            return numpyro.sample("w", dist.Normal(z, 1.0)), None

        scan(step, 0.0, None, length=1)

    elbo = ELBO(lambda _: program(2.0), program, particles=100_000)
    found = jax.jit(orders(lambda theta: elbo(KEY, {}, theta), 2))(3.0)
    exact = [-polygamma(1, 3), -polygamma(1, 3) - polygamma(2, 3)]
    np.testing.assert_allclose(found[1:], exact, atol=0.015)


def test_the_graph_has_only_real_dependencies():
    model, guide, _ = PROGRAMS["nested"]
    found = {}
    jax.eval_shape(lambda: found.update(parents(ELBO(model, guide).graph(KEY, {}, P, THETA))))
    assert found["sample(z)"] == set()
    assert found["log p(x)"] == {"sample(g)", "sample(y)"}
    assert found["log p(crossed)"] == {"sample(y)", "sample(z)"}


def test_an_autoguide_matches_trace_elbo():
    def model():
        observe(P, "fn", numpyro.sample("scale", dist.LogNormal(0.0, 1.0)), 1.0)

    guide = autoguide.AutoNormal(model)
    handlers.seed(guide, 0)()
    params = {"scale_auto_loc": 0.3, "scale_auto_scale": 0.5}
    ours = jax.grad(lambda params: ELBO(model, guide)(KEY, params))
    theirs = jax.grad(lambda params: -Trace_ELBO().loss(KEY, params, model, guide))
    found, expected = compiled(lambda params: (ours(params), theirs(params)), params)
    for name in params:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-9)


def test_branching_on_a_continuous_draw_needs_the_score_function():
    def graph(branch_on, reparameterised):
        def guide():
            normal = dist.Normal(0.0, 1.0)
            if not reparameterised:
                normal.reparametrized_params = []
            return {"z": numpyro.sample("z", normal), "a": flip(P, "a", 0.0)}

        def model():
            observe(P, "x", 1.0 if guide()[branch_on] > 0 else 0.0, 1.0)

        return ELBO(model, guide).graph(KEY, {})

    with pytest.raises(ao.InputError, match="reparametrized_params"):
        graph("z", reparameterised=True)
    assert isinstance(graph("z", reparameterised=False)["sample(z)"], ao.Score)
    assert "sample(a)" in parents(graph("a", reparameterised=True))["log p(x)"]


def test_what_cannot_be_represented_is_refused():
    def draws():
        flip(P, "z", 0.0)

    def shifted():
        shift = dist.transforms.AffineTransform(1.0, 1.0)
        numpyro.sample("z", dist.TransformedDistribution(dist.Gamma(2.0), shift))

    for model, guide, message in [
        (draws, lambda: None, "the guide does not"),
        (lambda: None, draws, "is_auxiliary"),
        (draws, shifted, "no second derivative"),
    ]:
        with pytest.raises(ao.InputError, match=message):
            jax.eval_shape(ELBO(model, guide), KEY, {})
    with pytest.raises(ao.InputError, match="particles must be"):
        ELBO(draws, draws, particles=1.5)
