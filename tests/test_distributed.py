import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anyorder as ao
from anyorder.backends import jax as jax_backend
from anyorder.backends import numpy as numpy_backend
from examples.distributed_batch import ESTIMATOR, ROWS, VECTOR, WEIGHTS, make_batch
from tests.calculus import derivatives

ROOT = Path(__file__).parent.parent
WORKERS = 3


def along_vector(backend, batch, step, **options):
    logits = batch.features @ WEIGHTS + step * (batch.features @ VECTOR)
    log_probs = batch.actions * logits - backend.xp.log1p(backend.xp.exp(logits))
    return ao.compile(ao.graphs.mdp(), ESTIMATOR, backend)(**batch.inputs(log_probs), **options)


def in_one_process(batch, orders):
    return derivatives(numpy_backend, partial(along_vector, numpy_backend, batch), 0.0, orders)


@pytest.mark.parametrize(("name", "layouts"), [("torch", 3), ("jax", 2), ("tensorflow", 3)])
def test_each_example_matches_one_process(name, layouts):
    # Each needs a process of its own, since devices are fixed once a framework has started.
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / f"distributed_{name}.py"],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    printed = [line.split("[")[1].split("]")[0].split() for line in result.stdout.splitlines()]
    found = np.array(printed, float).reshape(layouts, 2, -1) @ VECTOR
    np.testing.assert_allclose(found, [in_one_process(make_batch(), 2)] * layouts, rtol=1e-4)


@jax.jit
def over_workers(masks):
    """Orders 1 to 3, where each worker has the whole batch but a mask of its own."""
    all_sum = partial(jax.lax.psum, axis_name="workers")
    batch = make_batch()

    def total(step):
        def own(mask):
            return along_vector(jax_backend, batch._replace(mask=mask), step, all_sum=all_sum)

        return jax.vmap(own, axis_name="workers")(masks).sum()

    found = []
    for _ in range(3):
        total = jax.jacfwd(total)
        found.append(total(np.float32(0)))
    return found


@settings(max_examples=20)
@given(st.lists(st.integers(0, WORKERS - 1), min_size=ROWS, max_size=ROWS))
def test_any_division_of_the_rows_gives_the_same_derivatives(owners):
    batch = make_batch()
    masks = np.array([batch.mask & np.equal(owners, i)[:, None] for i in range(WORKERS)])
    np.testing.assert_allclose(over_workers(masks), in_one_process(batch, 3), rtol=1e-3)


def test_averaging_the_workers_own_objectives_is_different():
    batch = make_batch()
    apart = [in_one_process(batch.rows(*rows), 2) for rows in ((0, 3), (3, ROWS))]
    assert not np.allclose(np.mean(apart, axis=0), in_one_process(batch, 2), rtol=0.05)
