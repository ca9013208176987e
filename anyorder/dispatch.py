"""Find the backend from a call's arrays, looking only at frameworks that are already imported."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from anyorder.errors import InputError
from anyorder.protocol import Backend


def find_backend(arrays: Mapping[str, Any], backend: Backend | None = None) -> Backend:
    """The one backend that `arrays` belong to. NumPy arrays, lists and numbers suit any."""
    deciding_name = None
    for name, value in arrays.items():
        if value is None or type(value) is float or (backend is not None and backend.owns(value)):
            continue
        if is_host_data(value):
            continue
        owner = _owner(name, value)
        if backend is not None:
            cause = f"{deciding_name} is from" if deciding_name else "the backend is"
            raise InputError(
                f"{name} is an array from {owner.name}, but {cause} {backend.name}. "
                "Use one framework in a call; plain NumPy arrays go with any."
            )
        backend, deciding_name = owner, name
    return _numpy_backend() if backend is None else backend


def is_host_data(value: object) -> bool:
    """Whether `value` is plain data, which carries no derivative and can be converted."""
    if isinstance(value, (int, float, list, tuple)):
        return True
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def to_host(backend: Backend, x: Any) -> Any:
    """A backend's array as a NumPy array, waiting for its device if need be."""
    import numpy as np

    x = backend.stop_gradient(x)
    return np.asarray(x.cpu() if backend.name == "torch" else x)


def _owner(name: str, value: object) -> Backend:
    for backend in _imported_backends():
        if backend.owns(value):
            return backend
    kind = type(value)
    raise InputError(
        f"{name} has the unknown array type {kind.__module__}.{kind.__qualname__}. Pass a NumPy, "
        "PyTorch, JAX or TensorFlow array, or pass backend= for another framework."
    )


def _imported_backends() -> Iterator[Backend]:
    if sys.modules.get("torch") is not None:
        import anyorder.backends.torch as torch_backend

        yield torch_backend
    if sys.modules.get("jax") is not None:
        import anyorder.backends.jax as jax_backend

        yield jax_backend
    if sys.modules.get("tensorflow") is not None:
        import anyorder.backends.tensorflow as tensorflow_backend

        yield tensorflow_backend
    if sys.modules.get("autograd") is not None:
        yield _numpy_backend()


def _numpy_backend() -> Backend:
    import anyorder.backends.numpy as numpy_backend

    return numpy_backend
