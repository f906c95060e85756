"""A layout: how an observation is arranged in the message that another project's server expects.

It is a tree of maps and lists. A string that starts with `$` is a slot, and anything else is sent as it is.
"""

import base64
import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from pydantic import JsonValue

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.protocols.observation import ARRAYS, IMAGES, Observation
from vlaprof.protocols.protocol import MAX_REQUEST_BYTES, Input, Protocol

_KINDS = ("$image", "$state", "$array", "$instruction", "$ones", "$json")
_DTYPES = ("uint8", "uint16", "int32", "int64", "bool", "float16", "float32", "float64")
_FORMS = ("png", "jpeg", "list")
_MOST_NODES = 2000


@dataclass(frozen=True)
class _Slot:
    kind: str
    argument: str = ""
    """The name of a camera, an array or a part of the state, or the JSON of a constant."""
    values: tuple[int, int] | None = None
    channels_first: bool = False
    latest: bool = False
    dtype: str | None = None
    axes: tuple[int, ...] = ()
    form: str | None = None

    def fill(self, observation: Observation) -> Any:
        if self.kind == "$instruction":
            return observation["instruction"]
        if self.kind == "$json":
            return json.loads(self.argument)
        array = self._array(observation)
        if self.form in ("png", "jpeg"):
            # PNG's default level is several times slower, for the same pixels.
            Image.fromarray(array.squeeze()).save(stream := io.BytesIO(), self.form, compress_level=1, quality=95)
            return base64.b64encode(stream.getbuffer()).decode()
        array = np.ascontiguousarray(np.broadcast_to(array, (*self.axes, *array.shape)), self.dtype)
        return array.tolist() if self.form == "list" else array

    def _array(self, observation: Observation) -> np.ndarray:
        if self.kind == "$ones":
            return np.ones((), np.float32)
        array: np.ndarray
        if self.kind == "$state":
            state = observation["state"]
            array = (
                state[self.argument]
                if self.argument
                else np.concatenate([*state.values()], -1)
                if isinstance(state, dict)
                else state
            )
            array = array[..., slice(*self.values or (None,))]
        else:
            array = (observation["images"] if self.kind == "$image" else observation["arrays"])[self.argument]
        array = array[-1] if self.latest else array
        array = np.moveaxis(array, -1, -3) if self.channels_first else array
        is_scaled = self.kind == "$image" and array.dtype == np.uint8 and (self.dtype or "").startswith("float")
        return array / np.float32(255) if is_scaled else array


class Layout:
    def __init__(self, protocol: Protocol) -> None:
        self._slots: list[_Slot] = []
        self._nodes = 0
        self._names = {
            "$image": list(protocol.cameras or {}),
            "$state": list(protocol.state or {}),
            "$array": list(protocol.arrays or {}),
        }
        self._inputs, self._history = protocol.inputs(), protocol.history
        self._tree = self._compile(protocol.layout)
        for kind, what in (("$image", "camera"), ("$array", "array")):
            if unsent := [name for name in self._names[kind] if name not in {slot.argument for slot in self._of(kind)}]:
                raise InputError(
                    f"The layout does not send the {what} '{unsent[0]}'. Add `{kind} {unsent[0]}`, or drop it."
                )
        whole = sum((protocol.state or {}).values()) or protocol.state_dim or 0
        ends = [(slot.values or (0, whole))[1] for slot in self._of("$state") if not slot.argument]
        self.state_dim = max(ends + [whole] * bool(protocol.state), default=0)
        """How many of the state's values are sent."""
        if sum(self._size_bytes(slot) for slot in self._slots) > MAX_REQUEST_BYTES:
            raise InputError(f"The layout makes a request above the limit of {MAX_REQUEST_BYTES // 2**20} MiB.")

    def fill(self, observation: Observation) -> dict[str, Any]:
        message: dict[str, Any] = _fill(self._tree, observation)
        return message

    def _of(self, kind: str) -> Iterator[_Slot]:
        return (slot for slot in self._slots if slot.kind == kind)

    def _input_of(self, slot: _Slot) -> Input | None:
        group = {"$image": IMAGES, "$array": ARRAYS}.get(slot.kind)
        return self._inputs.get(f"{group}.{slot.argument}")

    def _size_bytes(self, slot: _Slot) -> float:
        own = self._input_of(slot)
        count = math.prod(own.sent_shape) if own else self.state_dim if slot.kind == "$state" else 1
        return float(count * np.dtype(slot.dtype or "uint8").itemsize * np.prod(slot.axes, dtype=float))

    def _compile(self, node: JsonValue) -> Any:
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise InputError(f"The layout has more than {_MOST_NODES} entries.")
        if isinstance(node, dict):
            return {key: self._compile(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self._compile(value) for value in node]
        if isinstance(node, str) and re.fullmatch(r"true|false|-?\d+(\.\d+)?", node, re.IGNORECASE):
            raise InputError(f'In a layout, write `$json {node.lower()}` for the value, or `$json "{node}"` for text.')
        if not isinstance(node, str) or not node.startswith("$"):
            return node
        try:
            self._slots.append(self._parse(node))
        except ValueError as error:
            raise InputError(f"In the layout's `{node}`: {error}.") from error
        return self._slots[-1]

    def _parse(self, text: str) -> _Slot:
        kind, _, rest = text.strip().partition(" ")
        rest = rest.strip()
        if kind not in _KINDS:
            raise ValueError(f"there is no slot {kind}{suggest(kind, _KINDS)}")
        if kind == "$json":
            json.loads(rest)
            return _Slot(kind, rest)
        slot = _Slot(kind)
        # The longest match, since a name may hold spaces.
        names = self._names.get(kind, [])
        if name := max((name for name in names if f"{rest} ".startswith(f"{name} ")), key=len, default=None):
            slot, rest = _Slot(kind, name), rest.removeprefix(name)
        elif kind in ("$image", "$array"):
            raise ValueError(
                f"the protocol has no such {'camera' if kind == '$image' else 'array'}{suggest(rest, names)}"
            )
        for word in rest.lower().split():
            slot = _with_word(slot, word)
        history = own.history if (own := self._input_of(slot)) else self._history if kind == "$state" else None
        slot = replace(slot, latest=slot.latest and bool(history))
        if slot.form in ("png", "jpeg"):
            if slot != _Slot("$image", slot.argument, latest=slot.latest, form=slot.form):
                raise ValueError(f"{slot.form} goes with an $image and no other word")
            kinds = [(3, "uint8"), (1, "uint8"), *[(1, "uint16"), (4, "uint8")] * (slot.form == "png")]
            if (history and not slot.latest) or (own and (own.shape[2], own.dtype) not in kinds):
                raise ValueError(f"a {slot.form} file cannot hold {own}{'; add `latest`' * bool(history)}")
        return slot


def _with_word(slot: _Slot, word: str) -> _Slot:
    if slot.kind == "$instruction":
        raise ValueError("$instruction takes no words; put it in [brackets] for a list")
    if word in _DTYPES:
        return replace(slot, dtype=word)
    if word == "latest":
        return replace(slot, latest=True)
    if word in _FORMS:
        return replace(slot, form=word)
    if word in ("chw", "hwc") and slot.kind == "$image":
        return replace(slot, channels_first=word == "chw")
    if (span := re.fullmatch(r"(\d{1,4}):(\d{1,4})", word)) and slot.kind == "$state" and int(span[1]) < int(span[2]):
        return replace(slot, values=(int(span[1]), int(span[2])))
    if re.fullmatch(r"axes=[1-9]\d*(x[1-9]\d*){0,4}", word):
        return replace(slot, axes=tuple(int(size) for size in word.removeprefix("axes=").split("x")))
    raise ValueError(f"'{word}' is not one of chw, latest, START:END, axes=1x2, {', '.join(_DTYPES + _FORMS)}")


def _fill(node: Any, observation: Observation) -> Any:
    if isinstance(node, dict):
        return {key: _fill(value, observation) for key, value in node.items()}
    if isinstance(node, list):
        return [_fill(value, observation) for value in node]
    return node.fill(observation) if isinstance(node, _Slot) else node
