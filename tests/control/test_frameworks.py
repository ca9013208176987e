"""Each framework's compiler, transforms and networks. NumPy's results are the reference."""

from functools import partial

import numpy as np
import pytest

import anyorder as ao
from anyorder import control
from anyorder.backends import numpy as numpy_backend
from tests.calculus import derivatives
from tests.control.scene import SIZE, Scene, arrays, everything

MASK = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]], bool)


@pytest.fixture(scope="module")
def slope():
    def scalar(t):
        return everything(numpy_backend, arrays(), t, 1.0 + t, MASK)

    return pytest.approx(derivatives(numpy_backend, scalar, 0.1, orders=1)[0], rel=1e-9)


def test_torch_func(slope):
    import torch

    from anyorder.backends import torch as backend

    def scalar(t):
        return everything(backend, arrays(), t, 1.0 + t, MASK)

    at = torch.tensor([0.1, 0.1], dtype=torch.float64)
    assert torch.func.vmap(torch.func.grad(scalar))(at)[1].item() == slope
    assert torch.func.jvp(scalar, (at[0],), (10 * at[0],))[1].item() == slope


def test_torch_compile_traces_a_plain_deviation_whole():
    import torch

    def variate(mean):
        return ao.gaussian_stein(lambda a: a.square().sum(-1), torch.ones(3, SIZE), mean, 0.5)

    mean = torch.zeros(SIZE, requires_grad=True)
    torch.compile(variate, fullgraph=True, backend="eager")(mean).expected.sum().backward()
    assert mean.grad.tolist() == [6, 6]


def test_tf_function_with_unknown_sizes():
    import tensorflow as tf

    from anyorder.backends import tensorflow as backend

    def scalar(backend, given, mask, t):
        helpers = Scene.second_form, Scene.cross_fitted, Scene.all_actions
        return everything(backend, given, t, 1.0, mask, helpers)

    given = arrays()
    specs = {name: tf.TensorSpec((None, None, *x.shape[2:]), x.dtype) for name, x in given.items()}

    @tf.function(input_signature=[specs, tf.TensorSpec([None, None], tf.bool)], autograph=False)
    def gradient(given, mask):
        return backend.gradient(partial(scalar, backend, given, mask))(np.float64(0.1))

    [expected] = derivatives(numpy_backend, partial(scalar, numpy_backend, given, MASK), 0.1, 1)
    assert float(gradient(given, MASK)) == pytest.approx(expected, rel=1e-9)


def test_a_bad_value_that_jit_hides_gives_nan():
    import jax

    def log_probs(std, factor, action):
        policies = control.Gaussian(0.0, std), control.FullGaussian(0.0, factor)
        discrete = control.Categorical([0.0, 0.0]).log_prob(action)
        return [*(policy.log_prob([1.0, 1.0]) for policy in policies), discrete]

    assert np.isfinite(jax.jit(log_probs)(1.0, np.eye(2), 1)).all()
    assert np.isnan(jax.jit(log_probs)(-1.0, np.ones((2, 2)), 2)).all()


def test_a_cross_fit_is_still_known_as_one_after_jit():
    import jax

    x = arrays()
    psi = control.fit_quadratic(x["states"], x["actions"], x["mean"], x["level"])

    @jax.jit
    def misuse(psi):
        variate = ao.gaussian_stein(psi, x["actions"], x["mean"], 1.0)
        return control.with_future_baseline(variate, discount=0.9)

    with pytest.raises(ao.InputError, match="would bias"):
        misuse(psi)


def single_precision():
    return {name: x.astype(np.float32) for name, x in arrays().items()}


def objective_and_loss(psi, mean, x):
    policy = control.Gaussian(mean, 0.5)
    variate = control.stein(psi, x["actions"], policy, noise=x["draw"][None])
    log_probs = policy.log_prob(x["actions"])
    objective = ao.loaded_dice(log_probs, x["advantages"], discount=0.9, control_variate=variate)
    return objective, control.min_var_loss(psi, x["actions"], policy, x["advantages"])


def assert_each_trains_its_own(by_objective, by_loss):
    """Each is (the gradient in the policy's mean, that in one of ψ's weight matrices)."""
    sizes = [
        [0 if g is None else np.abs(g).max() for g in pair] for pair in (by_objective, by_loss)
    ]
    np.testing.assert_array_equal(np.array(sizes) > 1e-5, np.eye(2))


def test_a_torch_network():
    import torch

    torch.manual_seed(0)
    x = arrays()  # float64 from NumPy, beside a float32 network
    net = torch.nn.Sequential(torch.nn.Linear(2 * SIZE, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    states, mean = torch.randn(x["states"].shape), torch.zeros(x["mean"].shape, requires_grad=True)
    both = objective_and_loss(lambda a: net(torch.cat([states, a], -1))[..., 0], mean, x)
    gradients = [torch.autograd.grad(y, [mean, net[0].weight], allow_unused=True) for y in both]
    assert_each_trains_its_own(*([g if g is None else g.numpy() for g in gs] for gs in gradients))


def test_a_flax_network():
    import jax
    from flax import linen

    x = single_precision()
    net = linen.Sequential([linen.Dense(8), linen.tanh, linen.Dense(1)])
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(net.init, jax.random.key(0), np.zeros(2 * SIZE, np.float32))
    weights = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), shapes)

    def both(mean, weights):
        def psi(actions):
            return net.apply(weights, jax.numpy.concatenate([x["states"], actions], -1))[..., 0]

        return objective_and_loss(psi, mean, x)

    found = jax.jit(jax.jacrev(both, argnums=(0, 1)))(x["mean"], weights)
    assert_each_trains_its_own(*((g, w["params"]["layers_0"]["kernel"]) for g, w in found))


def test_a_keras_network():
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    x = single_precision()
    net = keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)])
    mean = tf.Variable(x["mean"])
    with tf.GradientTape(persistent=True) as tape:
        both = objective_and_loss(lambda a: net(tf.concat([x["states"], a], -1))[..., 0], mean, x)
    assert_each_trains_its_own(*(tape.gradient(y, [mean, net.weights[0]]) for y in both))


def test_a_half_precision_network_is_given_half_precision_actions():
    import torch

    layer = torch.nn.Linear(SIZE, 1, dtype=torch.bfloat16)
    actions = torch.ones((3, SIZE), dtype=torch.bfloat16)
    variate = ao.gaussian_stein(lambda a: layer(a)[..., 0], actions, 0 * actions, 1.0)
    assert variate.sampled.dtype == torch.float32
    assert torch.equal(variate.sampled, layer(actions)[..., 0].float())


def test_a_psi_frozen_by_no_grad_is_refused_but_a_constant_one_is_not():
    import torch

    actions, mean = torch.ones(3, SIZE), torch.zeros(SIZE, requires_grad=True)
    with pytest.raises(ao.InputError, match="passes no derivative"):
        ao.gaussian_stein(torch.no_grad()(lambda a: a.sum(-1)), actions, mean, 1.0)
    assert (
        ao.gaussian_stein(lambda a: torch.ones(3), actions, mean, 1.0).expected.tolist() == [1] * 3
    )
