import importlib

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["numpy", "torch", "jax", "tensorflow"])
def backend(request):
    """Each backend, with float64 available. One that is missing fails its tests."""
    if request.param == "jax":
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    return importlib.import_module(f"anyorder.backends.{request.param}")
