"""What must not reach a derivative: masked steps, and the other optimiser's parameters."""

import numpy as np
import pytest

from tests.control.scene import HELPERS, OBJECTIVES, Scene, arrays, everything

MASK = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], bool)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Output seems independent")


def spoiled(garbage):
    given = arrays()
    for array in given.values():
        array[~MASK] = garbage
    return given


def without_masked_steps():
    return {name: x[MASK].reshape(4, 2, *x.shape[2:]) for name, x in arrays().items()}


@pytest.mark.parametrize("helper", HELPERS)
@pytest.mark.parametrize("garbage", [np.nan, -np.inf, -7.0])
def test_masked_steps_count_as_absent(on_numpy, helper, garbage):
    def found(given, mask):
        def scalar(t):
            return helper(Scene(on_numpy.backend, given, t, 1.0 + t, mask))

        return on_numpy.derivatives(scalar, 3, at=0.1)

    expected = found(without_masked_steps(), None)
    assert np.isfinite(expected).all() and expected[1] != 0
    assert found(spoiled(garbage), MASK) == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_masked_nan_reaches_no_derivative_on_any_backend(harness, on_numpy):
    def found(on, given, mask):
        def scalar(t):
            return everything(on.backend, given, t, 1.0 + t, mask, OBJECTIVES)

        return on.derivatives(scalar, 2, at=0.1, staged=True)

    expected = found(on_numpy, without_masked_steps(), None)
    assert found(harness, spoiled(np.nan), MASK) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", ["actions", "mean", "std", "states"])
def test_nan_on_a_real_step_shows(on_numpy, name):
    given = arrays()
    given[name][0, 0] = np.nan
    scalar = lambda t: Scene(on_numpy.backend, given, t, mask=MASK).own_noise()  # noqa: E731
    assert np.isnan(on_numpy.derivatives(scalar, 1)).all()


@pytest.mark.parametrize("helper", OBJECTIVES)
def test_the_policy_objective_does_not_train_psi(on_numpy, helper):
    def scalar(w):
        return helper(Scene(on_numpy.backend, arrays(), 0.1, w * w * w))

    assert on_numpy.derivatives(scalar, 3, at=0.7)[1:] == pytest.approx([0, 0, 0], abs=1e-12)


def test_the_losses_do_not_train_the_policy(on_numpy):
    found = on_numpy.derivatives(lambda t: Scene(on_numpy.backend, arrays(), t).losses(), 2, at=0.1)
    assert found[0] > 0 and found[1:] == [0, 0]
