"""Tells whether a module's attributes have changed. A converted copy of the module would miss such a change."""

import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from vlaprof.servers.breakdown.naming import attributes_of, is_module

_MOST_DEPTH = 4
_MOST_ITEMS = 1000
_PLAIN = (bool, int, float, str, bytes, type(None))


@dataclass(frozen=True)
class State:
    module: Any
    marks: list[Any]
    kept: list[Any]
    """The objects whose ids are among the marks. While they are kept, no new object can get the same id."""

    def has_changed(self) -> bool:
        return state_of(self.module).marks != self.marks


States = list[State]


def states_of(modules: Iterable[Any]) -> States:
    return [state_of(module) for module in modules]


def changed_modules(states: States) -> list[Any]:
    return [state.module for state in states if state.has_changed()]


def state_of(module: Any) -> State:
    """It covers the module's own attributes and what they hold, and not the modules inside it."""
    values = list(_values_in(attributes_of(module), depth=0))
    return State(module, [_mark(value) for value in values], values)


def _values_in(thing: Any, depth: int) -> Iterator[Any]:
    kind = type(thing)
    if issubclass(kind, (*_PLAIN, np.ndarray, np.generic)) or _is_tensor(thing):
        yield thing
        return
    if depth >= _MOST_DEPTH or is_module(thing) or issubclass(kind, type | ModuleType) or inspect.isroutine(thing):
        return
    if issubclass(kind, dict):
        members = thing.values()
    elif issubclass(kind, list | tuple | deque | set):
        members = thing
    else:
        members = attributes_of(thing).values()
    if len(members) > _MOST_ITEMS:
        yield len(members)
        return
    for member in list(members):
        yield from _values_in(member, depth + 1)


def _mark(value: Any) -> Any:
    if _is_tensor(value):
        # torch counts the writes to a tensor, except to one that was made in inference mode.
        return id(value), None if value.is_inference() else value._version
    if isinstance(value, np.ndarray):
        return id(value), value.ravel()[:_MOST_ITEMS].tobytes()
    # As text, NaN equals itself.
    return repr(value)


def _is_tensor(thing: Any) -> bool:
    return issubclass(type(thing), sys.modules["torch"].Tensor)
