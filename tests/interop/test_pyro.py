import itertools
import math
from types import SimpleNamespace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import TraceGraph_ELBO, autoguide
from pyro.poutine.util import site_is_subsample
from scipy.special import polygamma

import anyorder as ao
from anyorder.backends import torch as backend
from anyorder.interop.pyro import ELBO
from tests.calculus import derivatives
from tests.interop import programs
from tests.interop.programs import PROGRAMS, THETA, UNRULY, Program, flip, observe, parents

P = SimpleNamespace(
    sample=pyro.sample,
    plate=pyro.plate,
    dist=dist,
    scale=poutine.scale,
    mask=poutine.mask,
    array=lambda x: x.double() if torch.is_tensor(x) else torch.tensor(x, dtype=torch.float64),
)


class Forced(poutine.messenger.Messenger):
    """Makes a guide's coins land on `bits`, and adds up the log-chance that they would have."""

    def __init__(self, bits):
        super().__init__()
        self.bits, self.log_chance = list(bits), 0.0

    def _pyro_sample(self, message):
        base = programs.innermost(message["fn"])
        if message["done"] or message["is_observed"]:
            return
        if site_is_subsample(message):
            if base.subsample_size not in (None, base.size):
                message["value"] = torch.tensor(programs.SUBSAMPLE)
        elif isinstance(base, dist.Normal):
            message["value"] = base.loc + base.scale * programs.NOISE
        else:
            shape = message["fn"].shape()
            value = P.array([self.bits.pop() for _ in range(shape.numel())]).reshape(shape)
            message["value"] = value + 0 * base.logits.detach()  # as a real draw reads its logits
            self.log_chance += base.log_prob(value).sum()

    def chance(self):
        return torch.exp(self.log_chance) / 2 ** len(self.bits)


def up_to_third(total, theta):
    found = []
    for _ in range(3):
        (total,) = torch.autograd.grad(total, theta, create_graph=True)
        found.append(total.item())
    return found


def enumerated(program):
    """The ELBO and three derivatives, from Pyro's own log-probs of every outcome."""
    theta, total = P.array(THETA).requires_grad_(), 0.0
    for bits in itertools.product([0, 1], repeat=program.bits):
        forced = Forced(bits)
        guide = poutine.trace(forced(program.guide)).get_trace(P, theta)
        model = poutine.trace(poutine.replay(program.model, guide)).get_trace(P, theta)
        total += forced.chance() * (model.log_prob_sum() - guide.log_prob_sum())
    return [total.item(), *up_to_third(total, theta)]


def expectation(program, estimator=ELBO, **options):
    """The mean of an estimate and of three of its derivatives, over every outcome."""
    theta, total = P.array(THETA).requires_grad_(), 0.0
    for bits in itertools.product([0, 1], repeat=program.bits * options.get("particles", 1)):
        with Forced(bits) as forced:
            estimate = estimator(program.model, program.guide, **options)(P, theta)
        total += forced.chance().detach() * estimate
    return [total.item(), *up_to_third(total, theta)]


def theirs(model, guide):
    return lambda *args: -TraceGraph_ELBO()._loss_and_surrogate_loss(model, guide, args, {})[1]


def assert_exact(program, **options):
    np.testing.assert_allclose(expectation(program, **options), enumerated(program), rtol=1e-9)


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_order_matches_enumeration(name):
    assert_exact(PROGRAMS[name])


@pytest.mark.parametrize("name", ["chain", "nested", "mixed", "subsampled"])
def test_each_draws_gradient_is_that_of_tracegraph_elbo(name):
    model, guide, bits = PROGRAMS[name]
    for outcome in ([1, 0, 1, 1, 0][:bits], [0, 1, 1, 0, 0][:bits]):
        theta = P.array(THETA).requires_grad_()
        ours = ELBO(model, Forced(outcome)(guide))(P, theta)
        expected = theirs(model, Forced(outcome)(guide))(P, theta)
        torch.testing.assert_close(*(torch.autograd.grad(x, theta) for x in (ours, expected)))


def test_tracegraph_elbo_is_wrong_from_second_order():
    found, exact = expectation(PROGRAMS["chain"], theirs), enumerated(PROGRAMS["chain"])
    assert found[1] == pytest.approx(exact[1])
    assert found[2] != pytest.approx(exact[2], rel=0.1)


@pytest.mark.parametrize(("name", "dim"), [("mixed", None), ("mixed", -2), ("branching", None)])
def test_particles_with_their_baselines_are_exact(name, dim):
    assert_exact(PROGRAMS[name], particles=2, particle_dim=dim)


@pytest.mark.parametrize("dim", [None, -1])
def test_the_baseline_removes_a_constant_cost(dim):
    def gradient(constant):
        def model(theta):
            pyro.factor("cost", constant + flip(P, "z", 0.0))

        pyro.set_rng_seed(0)
        elbo = ELBO(model, lambda theta: flip(P, "z", theta), particles=5, particle_dim=dim)
        return derivatives(backend, elbo, THETA)

    np.testing.assert_allclose(gradient(1000.0), gradient(0.0), atol=1e-9)


def test_a_plate_that_breaks_its_promise_needs_distrust():
    assert_exact(UNRULY, trust_plates=False)
    assert expectation(UNRULY)[1] != pytest.approx(enumerated(UNRULY)[1], rel=0.01)


def written(z):
    out = torch.zeros(2, dtype=z.dtype)
    view = out[1:]
    out[1] = z
    return view.sum()


def added(z):
    out = torch.zeros((), dtype=z.dtype)
    torch._foreach_add_([out], [z])
    return out


TABLE = torch.tensor([0.0, 1.0])
HIDDEN_READS = {
    "if": lambda z: 1.0 if z else 0.0,
    "item": lambda z: z.item(),
    "math": lambda z: math.sqrt(z),
    "numpy": lambda z: float(z.numpy()),
    "asarray": lambda z: float(np.asarray(z)),
    "tolist": lambda z: z.tolist(),
    "text": lambda z: float("1" in str(z)),
    "equal": lambda z: float(torch.equal(z, torch.ones_like(z))),
    "list index": lambda z: [0.0, 1.0][z.long()],
    "tensor": lambda z: torch.tensor([z, z])[0],
    "legacy tensor": lambda z: torch.Tensor([z])[0],
    "data": lambda z: z.data,
    "full": lambda z: torch.full((), z),
    "row": lambda z: TABLE[z.long()],
    "rows": lambda z: TABLE[[z.long(), z.long()], ...].mean(),
    "slice length": lambda z: len(TABLE[: z.long()]),
    "mask length": lambda z: len(TABLE[z > TABLE]),
    "nonzero length": lambda z: len(z.reshape(1).nonzero()),
    "arange length": lambda z: len(torch.arange(z.long())),
    "one hot": lambda z: torch.nn.functional.one_hot(z.long(), 2)[1],
    "one hot length": lambda z: len(torch.nn.functional.one_hot(z.long())),
    "sparse": lambda z: z.reshape(1).to_sparse().to_dense()[0],
    "written": written,
    "added": added,
}


@pytest.mark.parametrize("how", HIDDEN_READS)
def test_no_way_of_reading_a_draw_loses_the_dependency(how):
    def model(p, theta):
        observe(p, "x", HIDDEN_READS[how](flip(p, "z", 0.0)), 2.0)

    assert_exact(Program(model, lambda p, theta: flip(p, "z", theta), 1))


@settings(max_examples=4)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 7), st.integers(0, 7)), min_size=3))
def test_random_programs(choices):
    """Three sites, each in a plate or not, reading any earlier ones in the model and the guide."""
    choices = [(plated and i != 1, *reads) for i, (plated, *reads) in enumerate(choices[:3])]

    def run(p, theta, in_guide):
        drawn, plate = [], p.plate("data", 2)
        for i, (plated, *reads) in enumerate(choices):
            read = [
                z if plated else z.sum() for j, z in enumerate(drawn) if reads[in_guide] >> j & 1
            ]
            with plate if plated else poutine.scale(scale=1.0):
                drawn.append(flip(p, f"z{i}", (theta if in_guide else 0.5) * (1 + i - sum(read))))

    bits = sum(1 + plated for plated, *_ in choices)
    assert_exact(Program(lambda p, t: run(p, t, False), lambda p, t: run(p, t, True), bits))


def test_the_graph_has_only_real_dependencies():
    def model():
        a, b = flip(P, "a", 0.0), flip(P, "b", 0.0)
        observe(P, "x", pyro.deterministic("d", TABLE.clone()[a.long()]), 1.0)
        observe(P, "y", b, 1.0)
        observe(P, "w", b.item() + pyro.sample("c", dist.Normal(0.0, 1.0)), 1.0)

    def guide():
        flip(P, "a", 0.0)
        pyro.sample("c", dist.Normal(flip(P, "b", 0.0), 1.0))

    graph = ELBO(model, guide).graph()
    found = parents(graph)
    assert found["log p(x)"] == {"sample(a)"}
    assert found["log p(y)"] == found["sample(c)"] == {"sample(b)"}
    assert found["log p(w)"] == {"sample(b)", "sample(c)"}
    assert found["sample(b)"] == set()
    assert list(graph.of_kind(ao.Chance)) == ["sample(c)"]


def test_checks_of_arguments_are_not_dependencies():
    def guide():
        k = pyro.sample("k", dist.Categorical(torch.ones(2)))
        return k, pyro.sample("s", dist.LogNormal(0.0, 1.0))

    def model():
        k, s = guide()
        normal = dist.MultivariateNormal(torch.nn.functional.one_hot(k, 2) * s, s * torch.eye(2))
        pyro.sample("x", normal, obs=torch.zeros(2))
        observe(P, "y", 0.0, 1.0)

    found = parents(ELBO(model, guide).graph())
    assert found["log p(x)"] == {"sample(k)", "sample(s)"}
    assert found["log p(y)"] == set()


def test_a_gamma_draw_has_a_second_derivative():
    # The ELBO of Gamma(θ, 1) against Gamma(2, 1) has the derivative (2 − θ)·ψ′(θ).
    def program(shape):
        return lambda theta: pyro.sample("z", dist.Gamma(shape(theta), 1.0))

    count = 200_000
    pyro.set_rng_seed(0)
    model, guide = program(lambda _: P.array(2.0)), program(lambda theta: theta)
    elbo = ELBO(model, guide, particles=count, particle_dim=-1)
    exact = [-polygamma(1, 3), -polygamma(1, 3) - polygamma(2, 3)]
    np.testing.assert_allclose(derivatives(backend, elbo, 3.0, orders=2), exact, atol=0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Beta(2.0, 3.0),
        lambda: dist.Dirichlet(torch.ones(2)),
        lambda: dist.StudentT(3.0),
        lambda: dist.InverseGamma(3.0, 1.0),
        lambda: dist.OMTMultivariateNormal(torch.zeros(2), torch.eye(2)),
        lambda: dist.Normal(0.0, 1.0).has_rsample_(False),
    ],
)
def test_samplers_without_higher_derivatives_use_the_score_function(make):
    def program():
        pyro.sample("z", make())

    assert isinstance(ELBO(program, program).graph()["sample(z)"], ao.Score)


def test_torch_func_gives_the_same_derivatives():
    model, guide, _ = PROGRAMS["mixed"]

    def elbo(theta):
        return ELBO(model, Forced([1, 0])(guide))(P, theta)

    expected = derivatives(backend, elbo, THETA, orders=2)[1]
    assert torch.func.hessian(elbo)(P.array(THETA)).item() == pytest.approx(expected)


def test_an_autoguide_matches_trace_elbo():
    def model():
        scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
        with pyro.plate("mask", 2):
            pyro.sample("discount", dist.Normal(0.0, scale), obs=torch.tensor([1.0, 2.0]))

    guide = autoguide.AutoNormal(model)
    guide()
    gradients = []
    for elbo in (ELBO(model, guide), lambda: -pyro.infer.Trace_ELBO()(model, guide)()):
        pyro.set_rng_seed(0)
        gradients.append(torch.autograd.grad(elbo(), list(guide.parameters())))
    torch.testing.assert_close(*gradients)


def draws(distribution=None, name="z"):
    return lambda: pyro.sample(name, distribution or dist.Bernoulli(0.5))


SHIFTED = dist.TransformedDistribution(dist.Gamma(2.0, 1.0), dist.transforms.AffineTransform(1, 1))
STRAIGHT = dist.RelaxedBernoulliStraightThrough(torch.tensor(1.0), torch.tensor(0.5))
NORMAL = draws(dist.Normal(0.0, 1.0))
TOGETHER = {"particles": 2, "particle_dim": -1}


@pytest.mark.parametrize(
    ("model", "guide", "options", "message"),
    [
        (draws(), lambda: None, {}, "the guide does not"),
        (lambda: None, draws(), {}, "is_auxiliary"),
        (lambda: None, lambda: None, {}, "no sample sites"),
        (draws(), draws(STRAIGHT), {}, "straight-through"),
        (draws(), draws(SHIFTED), {}, "no second derivative"),
        (draws(), lambda: pyro.factor("f", TABLE[0], has_rsample=False), {}, "has_rsample=True"),
        (draws(), autoguide.AutoNormalMessenger(draws()), {}, "GuideMessenger"),
        (lambda: observe(P, "x", NORMAL().item(), 0), NORMAL, {}, "has_rsample_"),
        (draws(), draws(), {"particles": 0}, "particles must be"),
        (draws(), draws(), {"particle_dim": 0}, "negative integer"),
        (draws(), draws(dist.Bernoulli(torch.ones(3, 1))), TOGETHER, "first axis"),
        (lambda: (draws()().tolist(), observe(P, "x", 0, 0)), draws(), TOGETHER, "Python code"),
    ],
)
def test_what_cannot_be_represented_is_refused(model, guide, options, message):
    with pytest.raises(ao.InputError, match=message):
        ELBO(model, guide, **options)()
