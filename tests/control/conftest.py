import pytest

from anyorder.backends import numpy as numpy_backend
from anyorder.conformance import Harness
from anyorder.conformance.frameworks import harness_for


@pytest.fixture
def harness(backend):
    """Each backend, in float64."""
    with harness_for(backend) as made:
        yield made


@pytest.fixture(scope="session")
def on_numpy():
    return Harness(numpy_backend)
