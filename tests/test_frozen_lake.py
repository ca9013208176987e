import numpy as np
import pytest

from anyorder.backends import numpy as numpy_backend
from examples import frozen_lake

EPISODES = 100


@pytest.fixture(scope="module")
def table():
    return frozen_lake.Table()


@pytest.fixture(scope="module")
def rollout():
    return frozen_lake.collect(EPISODES, seed=1)


def errors(backend, rollout, table, **options):
    found = frozen_lake.estimate(backend, rollout, table.critic, EPISODES, **options)
    return found.errors_from(table.derivatives())


def test_the_rollout_has_every_kind_of_end(rollout):
    assert (rollout.terminated & rollout.mask).sum() > 1000
    assert (rollout.truncated & ~rollout.terminated & rollout.mask).sum() > 1000
    ends = (rollout.terminated | rollout.truncated) & rollout.mask
    assert (ends.sum(axis=1) == EPISODES).all()
    assert not rollout.mask[:, 1:][ends[:, :-1]].any()  # the step after an end only resets


def test_estimates_agree_with_the_transition_table(backend, rollout, table):
    assert errors(backend, rollout, table).max() < frozen_lake.TOLERANCE


def test_an_estimator_that_is_wrong_at_second_order_is_seen(rollout, table):
    gradient, product = np.split(errors(numpy_backend, rollout, table, dice_lambda=0.0), 2)
    assert gradient.max() < frozen_lake.TOLERANCE
    assert product.max() > 5 * frozen_lake.TOLERANCE


def test_a_time_limit_taken_for_a_termination_is_seen(rollout, table):
    mistaken = rollout._replace(terminated=rollout.terminated | rollout.truncated)
    assert errors(numpy_backend, mistaken, table).max() > frozen_lake.TOLERANCE


def test_the_script_prints_its_comparison(capsys):
    assert frozen_lake.main(["--backend", "numpy", "--episodes", "10"]) == 0
    assert capsys.readouterr().out.count("Hessian-vector, ") == 8
