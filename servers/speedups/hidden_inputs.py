"""What a module's Python code can read besides its arguments. A converted copy has these frozen, so they are watched.

They are its attributes, those of the modules and objects in it, and the globals and closures of the user's own methods
and hooks.
"""

import functools
import logging
import operator
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from vlaprof.servers.breakdown.naming import attributes_of, is_module

# This counts the objects on a path since the last torch module.
_MOST_DEPTH = 6
_MOST_ITEMS = 1000
_MOST_VALUES_COMPARED = 100_000
_PLAIN = (bool, int, float, str, bytes, type(None), Enum, np.generic)
# Every torch module has these. They are most of the containers, and each is looked into at every call.
_NOT_FOR_INFERENCE = (
    "_backward_hooks", "_backward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks", "_non_persistent_buffers_set",
    "_forward_hooks_with_kwargs", "_forward_hooks_always_called", "_forward_pre_hooks_with_kwargs",
)  # fmt: skip
_OUR_WRAPPERS = tuple(str(Path(__file__).parents[1] / folder) for folder in ("speedups", "breakdown"))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@dataclass(frozen=True)
class _Variables:
    """Some names in a namespace, or the cells of a closure, as a container of what they hold now."""

    namespace: Mapping[str, Any]
    names: Sequence[str]
    cells: Sequence[CellType] = ()

    def __iter__(self) -> Iterator[Any]:
        yield from map(self.namespace.get, self.names)
        for cell in self.cells:
            with suppress(ValueError):
                yield cell.cell_contents


class HiddenInputs:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._collect()

    def key(self) -> Hashable:
        """Equal whenever all of them are. It is cheap while none has been touched."""
        members = list(chain.from_iterable(self._containers))
        are_the_same = len(members) == len(self.members) and all(map(operator.is_, members, self.members))
        if not are_the_same or self._writes() != self._writes_then:
            self._collect()
        return self._key

    def _collect(self) -> None:
        self._containers: list[Iterable[Any]] = []
        self._tensors: list[Any] = []
        self._uncounted: list[Any] = []
        self._marks: list[Hashable] = []
        self._depths: dict[int, int] = {}
        self._visit(self._module, depth=0)
        self.members = list(chain.from_iterable(self._containers))
        """Whoever keeps a key keeps these too, so that no new tensor can get the address of an old one."""
        self._writes_then = self._writes()
        self._key = hash(tuple(self._marks))

    def _writes(self) -> tuple[list[Any], ...]:
        counted = [(tensor._version, tensor.data_ptr()) for tensor in self._tensors]
        return counted, [_contents(thing) for thing in self._uncounted]

    def _visit(self, thing: Any, depth: int) -> None:
        kind = type(thing)
        if issubclass(kind, _PLAIN):
            # As text, NaN equals itself.
            self._marks.append(repr(thing))
            return
        if is_module(thing):
            depth = 0
        # What was first reached by a longer path may not have been looked into as far.
        if self._depths.get(id(thing), _MOST_DEPTH + 1) <= depth:
            return
        # An export puts copies in the place of lists and dicts, so whether two of them are one must not matter.
        if not issubclass(kind, list | tuple | dict | set):
            self._depths[id(thing)] = depth
        torch = sys.modules["torch"]
        if issubclass(kind, torch.Tensor):
            self._visit_tensor(thing)
        elif issubclass(kind, np.ndarray | np.random.Generator | np.random.RandomState | random.Random):
            self._uncounted.append(thing)
            self._marks.append(_contents(thing))
        elif issubclass(kind, torch.Generator):
            self._marks.append(_contents(thing.get_state()))
        elif is_module(thing):
            self._marks.append(id(thing))
            for name in _NOT_FOR_INFERENCE:
                self._depths[id(attributes_of(thing).get(name))] = 0
            self._visit_members(thing, depth=0)
        elif depth < _MOST_DEPTH:
            self._visit_members(thing, depth + 1)

    def _visit_tensor(self, tensor: Any) -> None:
        is_small = tensor.is_cpu and tensor.numel() <= _MOST_VALUES_COMPARED
        is_comparable = is_small and type(tensor) is sys.modules["torch"].Tensor
        # torch counts the writes to a tensor, except to one that was made in inference mode.
        if not tensor.is_inference():
            self._tensors.append(tensor)
        elif is_comparable:
            self._uncounted.append(tensor)
        if is_comparable:
            self._marks.append(_contents(tensor))
        else:
            self._marks.append((tensor.data_ptr(), None if tensor.is_inference() else tensor._version))

    def _visit_members(self, thing: Any, depth: int) -> None:
        if type(thing) is FunctionType and not thing.__code__.co_filename.startswith(_OUR_WRAPPERS):
            self._marks.append(id(thing.__code__))
        for container in _containers_in(thing):
            members = list(container)
            if len(members) > _MOST_ITEMS:
                continue
            self._containers.append(container)
            for member in members:
                self._visit(member, depth)


def _containers_in(thing: Any) -> list[Iterable[Any]]:
    kind = type(thing)
    if issubclass(kind, dict):
        return [dict.keys(thing), dict.values(thing)] if kind is dict and thing else [dict.values(thing)]
    if issubclass(kind, list | tuple | deque | set):
        return [thing]
    if kind is FunctionType:
        return _variables_of(thing)
    if kind is MethodType:
        return [(thing.__self__, thing.__func__)]
    if kind is functools.partial:
        return [(thing.func, thing.args, thing.keywords)]
    if issubclass(kind, type):
        return [vars(each).values() for each in thing.__mro__ if _is_the_users(sys.modules.get(each.__module__))]
    if issubclass(kind, ModuleType | logging.Logger):
        return []
    return [attributes_of(thing).values(), (kind,)]


def _variables_of(function: FunctionType) -> list[Iterable[Any]]:
    if not _is_the_users_file(function.__code__.co_filename):
        # A library's decorator, such as no_grad, may have the user's function inside.
        is_ours = function.__code__.co_filename.startswith(_OUR_WRAPPERS)
        return [] if is_ours else [_Variables(vars(function), ["__wrapped__"])]
    names = _names_in(function.__code__)
    used_globals = [name for name in names if name in function.__globals__]
    variables: list[Iterable[Any]] = [_Variables(function.__globals__, used_globals, function.__closure__ or ())]
    for name in used_globals:
        imported = function.__globals__[name]
        if type(imported) is ModuleType and _is_the_users(imported):
            variables.append(_Variables(vars(imported), [each for each in names if each in vars(imported)]))
    return variables


def _names_in(code: CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


def _is_the_users(module: ModuleType | None) -> bool:
    return module is not None and _is_the_users_file(vars(module).get("__file__") or "")


def _is_the_users_file(file: str) -> bool:
    return bool(file) and "-packages/" not in file and not file.startswith((_STANDARD_LIBRARY, *_OUR_WRAPPERS))


def _contents(thing: Any) -> Hashable:
    if isinstance(thing, np.ndarray):
        return thing.flat[:_MOST_VALUES_COMPARED].tobytes()
    if isinstance(thing, np.random.Generator):
        return repr(thing.bit_generator.state)
    if isinstance(thing, np.random.RandomState):
        return repr(thing.get_state())
    if isinstance(thing, random.Random):
        return thing.getstate()
    return tuple(thing.shape), bytes_of(thing).tobytes()


def bytes_of(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().contiguous().reshape(-1).view(sys.modules["torch"].uint8))
