"""Arrays as users really hold them, and clear errors for those that cannot be used."""

import subprocess
import sys

import numpy as np
import pytest

import anyorder as ao
from tests.calculus import host

REWARDS = np.array([[1.0, 0.0, 2.0], [0.0, 3.0, 1.0]])
VALUES = np.array([[0.5, 1.0, 0.25], [2.0, 1.5, 1.0]])
ENDS = np.array([[False, True, False], [False, False, False]])
# With V′ = V, γ = ½ and τ = 1: δ = r − V/2, or r − V on termination, and A_t = δ_t + A_{t+1}/2.
ADVANTAGES = np.array([[0.25, -1.0, 1.875], [0.25, 2.5, 0.5]])
SETTINGS = {"discount": 0.5, "gae_lambda": 1.0}


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "list": np.ndarray.tolist,
    "int64": lambda x: x.astype(np.int64),
    "uint8": lambda x: x.astype(np.uint8),
    "float16": lambda x: x.astype(np.float16),
    "float64": lambda x: x.astype(np.float64),
    "big-endian": lambda x: x.astype(">f4"),
    "reversed view": lambda x: x[:, ::-1].copy()[:, ::-1],
    "column-major": np.asfortranarray,
    "read-only": read_only,
    "list of rows": list,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_rewards_and_flags_in_any_form(backend, form):
    values = backend.asarray(VALUES.astype(np.float32))
    found = host(backend, ao.gae(form(REWARDS), values, values, terminated=form(ENDS), **SETTINGS))
    assert (found.tolist(), found.dtype) == (ADVANTAGES.tolist(), np.float32)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float16, np.float64])
def test_the_frameworks_own_arrays_of_any_dtype(backend, dtype):
    rewards, ends = (backend.asarray(x.astype(dtype)) for x in (REWARDS, ENDS))
    values = backend.asarray(VALUES)
    assert host(
        backend, ao.gae(rewards, values, values, terminated=ends, **SETTINGS)
    ) == pytest.approx(ADVANTAGES)


def test_half_precision_accumulates_in_float32(backend):
    returns = ao.discounted_returns(backend.asarray(np.ones(5000, np.float16)), discount=1)
    assert host(backend, returns).tolist() == list(range(5000, 0, -1))


def test_half_precision_log_probs_get_a_gradient(backend):
    gradient = backend.gradient(lambda x: ao.loaded_dice(x, ADVANTAGES, discount=0.5, reduce="sum"))
    found = gradient(backend.asarray(VALUES.astype(np.float16)))
    assert host(backend, found) == pytest.approx(ADVANTAGES * [1, 0.5, 0.25])


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_an_empty_batch_gives_zero(backend, shape):
    empty, flags = backend.asarray(np.zeros(shape)), np.zeros(shape, bool)
    objective = ao.compile(ao.graphs.mdp(), ao.LoadedDiCE(discount=0.9, normalise=True), backend)
    for layout in ({}, {"terminated": flags, "mask": flags}):
        assert float(host(backend, objective(a=empty, r=empty, v=(empty, empty), **layout))) == 0


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("fault", [np.nan, -np.inf])
@pytest.mark.parametrize("where", ["log_probs", "advantages"])
def test_a_fault_on_a_real_step_shows(backend, where, fault):
    arrays = {"log_probs": VALUES.copy(), "advantages": ADVANTAGES.copy()}
    arrays[where][1, 2] = fault

    def objective(log_probs):
        return ao.loaded_dice(log_probs, arrays["advantages"], discount=0.9)

    log_probs = backend.asarray(arrays["log_probs"])
    assert not np.isfinite(host(backend, objective(log_probs)))
    assert not np.isfinite(host(backend, backend.gradient(objective)(log_probs))).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"discount": 1.01}, r"discount must be in \[0, 1\], but is 1.01"),
        ({"gae_lambda": -0.1}, "gae_lambda must be in"),
        ({"discount": float("nan")}, "discount must be in"),
        ({"discount": np.array(2.0)}, "discount must be in"),
        ({"discount": "0.9"}, "discount must be a number"),
        ({"discount": None}, "discount must be a number"),
        ({"discount": np.full((2, 3), 0.9)}, r"discount must be a scalar.*\[2, 3\]"),
        ({"rewards": None}, "rewards must be an array, but is None"),
        (
            {"rewards": REWARDS.T},
            r"rewards has shape \[3, 2\], but values has shape \[2, 3\].*Transpose",
        ),
        ({"rewards": np.zeros((2, 4))}, r"T\+1 steps"),
        ({"rewards": [[1, 2, 3], [1]]}, "rewards has rows of different lengths"),
        ({"rewards": REWARDS.astype(str)}, "rewards must hold numbers"),
        ({"rewards": REWARDS + 1j}, "rewards must hold real numbers"),
        ({"rewards": np.ma.array(REWARDS)}, "rewards is a NumPy masked array"),
        ({"rewards": {"r": REWARDS}}, "rewards has the unknown array type builtins.dict"),
        ({"terminated": ENDS[0]}, r"terminated has shape \[3\]"),
        ({"mask": np.full((2, 3), 0.5)}, "mask must hold only true and false.*0.5"),
        ({"time_axis": 2}, r"time_axis is 2, but values has shape \[2, 3\]"),
        ({"time_axis": 1.0}, "time_axis must be an integer"),
        ({"control_variate": (VALUES, VALUES)}, "control_variate must be a ControlVariate"),
        ({"control_variate": ao.ControlVariate(VALUES, VALUES[0])}, "control_variate.expected has"),
    ],
)
def test_bad_input_is_named(backend, change, message):
    values = backend.asarray(VALUES)
    arguments = {"rewards": REWARDS, "values": values, "next_values": values, **SETTINGS}
    with pytest.raises(ao.InputError, match=message):
        ao.gae(**arguments | change)


def test_a_rate_array_out_of_range_raises(backend):
    with pytest.raises(ao.InputError, match="dice_lambda must be in"):
        ao.loaded_dice(VALUES, VALUES, discount=1, dice_lambda=backend.asarray(np.array(1.5)))


def test_an_unknown_reduction_raises():
    with pytest.raises(ao.InputError, match=r"reduce must be.*'max'"):
        ao.loaded_dice(VALUES, VALUES, discount=1, reduce="max")


def test_frameworks_do_not_mix():
    import jax.numpy as jnp
    import torch

    with pytest.raises(
        ao.InputError, match="advantages is an array from jax, but log_probs is from torch"
    ):
        ao.loaded_dice(torch.zeros(2), jnp.zeros(2), discount=1)
    with pytest.raises(ao.InputError, match=r"log_probs is a list of Tensors\. Stack"):
        ao.loaded_dice([torch.zeros(()), torch.zeros(())], [1, 1], discount=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": None}, r"v is missing: pass the pair \(values, next_values\)"),
        ({"rewards": REWARDS}, "rewards is not an input. This objective takes a, r, v"),
        ({"v": VALUES}, "v is a Value node, so pass the pair"),
        ({"v": (VALUES, VALUES[:, 1:])}, r"v\[1\] has shape \[2, 2\], but a has shape \[2, 3\]"),
        ({"behaviour_log_probs": {"a": VALUES}}, "off_policy=True"),
        ({"gae_lambda": 0.5}, "LVC fixes gae_lambda at 1.0"),
    ],
)
def test_bad_bindings_are_named(backend, change, message):
    objective = ao.compile(ao.graphs.mdp(), ao.LVC(discount=0.9), backend)
    with pytest.raises(ao.InputError, match=message):
        objective(**{"a": backend.asarray(VALUES), "r": REWARDS, "v": (VALUES, VALUES)} | change)


def test_a_call_cannot_start_bootstrapping_from_a_critic_that_reads_too_little(backend):
    graph = ao.graphs.latent_goal().with_nodes(v=ao.Value("s"))
    objective = ao.compile(graph, ao.LoadedDiCE(discount=0.9), backend)
    with pytest.raises(ao.BiasError, match="let 'v' read 'g'"):
        objective(a=VALUES, r=REWARDS, v=(VALUES, VALUES), gae_lambda=0.9)


def test_a_backend_must_meet_the_protocol():
    with pytest.raises(ao.InputError, match=r"from anyorder\.backends import"):
        ao.compile(ao.graphs.mdp(), ao.DiCE(discount=1), np)


def test_import_loads_no_framework_and_no_heavy_library():
    code = "import sys, anyorder; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"autograd", "jax", "networkx", "numba", "numpy", "pydantic", "tensorflow", "torch"}
    assert heavy.isdisjoint(loaded.stdout.split())
