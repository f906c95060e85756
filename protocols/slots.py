"""A slot of a layout, such as `$image top chw float32`: how it is read, and the value that it stands for."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vlaprof.common.validation import suggest
from vlaprof.protocols.image_files import encode_image
from vlaprof.protocols.observation import ARRAYS, IMAGES, Observation
from vlaprof.protocols.protocol import Input, Protocol

_KINDS = ("$image", "$state", "$array", "$instruction", "$ones", "$json")
_DTYPES = ("uint8", "uint16", "int32", "int64", "bool", "float16", "float32", "float64")
_FORMS = ("png", "jpeg", "list")
# The pixels that each image format can hold, as pairs of channels and a dtype.
IMAGE_FORMATS = {
    "jpeg": {(3, "uint8"), (1, "uint8")},
    "png": {(3, "uint8"), (1, "uint8"), (1, "uint16"), (4, "uint8")},
}
NAMED_KINDS = {"$image": "camera", "$array": "array"}
"""The kinds of slot that must name one of the protocol's inputs, and what such an input is called."""


@dataclass(frozen=True)
class Slot:
    kind: str
    argument: str = ""
    """The name of a camera, an array or a part of the state, or the JSON of a constant."""
    state_range: slice | None = None
    channels_first: bool = False
    latest: bool = False
    """Whether only the last step of a history is sent."""
    dtype: str | None = None
    axes: tuple[int, ...] = ()
    """The sizes of added leading axes, along which the array is repeated."""
    form: str | None = None

    def fill(self, observation: Observation) -> Any:
        if self.kind == "$instruction":
            return observation["instruction"]
        if self.kind == "$json":
            return json.loads(self.argument)
        array = self._array(observation)
        if self.form in IMAGE_FORMATS:
            return encode_image(array, self.form)
        array = np.ascontiguousarray(np.broadcast_to(array, (*self.axes, *array.shape)), self.dtype)
        return array.tolist() if self.form == "list" else array

    def _array(self, observation: Observation) -> np.ndarray:
        if self.kind == "$ones":
            return np.ones((), np.float32)
        if self.kind == "$state":
            array = self._state(observation)
        elif self.kind == "$image":
            array = observation["images"][self.argument]
        else:
            array = observation["arrays"][self.argument]
        if self.latest:
            array = array[-1]
        if self.channels_first:
            array = np.moveaxis(array, -1, -3)
        wants_floats = self.dtype is not None and self.dtype.startswith("float")
        if self.kind == "$image" and array.dtype == np.uint8 and wants_floats:
            array = array / np.float32(255)
        return array

    def _state(self, observation: Observation) -> np.ndarray:
        state = observation["state"]
        array: np.ndarray
        if self.argument:
            array = state[self.argument]
        elif isinstance(state, dict):
            array = np.concatenate(list(state.values()), axis=-1)
        else:
            array = state
        if self.state_range is None:
            return array
        return array[..., self.state_range]


def parse_slot(text: str, protocol: Protocol) -> Slot:
    """Raises ValueError, with the reason, for a slot that is wrong or that the protocol cannot fill."""
    kind, _, rest = text.strip().partition(" ")
    rest = rest.strip()
    if kind not in _KINDS:
        raise ValueError(f"there is no slot {kind}{suggest(kind, _KINDS)}")
    if kind == "$json":
        # This raises for malformed JSON now, and not at the first request.
        json.loads(rest)
        return Slot(kind, rest)

    names = input_names(kind, protocol)
    name = _name_at_start(rest, names)
    if not name and kind in NAMED_KINDS:
        raise ValueError(f"the protocol has no such {NAMED_KINDS[kind]}{suggest(rest, names)}")
    slot = Slot(kind, name)
    for word in rest.removeprefix(name).lower().split():
        slot = _with_word(slot, word)
    if not _has_history(slot, protocol):
        slot = replace(slot, latest=False)
    if slot.form in IMAGE_FORMATS:
        _check_image_file(slot, slot.form, protocol)
    return slot


def input_names(kind: str, protocol: Protocol) -> list[str]:
    """The names that may follow a kind of slot."""
    if kind == "$image":
        return list(protocol.cameras or {})
    if kind == "$state":
        return list(protocol.state or {})
    if kind == "$array":
        return list(protocol.arrays or {})
    return []


def named_input(slot: Slot, protocol: Protocol) -> Input:
    """The camera or the array that a slot of one of the NAMED_KINDS sends."""
    group = IMAGES if slot.kind == "$image" else ARRAYS
    return protocol.inputs()[f"{group}.{slot.argument}"]


def _name_at_start(text: str, names: list[str]) -> str:
    """The longest of the names that the text starts with, since a name may hold spaces. Empty if there is none."""
    matches = [name for name in names if text == name or text.startswith(f"{name} ")]
    return max(matches, key=len, default="")


def _with_word(slot: Slot, word: str) -> Slot:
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
    span = re.fullmatch(r"(\d{1,4}):(\d{1,4})", word)
    if span and slot.kind == "$state" and int(span[1]) < int(span[2]):
        return replace(slot, state_range=slice(int(span[1]), int(span[2])))
    if re.fullmatch(r"axes=[1-9]\d*(x[1-9]\d*){0,4}", word):
        return replace(slot, axes=tuple(int(size) for size in word.removeprefix("axes=").split("x")))
    raise ValueError(f"'{word}' is not one of chw, latest, START:END, axes=1x2, {', '.join(_DTYPES + _FORMS)}")


def _has_history(slot: Slot, protocol: Protocol) -> bool:
    if slot.kind in NAMED_KINDS:
        return named_input(slot, protocol).history is not None
    return slot.kind == "$state" and protocol.history is not None


def _check_image_file(slot: Slot, image_format: str, protocol: Protocol) -> None:
    if slot.kind != "$image" or slot.channels_first or slot.dtype or slot.axes:
        raise ValueError(f"{image_format} goes with an $image and no other word")
    camera = named_input(slot, protocol)
    channels = camera.shape[2]
    is_one_frame = slot.latest or not camera.history
    if is_one_frame and (channels, camera.dtype) in IMAGE_FORMATS[image_format]:
        return
    advice = "" if is_one_frame else "; add `latest`"
    raise ValueError(f"a {image_format} file cannot hold {camera}{advice}")
