"""A layout: how an observation is arranged in the message of another project's server or client.

It is a tree of maps and lists. A string that starts with `$` is a slot, and anything else is sent as it is.
"""

import math
import re
from typing import Any

import numpy as np
from pydantic import JsonValue

from vlaprof.common.errors import InputError
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import MAX_REQUEST_BYTES, Protocol
from vlaprof.protocols.slots import NAMED_KINDS, Slot, input_names, named_input, parse_slot

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a message."""

_MOST_NODES = 2000
# A protocol's file gives every scalar as text, so these would not reach the server as the values that they look like.
_LOOKS_LIKE_A_VALUE = re.compile(r"true|false|-?\d+(\.\d+)?", re.IGNORECASE)


class Layout:
    def __init__(self, protocol: Protocol) -> None:
        """Raises InputError if the protocol's layout is wrong, or does not fit its inputs."""
        self._protocol = protocol
        self.slots: dict[Place, Slot] = {}
        self._nodes = 0
        self._tree = self._compile(protocol.layout, ())
        self._check_that_all_inputs_are_sent()
        self.state_dim = self._count_state_values()
        """How many of the state's values are sent."""
        if sum(self._size_bytes(slot) for slot in self.slots.values()) > MAX_REQUEST_BYTES:
            raise InputError(f"The layout makes a request above the limit of {MAX_REQUEST_BYTES // 2**20} MiB.")

    def fill(self, observation: Observation) -> dict[str, Any]:
        message: dict[str, Any] = _fill(self._tree, observation)
        return message

    def _compile(self, node: JsonValue, place: Place) -> Any:
        """The same tree, with a Slot in place of each slot's text."""
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise InputError(f"The layout has more than {_MOST_NODES} entries.")
        if isinstance(node, dict):
            return {key: self._compile(value, (*place, key)) for key, value in node.items()}
        if isinstance(node, list):
            return [self._compile(value, (*place, index)) for index, value in enumerate(node)]
        if not isinstance(node, str):
            return node
        if _LOOKS_LIKE_A_VALUE.fullmatch(node):
            raise InputError(f'In a layout, write `$json {node.lower()}` for the value, or `$json "{node}"` for text.')
        if not node.startswith("$"):
            return node
        try:
            slot = parse_slot(node, self._protocol)
        except ValueError as error:
            raise InputError(f"In the layout's `{node}`: {error}.") from error
        self.slots[place] = slot
        return slot

    def _check_that_all_inputs_are_sent(self) -> None:
        for kind, what in NAMED_KINDS.items():
            sent = {slot.argument for slot in self.slots.values() if slot.kind == kind}
            for name in input_names(kind, self._protocol):
                if name not in sent:
                    raise InputError(f"The layout does not send the {what} '{name}'. Add `{kind} {name}`, or drop it.")

    def _count_state_values(self) -> int:
        """A state with named parts keeps its width. A flat one ends where the last range of it does."""
        if self._protocol.state:
            whole_width = sum(self._protocol.state.values())
            count = whole_width
        else:
            whole_width = self._protocol.state_dim or 0
            count = 0
        for slot in self.slots.values():
            if slot.kind == "$state" and not slot.argument:
                end = whole_width if slot.state_range is None else slot.state_range.stop
                count = max(count, end)
        return count

    def _size_bytes(self, slot: Slot) -> int:
        """An estimate, which guards against a request that cannot fit in memory."""
        if slot.kind in NAMED_KINDS:
            values = math.prod(named_input(slot, self._protocol).sent_shape)
        elif slot.kind == "$state":
            values = self.state_dim
        else:
            values = 1
        return values * math.prod(slot.axes) * np.dtype(slot.dtype or "uint8").itemsize


def _fill(node: Any, observation: Observation) -> Any:
    if isinstance(node, Slot):
        return node.fill(observation)
    if isinstance(node, dict):
        return {key: _fill(value, observation) for key, value in node.items()}
    if isinstance(node, list):
        return [_fill(value, observation) for value in node]
    return node
