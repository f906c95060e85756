"""The outline of what `torch.save` wrote, from the pickle's opcodes. Nothing in it is imported, called or built."""

import pickletools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

_MOST_OPCODES = 3_000_000


@dataclass(eq=False, repr=False)
class Node:
    """Stands for any container or object."""

    entries: dict[Any, Any] = field(default_factory=dict)
    """A mapping's keys and values."""
    parts: list[Any] = field(default_factory=list)
    """A sequence's items, or what an object is made from."""


@dataclass(frozen=True)
class SavedTensor:
    storage_key: str
    storage_type: str
    storage_elements: int
    shape: tuple[int, ...]


def read_outline(stream: IO[bytes]) -> Any:
    """Raises ValueError if it is not a whole pickle."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    try:
        for number, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if number > _MOST_OPCODES:
                raise ValueError("The pickle is too long.")
            if opcode.name == "STOP":
                break
            if opcode.name == "MARK":
                marks.append(len(stack))
            elif opcode.name == "MEMOIZE":
                memo[len(memo)] = stack[-1]
            elif opcode.name.endswith("PUT"):
                memo[argument] = stack[-1]  # type: ignore[index]
            elif opcode.name.endswith("GET"):
                stack.append(memo[argument])  # type: ignore[index]
            else:
                taken = _take(opcode, stack, marks)
                if opcode.stack_after:
                    stack.append(_result(opcode.name, argument, taken))
        return stack[-1]
    except (LookupError, TypeError, AttributeError, MemoryError, OverflowError) as error:
        raise ValueError("The pickle is damaged.") from error


def _take(opcode: pickletools.OpcodeInfo, stack: list[Any], marks: list[int]) -> list[Any]:
    if pickletools.markobject in opcode.stack_before:
        start = marks.pop() - opcode.stack_before.index(pickletools.markobject)
    else:
        start = len(stack) - len(opcode.stack_before)
    taken = stack[start:]
    del stack[start:]
    return taken


def _result(name: str, argument: Any, taken: list[Any]) -> Any:
    if argument is not None:
        return argument
    if name == "STACK_GLOBAL":
        return " ".join(taken)
    if name in ("SETITEM", "SETITEMS"):
        taken[0].entries.update(zip(taken[1::2], taken[2::2], strict=True))
        return taken[0]
    if name in ("APPEND", "APPENDS", "ADDITEMS", "BUILD"):
        if isinstance(taken[0], Node):
            taken[0].parts += taken[1:]
        return taken[0]
    if name == "BINPERSID" and isinstance(taken[0], Node) and taken[0].parts[0] == "storage":
        _, storage_type, key, _, elements = taken[0].parts[:5]
        return SavedTensor(str(key), str(storage_type), int(elements), shape=(int(elements),))
    if name == "REDUCE" and str(taken[0]).startswith("torch._utils _rebuild_"):
        return _tensor(str(taken[0]), taken[1].parts)
    return Node(parts=taken)


def _tensor(function: str, arguments: list[Any]) -> Any:
    first = arguments[0]
    if not isinstance(first, SavedTensor):
        return Node(parts=arguments)
    if "_rebuild_parameter" in function:
        return first
    shape = tuple(int(size) for size in arguments[2].parts)
    return SavedTensor(first.storage_key, first.storage_type, first.storage_elements, shape)


def walk(start: Any, into_objects: bool = True) -> Iterator[Node | SavedTensor]:
    """Everything under `start`, or else only what mappings lead to."""
    waiting = [start]
    seen_ids = set()
    while waiting:
        thing = waiting.pop()
        if not isinstance(thing, Node | SavedTensor) or id(thing) in seen_ids:
            continue
        seen_ids.add(id(thing))
        yield thing
        if isinstance(thing, Node):
            waiting += thing.entries.values()
            if into_objects:
                waiting += thing.parts
