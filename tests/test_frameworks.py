"""What is particular to one framework, and too slow or too narrow for the conformance suite."""

import ast
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import anyorder as ao
from anyorder.conformance import Case, Comparison, run_case
from anyorder.conformance.cases import transforms, transforms_jax, transforms_tensorflow


def passes(check, backend):
    result = run_case(Case("framework/case", check), backend)
    assert result.status == "passed", result.message


def test_torch_flags_may_be_refilled_before_differentiating():
    import torch

    log_probs, ends = torch.zeros(2, requires_grad=True), torch.ones(2, dtype=torch.bool)
    objective = ao.loaded_dice(log_probs, [1, 1], discount=1, terminated=ends, reduce="sum")
    ends.fill_(False)
    (gradient,) = torch.autograd.grad(objective, log_probs, create_graph=True)
    assert torch.autograd.grad(gradient[1], log_probs)[0].tolist() == [0, 1]


def test_torch_results_stay_on_their_device():
    import torch

    log_probs = torch.zeros(2, 5, device="meta", requires_grad=True)
    advantages = ao.gae(np.ones((2, 5)), log_probs, log_probs, discount=0.9, gae_lambda=0.9)
    objective = ao.loaded_dice(log_probs, advantages, discount=0.9, mask=np.ones((2, 5)))
    (gradient,) = torch.autograd.grad(objective, log_probs, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), log_probs)[0].device.type == "meta"


def test_torch_compile_with_its_default_compiler():
    import torch

    def check(harness):
        problem, grad = transforms.Problem(harness), torch.func.grad
        second = torch.compile(grad(grad(lambda theta: problem(theta))), fullgraph=True)
        yield Comparison(2, transforms.exact()[2], harness.host(second(harness.array(0.0))))
        once = torch.compile(lambda theta: problem(theta), fullgraph=True, backend="aot_eager")
        with pytest.raises(RuntimeError, match=r"double backward|donated buffers"):
            harness.derivatives(once, 2)

    passes(check, "torch")


def test_jax_checks_shapes_and_poisons_a_bad_rate_while_tracing():
    import jax

    objective = jax.jit(lambda x, a, rate: ao.loaded_dice(x, a, discount=1, dice_lambda=rate))
    with pytest.raises(ao.InputError, match="Squeeze axis 1 of advantages"):
        objective(np.zeros(3), np.ones((3, 1)), 0.5)
    for rate, is_bad in ((1.0, False), (1.5, True)):
        assert np.isnan(jax.hessian(objective)(np.zeros(3), np.ones(3), rate)).any() == is_bad


def test_jax_blocked_rows_to_third_order(monkeypatch):
    import jax

    monkeypatch.setattr("anyorder.backends._jax_solvers._SHORTEST_BLOCKED", 128)

    def check(harness):
        problem, data = transforms.Problem(harness), transforms.host_data(1, 200)
        objective = partial(problem, data=problem.converted(data))
        found = jax.jit(transforms_jax.derivatives(objective))(0.0)
        return transforms.compared(harness, found, transforms.exact(data=data))

    passes(check, "jax")


def test_tensorflow_unknown_dimensions_under_xla():
    passes(partial(transforms_tensorflow.unknown_dimensions, "xla"), "tensorflow")


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("shape", [(2, 1), (3, 2)])
def test_tensorflow_checks_unknown_shapes_when_it_runs(xla, shape):
    import tensorflow as tf

    @tf.function(
        input_signature=[tf.TensorSpec([None, None])] * 2, jit_compile=xla, autograph=False
    )
    def objective(log_probs, advantages):
        return ao.loaded_dice(log_probs, advantages, discount=0.9)

    message = (
        "per_step_shapes_must_be_equal" if xla else "advantages has shape.*log_probs has shape"
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        objective(tf.zeros((2, 3)), tf.ones(shape))


def test_tensorflow_vectorised_jacobian_and_variable_rates():
    import tensorflow as tf

    log_probs, rate = tf.Variable([0.0, 0.0]), tf.Variable(0.5)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            objective = ao.loaded_dice(log_probs, [2, 3], discount=1, dice_lambda=rate)
        gradient = inner.gradient(objective, log_probs)
    # J = 2·expm1(d₀) + 3·exp(λd₀)·expm1(d₁)
    assert outer.jacobian(gradient, log_probs).numpy().tolist() == [[2, 1.5], [1.5, 3]]


def test_tensorflow_saved_model_is_right_or_raises(tmp_path):
    import tensorflow as tf

    def check(harness):
        problem, module = transforms.Problem(harness), tf.Module()
        second = harness.backend.gradient(harness.backend.gradient(problem))
        spec = [tf.TensorSpec([], tf.float64)]
        module.second = tf.function(second, input_signature=spec, autograph=False)
        module.objective = tf.function(lambda x: problem(x), input_signature=spec, autograph=False)
        tf.saved_model.save(module, str(tmp_path))
        loaded = tf.saved_model.load(str(tmp_path))
        yield Comparison(2, transforms.exact()[2], harness.host(loaded.second(0.0)))
        yield from harness.compare(loaded.objective, transforms.exact()[:2])
        # TensorFlow saves a custom gradient, but not that gradient's own.
        with pytest.raises((LookupError, TypeError)):
            harness.derivatives(loaded.objective, 2)

    passes(check, "tensorflow")


def test_autograph_can_convert_the_code_that_handles_arrays():
    """Under tf.function, it warns the user of each function with an assignment expression."""
    package = Path(ao.__file__).parent
    sources = [
        path for folder in ("", "control", "backends") for path in (package / folder).glob("*.py")
    ]
    assert len(sources) > 30
    nodes = ((path, node) for path in sources for node in ast.walk(ast.parse(path.read_bytes())))
    assert [path.name for path, node in nodes if isinstance(node, (ast.NamedExpr, ast.Match))] == []
