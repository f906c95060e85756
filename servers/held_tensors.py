"""Lists the tensors that the policy's process holds, without reading their values."""

import gc
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from vlaprof.protocols.control import HeldTensor, HeldTensors, TensorRole

_Key = tuple[TensorRole, tuple[int, ...], int | None]
_LEAST_LOOSE_ELEMENTS = 256


def list_held_tensors() -> HeldTensors:
    """This takes time and memory, so the figures must have been read."""
    try:
        return _list_held_tensors()
    # A policy's own classes may be half built or override how they are walked, which must not cost the run.
    except Exception:
        traceback.print_exc()
        return HeldTensors(hides_some=True)


def _list_held_tensors() -> HeldTensors:
    gc.unfreeze()
    gc.collect()
    things = gc.get_objects()
    counts: Counter[_Key] = Counter()
    hides_some = False
    loose = list(_arrays_in(things))
    torch = sys.modules.get("torch")
    if torch and hasattr(torch, "nn"):
        modules = _of_type(things, torch.nn.Module)
        in_modules: set[int] = set()
        counts.update(_module_tensors(modules, in_modules))
        hides_some = any(_hides_tensors(module, torch) for module in modules)
        loose += [tensor for tensor in _of_type(things, torch.Tensor) if id(tensor) not in in_modules]
    for tensor in loose:
        shape = _shape_of(tensor)
        if np.prod(shape, dtype=float) >= _LEAST_LOOSE_ELEMENTS:
            counts["loose", shape, None] += 1
    tensors = [
        HeldTensor(role=role, shape=shape, integer_bits=bits, count=count)
        for (role, shape, bits), count in counts.items()
    ]
    return HeldTensors(tensors=tensors, hides_some=hides_some)


def _of_type(things: list[Any], wanted: type) -> list[Any]:
    # `isinstance` would ask each thing for its class, which wakes lazy proxies.
    types = {each for each in set(map(type, things)) if type.__subclasscheck__(wanted, each)}
    return [thing for thing in things if type(thing) in types]


def _module_tensors(modules: list[Any], seen_ids: set[int]) -> Iterator[_Key]:
    """Each name of each tensor. The second name of a tensor is tied to its first."""
    modules = [module for module in modules if "_modules" in vars(module)]
    child_ids = {id(child) for module in modules for _, child in module._modules.items()}
    for root in modules:
        if id(root) in child_ids:
            continue
        by_role: dict[TensorRole, Any] = {
            "parameter": root.named_parameters(remove_duplicate=False),
            "buffer": root.named_buffers(remove_duplicate=False),
        }
        for role, named_tensors in by_role.items():
            for _, tensor in named_tensors:
                is_tied = id(tensor) in seen_ids
                seen_ids.add(id(tensor))
                if not tensor.is_meta:
                    bits = None if tensor.is_floating_point() else 8 * tensor.element_size()
                    yield "tied" if is_tied else role, _shape_of(tensor), bits


def _hides_tensors(module: Any, torch: Any) -> bool:
    """True of layers that torch has quantised, frozen TorchScript, and layers whose weights are offloaded."""
    attributes = vars(module)
    if any(type(value) is torch.ScriptObject for value in attributes.values()):
        return True
    if isinstance(module, torch.jit.ScriptModule):
        return not hasattr(module, "training") or hasattr(module, "_packed_params")
    return "_hf_hook" in attributes and any(tensor.is_meta for tensor in module.parameters(recurse=False))


def _shape_of(tensor: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(tensor.shape)
    # A lazy layer's parameter has no shape yet, and a nested tensor has none at all.
    except RuntimeError:
        return (0,)
    # What a compiler has traced has symbolic sizes, and no values.
    if type(tensor).__name__ in ("FakeTensor", "FunctionalTensor") or any(type(size) is not int for size in sizes):
        return (0,)
    return sizes


def _arrays_in(things: list[Any]) -> Iterator[Any]:
    """The collector lists neither NumPy's arrays, nor the containers that hold nothing else."""
    seen_ids = set()
    while things:
        untracked = []
        for thing in gc.get_referents(*things):
            kind = type(thing)
            is_array = kind is np.ndarray or kind is np.memmap
            if not is_array and not ((kind is dict or kind is tuple) and not gc.is_tracked(thing)):
                continue
            if id(thing) in seen_ids:
                continue
            seen_ids.add(id(thing))
            if is_array:
                yield thing
            else:
                untracked.append(thing)
        things = untracked
