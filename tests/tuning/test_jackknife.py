from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from anyorder.tuning import jackknife

samples = st.builds(
    lambda seed, count, size: np.random.default_rng(seed).normal(2, 3, (count, size)),
    st.integers(0, 1000),
    st.integers(3, 9),
    st.integers(1, 4),
)


def series(statistic, vectors):
    left_out = (np.delete(vectors, i, axis=0) for i in range(len(vectors)))
    return [statistic(each) for each in (vectors, *left_out)]


@given(samples)
def test_variance_is_the_sample_variance_with_each_vector_left_out(vectors):
    expected = series(lambda x: x.var(axis=0, ddof=1).sum(), vectors)
    assert_allclose(jackknife.variance(vectors), expected, atol=1e-10)


@given(samples)
def test_the_squared_mean_is_the_mean_product_of_different_vectors(vectors):
    expected = series(lambda x: np.mean([a @ b for a, b in permutations(x, 2)]), vectors)
    assert_allclose(jackknife.squared_mean(vectors), expected, atol=1e-10)


@given(samples)
def test_the_error_of_a_mean_is_the_usual_one(vectors):
    x = vectors[:, 0]
    found = jackknife.standard_error(np.array(series(np.mean, x)))
    assert_allclose(found, x.std(ddof=1) / np.sqrt(len(x)))
