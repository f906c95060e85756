"""Finds the modules and other objects in a policy, and names each by the path of attributes that leads to it."""

import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MethodType, ModuleType
from typing import Any

_MOST_OBJECTS = 50_000
# This counts the objects on a path that are not torch modules.
_MOST_DEPTH = 6
_MOST_ITEMS = 256
_CONTAINERS = (list, tuple, dict)


def is_module(thing: object) -> bool:
    torch = sys.modules.get("torch")
    # `isinstance` could run the code of a proxy object.
    return torch is not None and issubclass(type(thing), torch.nn.Module)


def attributes_of(thing: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(thing, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def child_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def parent_path(path: str) -> str:
    return path.rpartition(".")[0]


def path_prefixes(path: str) -> list[str]:
    """For `a.b.c`, these are `a`, `a.b` and `a.b.c`."""
    names = path.split(".")
    return [".".join(names[:length]) for length in range(1, len(names) + 1)]


@dataclass(frozen=True)
class Named:
    thing: Any
    path: str


class Names:
    def __init__(self, policy: object) -> None:
        self.policy = policy
        self.by_id: dict[int, Named] = {}
        self.copies: dict[str, int] = {}
        """The number of repeated layers that each path ending in `*` stands for."""
        self.add({"": policy})

    def modules(self) -> list[Named]:
        return [named for named in self.by_id.values() if is_module(named.thing)]

    def add(self, roots: Mapping[str, Any]) -> None:
        """The search is breadth first, so that a module with two paths gets the shorter."""
        waiting = deque((thing, path, 0) for path, thing in roots.items())
        while waiting and len(self.by_id) < _MOST_OBJECTS:
            thing, path, depth = waiting.popleft()
            if id(thing) in self.by_id:
                continue
            self.by_id[id(thing)] = Named(thing, path)
            children = dict(_children(thing))
            layer_count = _count_repeated_layers(children)
            if layer_count:
                self.copies[child_path(path, "*")] = layer_count
            for name, child in children.items():
                path_of_child = _path_of_child(path, name, has_repeated_layers=layer_count > 0)
                if is_module(child):
                    waiting.append((child, path_of_child, depth))
                elif depth < _MOST_DEPTH:
                    waiting.append((child, path_of_child, depth + 1))


def _count_repeated_layers(children: Mapping[str, Any]) -> int:
    """The count is 0 unless the numbered children are several modules of one class."""
    numbered = [child for name, child in children.items() if name.isdigit()]
    classes = {type(child) for child in numbered}
    if len(numbered) > 1 and len(classes) == 1 and is_module(numbered[0]):
        return len({id(child) for child in numbered})
    return 0


def _path_of_child(path: str, name: str, *, has_repeated_layers: bool) -> str:
    # torch.compile keeps a module under this name, which the user did not write.
    if name == "_orig_mod":
        return path
    if has_repeated_layers and name.isdigit():
        return child_path(path, "*")
    return child_path(path, name)


def _children(thing: Any) -> Iterator[tuple[str, Any]]:
    for name, child in _members(thing):
        if _may_hold_modules(name, child):
            yield str(name), child


def _members(thing: Any) -> list[tuple[Any, Any]]:
    if type(thing) in _CONTAINERS:
        if len(thing) > _MOST_ITEMS:
            return []
        return list(thing.items() if isinstance(thing, dict) else enumerate(thing))
    attributes = attributes_of(thing)
    submodules = attributes.get("_modules", {}) if is_module(thing) else {}
    others = [(name, value) for name, value in attributes.items() if name != "_modules"]
    return [*submodules.items(), *others]


def _may_hold_modules(name: object, thing: Any) -> bool:
    if issubclass(type(thing), type | ModuleType | MethodType) or inspect.isfunction(thing):
        return False
    if type(thing) in _CONTAINERS:
        return len(thing) > 0 and name != "_parameters"
    return bool(attributes_of(thing))
