"""Which draws each tensor was computed from, and which draws have leaked out into Python.

Pyro's provenance tensors lose a dependency without a trace at `if z:`, `z.item()` or `out[t] = z`.
Labelling memory, under the dispatcher, follows writes and sees every value that leaves a tensor.
"""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_aten, _Tensor = torch.ops.aten, torch.Tensor
_LEAKY_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_GAMMA_SAMPLERS = {_aten._standard_gamma.default, _aten._sample_dirichlet.default}
# These can read a tensor's memory without going through the dispatcher.
_EXPORTS = {
    getattr(_Tensor, name)
    for name in (
        *("numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__repr__", "__format__"),
        *("__bool__", "__float__", "__int__", "__index__", "__deepcopy__", "__reduce_ex__"),
    )
}
_BUILDERS = {torch.tensor, torch.as_tensor, torch.asarray, _Tensor.new_tensor}
_INDEXERS = {_Tensor.__getitem__, _Tensor.__setitem__}
_DISTRIBUTIONS = ("torch.distributions.", "pyro.distributions.")
_VALIDATORS = {"__init__", "_validate_sample"}


class Reads:
    """Labels tensors with the names of draws while `watching`.

    Attributes:
        leaked: The draws that Python code has seen, so that anything later may depend on them.
        drew_gamma: Whether the current site has used a sampler that has no second derivative.
    """

    def __init__(self) -> None:
        self.leaked: frozenset[str] = frozenset()
        self.drew_gamma = False
        self._labels: WeakKeyDictionary[Any, frozenset[str]] = WeakKeyDictionary()
        self._site: set[str] | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _Functions(self), _Operators(self):
            yield

    def begin_site(self) -> None:
        """From here, whatever is read or leaks concerns only one sample site."""
        self._site, self.drew_gamma = set(), False

    def end_site(self, *tensors: Any) -> frozenset[str]:
        """The draws that were read since `begin_site`, or that `tensors` came from."""
        read, self._site = self.of(tensors).union(self._site or ()), None
        return read

    def of(self, tree: Any) -> frozenset[str]:
        if not self._labels:
            return frozenset()
        return frozenset().union(*(self._labels.get(memory, ()) for memory in _memories(tree)))

    def name(self, tensor: Any, name: str) -> None:
        """Make `tensor` a draw. What it was computed from is left to the graph."""
        self._labels.update(dict.fromkeys(_memories(tensor), frozenset({name})))

    def flow(self, names: frozenset[str], outputs: Any) -> None:
        if self._site is not None:
            self._site |= names
        for memory in _memories(outputs):
            self._labels[memory] = names | self._labels.get(memory, frozenset())
        if any(tensor.layout is not torch.strided for tensor in _tensors(outputs)):
            self.leak(names)  # a sparse tensor has no single memory to label

    def leak(self, names: frozenset[str]) -> None:
        if self._site is not None:
            self._site |= names
        elif names and not _is_validating():
            self.leaked |= names


class _Operators(TorchDispatchMode):
    def __init__(self, reads: Reads) -> None:
        super().__init__()
        self._reads = reads

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads, kwargs = self._reads, kwargs or {}
        result = func(*args, **kwargs)
        reads.drew_gamma |= func in _GAMMA_SAMPLERS
        names = reads.of((args, kwargs))
        if not names:
            return result
        reads.flow(names, (result, args[0] if func._schema.is_mutable else None))
        if func is _aten.index.Tensor:
            reads.leak(reads.of([index for index in _tensors(args[1]) if _is_mask(index)]))
        elif _LEAKY_TAGS.intersection(func.tags):
            reads.leak(names)
        return result


class _Functions(TorchFunctionMode):
    def __init__(self, reads: Reads) -> None:
        super().__init__()
        self._reads = reads

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads, kwargs = self._reads, kwargs or {}
        leaked = reads.leaked
        result = func(*args, **kwargs)
        if func in _EXPORTS:
            reads.leak(reads.of(args))
        elif func is torch.nn.functional.one_hot and _classes_are_given(*args, **kwargs):
            reads.leaked = leaked  # it reads the values only to check their range
        elif func in _BUILDERS or func in _INDEXERS:
            written = args[0] if func is _Tensor.__setitem__ else result
            if names := reads.of((args, kwargs)):
                reads.flow(names, written)
            if func in _INDEXERS and _only_selects(args[1]):
                reads.leaked = leaked  # `table[z]` reads z as a number, but only to pick a row
            elif func in _INDEXERS:
                reads.leak(reads.of(args[1]))
        return result


def _is_validating() -> bool:
    """Whether a library's distribution is checking its arguments, which can only raise."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_DISTRIBUTIONS) and frame.f_code.co_name in _VALIDATORS:
            return True
        if not module.startswith((__name__, "torch.", *_DISTRIBUTIONS)):
            break
    return False


def _classes_are_given(*args: Any, num_classes: Any = -1, **_: Any) -> bool:
    count = args[1] if len(args) > 1 else num_classes
    return isinstance(count, int) and count > 0


def _only_selects(index: Any) -> bool:
    """Whether the shape that `index` gives is the same whatever its tensors hold."""
    slices = [part for part in tree_leaves(index) if isinstance(part, slice)]
    bounds = [(part.start, part.stop, part.step) for part in slices]
    return not _tensors(bounds) and not any(map(_is_mask, _tensors(index)))


def _is_mask(index: Any) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _memories(tree: Any) -> list[Any]:
    with torch._C.DisableTorchFunction():
        dense = [tensor for tensor in _tensors(tree) if tensor.layout is torch.strided]
        return [torch.func.debug_unwrap(tensor).untyped_storage() for tensor in dense]
