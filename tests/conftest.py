import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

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


@pytest.fixture
def example(tmp_path):
    """Starts an example as a user does, in a folder of its own, and leaves no process behind."""
    root, children = Path(__file__).parent.parent, []

    def start(name, *arguments, **variables):
        command = [sys.executable, root / "examples" / f"{name}.py", *arguments]
        variables = os.environ | {"PYTHONPATH": str(root)} | variables
        children.append(subprocess.Popen(command, cwd=tmp_path, env=variables))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()


@pytest.fixture
def quick(example, tmp_path):
    """Runs an example with `--quick`, checks its plot, and gives its data."""

    def run(name, *arguments):
        assert example(name, "--quick", "--out", "here", *arguments).wait() == 0
        [data] = tmp_path.glob("here/*.json")
        assert data.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
        return json.loads(data.read_bytes())

    return run


@pytest.fixture
def one_thread():
    torch = importlib.import_module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
