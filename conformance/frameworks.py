"""Find a backend by name, and set its framework up for the length of a case."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from anyorder.conformance.harness import Harness, JaxHarness
from anyorder.errors import InputError
from anyorder.protocol import Backend

SHIPPED = ("numpy", "torch", "jax", "tensorflow")
MEMBERS = (*Backend.__annotations__, *(name for name in vars(Backend) if name[0] != "_"))


def is_installed(name: str) -> bool:
    """Whether a shipped backend's framework is there, without importing it."""
    return find_spec(name) is not None


def load_backend(backend: str | Backend) -> Backend:
    """The backend that a shipped name or "module:object" stands for, or the object itself."""
    found: Any = backend
    if backend in SHIPPED:
        if not is_installed(str(backend)):
            raise InputError(f"{backend} is not installed: pip install {backend}")
        found = import_module(f"anyorder.backends.{backend}")
    elif isinstance(backend, str):
        found = load_object(backend, f"backend must be one of {', '.join(SHIPPED)}, or")
    if missing := [name for name in MEMBERS if not hasattr(found, name)]:
        raise InputError(f"backend {backend!r} lacks {', '.join(missing)} of the Backend protocol")
    return found


def load_object(path: str, must_be: str) -> Any:
    """What "module:object" names."""
    from pkgutil import resolve_name

    if ":" not in path:
        raise InputError(f"{must_be} module:object, but is {path!r}")
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load {path!r}: {error}") from error


@contextmanager
def harness_for(backend: Backend, device: str | None = None) -> Iterator[Harness]:
    """Turn float64 on and choose the device. Everything is put back afterwards."""
    with ExitStack() as settings:
        like = None
        if backend.name == "jax":
            settings.enter_context(import_module("jax").enable_x64(True))
        if device is not None:
            like = _use_device(backend.name, device, settings)
        yield (JaxHarness if backend.name == "jax" else Harness)(backend, device, like)


def _use_device(name: str, device: str, settings: ExitStack) -> Any:
    """Make `device` the default, or return an array on it for new arrays to be like."""
    parts = re.fullmatch(r"([a-z]+)(?::(\d+))?", device.lower())
    if parts is None:
        raise InputError(f"device must be such as cpu, gpu or cuda:1, but is {device!r}")
    kind, index = "gpu" if parts[1] == "cuda" else parts[1], int(parts[2] or 0)
    try:
        if name == "torch":
            return import_module("torch").zeros((), device=f"{kind.replace('gpu', 'cuda')}:{index}")
        if name == "jax":
            jax = import_module("jax")
            settings.enter_context(jax.default_device(jax.devices(kind)[index]))
        elif name == "tensorflow":
            # Looked up first, because TensorFlow would quietly use another device instead.
            tf = import_module("tensorflow")
            settings.enter_context(tf.device(tf.config.list_logical_devices(kind.upper())[index]))
        elif (kind, index) != ("cpu", 0):
            raise InputError(f"{name} has no device {device!r}: the suite runs it on the CPU only")
    except (RuntimeError, AssertionError, IndexError) as error:
        raise InputError(f"{name} has no device {device!r}") from error
    return None
