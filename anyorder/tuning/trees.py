"""Parameters as users hold them, in nested dicts, lists and tuples, seen as one vector."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anyorder.dispatch import to_host
from anyorder.errors import InputError
from anyorder.inputs import Inputs
from anyorder.protocol import Array, Backend

Tree = Any
"""An array, or dicts, lists and tuples of arrays."""

MAX_NESTING = 64


def leaves(name: str, tree: Tree, depth: int = 0) -> dict[str, Array]:
    """Each array under the name that errors call it. A dict's order does not matter."""
    if depth > MAX_NESTING:
        raise InputError(f"{name.split('[')[0]} is nested more than {MAX_NESTING} deep")
    if not isinstance(tree, (Mapping, list, tuple)):
        if tree is None or hasattr(tree, "shape") or isinstance(tree, (int, float)):
            return {} if tree is None else {name: tree}
        raise InputError(
            f"{name} must be an array, or dicts, lists and tuples of arrays, but is a "
            f"{type(tree).__name__}. For a torch.nn.Module, pass dict(model.named_parameters())."
        )
    found: dict[str, Array] = {}
    for key in _keys(tree):
        found |= leaves(f"{name}[{key!r}]", tree[key], depth + 1)
    return found


def host_vector(name: str, tree: Tree, backend: Backend | None) -> np.ndarray:
    """All of `tree`, detached, in float64."""
    vectors = [np.zeros(0)]
    for label, leaf in leaves(name, tree).items():
        alone = Inputs({label: leaf}, backend)
        vectors.append(to_host(alone.backend, alone.number(label)).ravel())
    return np.concatenate(vectors)


class Flattened:
    """`parameters` as a detached vector of their backend, and the way back."""

    def __init__(self, parameters: Tree, backend: Backend | None) -> None:
        arrays = leaves("parameters", parameters)
        if not arrays:
            raise InputError("parameters holds no array")
        inputs = Inputs(arrays, backend)
        self.backend, self._xp, self._tree = inputs.backend, inputs.xp, parameters
        self._shapes = [inputs.shape(name) for name in arrays]
        parts = [self._xp.reshape(inputs.number(name), (-1,)) for name in arrays]
        self.vector = self.backend.stop_gradient(self._xp.concat(parts, axis=0))
        self.size = sum(map(math.prod, self._shapes))

    def like(self, values: Any) -> Array:
        """Plain numbers, with the parameters' dtype and device."""
        dtype = np.float64 if self.vector.dtype == self._xp.float64 else np.float32
        return self.backend.asarray(np.asarray(values, dtype), self.vector)

    def tree(self, vector: Array) -> Tree:
        """`vector`, arranged as the parameters are."""
        ends = np.cumsum([math.prod(shape) for shape in self._shapes]).tolist()
        pieces = zip([0, *ends], ends, self._shapes, strict=False)
        return _refilled(self._tree, (self._xp.reshape(vector[a:b], size) for a, b, size in pieces))


def _keys(tree: Any) -> Any:
    return sorted(tree, key=repr) if isinstance(tree, Mapping) else range(len(tree))


def _refilled(tree: Tree, arrays: Iterator[Array]) -> Tree:
    if not isinstance(tree, (Mapping, list, tuple)):
        return None if tree is None else next(arrays)
    parts = {key: _refilled(tree[key], arrays) for key in _keys(tree)}
    if isinstance(tree, Mapping):
        return {key: parts[key] for key in tree}
    return getattr(tree, "_make", type(tree))(parts.values())  # a NamedTuple has _make
