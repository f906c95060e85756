"""Takes an observation out of a message that is arranged as the protocol's layout says. It undoes `Layout.fill`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprof.common.errors import InputError
from vlaprof.protocols.control import Resolved
from vlaprof.protocols.image_files import decode_image
from vlaprof.protocols.layout import Layout, Place
from vlaprof.protocols.message_values import as_input, as_instruction, as_numbers, refusal
from vlaprof.protocols.observation import ARRAYS, IMAGES, STATE, Observation, nested
from vlaprof.protocols.protocol import Input, Protocol
from vlaprof.protocols.slots import IMAGE_FORMATS, NAMED_KINDS, Slot, named_input


class LayoutReader:
    def __init__(self, resolved: Resolved) -> None:
        """Raises InputError if such a message would not hold all of the policy's inputs."""
        protocol = resolved.protocol
        layout = Layout(protocol)
        if resolved.sources["state_dim"] == "default":
            protocol = protocol.changed(state_dim=layout.state_dim)
        self.protocol = protocol
        self.slots = {place: slot for place, slot in layout.slots.items() if slot.kind not in ("$json", "$ones")}
        self._refuse_a_part_of_a_history()
        self._require_the_whole_state()

    def expected(self) -> list[str]:
        return [f"{_name_of(place)!r} ({self._describe(slot)})" for place, slot in self.slots.items()]

    def read(self, message: Any) -> Observation:
        arrays = {}
        state = np.zeros(self._state_input(self.protocol.state_dim or 0).sent_shape, np.float32)
        instruction = self.protocol.stated_instruction
        for place, slot in self.slots.items():
            value = _find(message, place)
            if value is None and slot.kind == "$instruction":
                continue
            if value is None:
                raise refusal(f"The observation has no {_name_of(place)!r}", self.expected(), message)
            try:
                if slot.kind == "$instruction":
                    instruction = as_instruction(value)
                elif slot.kind == "$state":
                    span = self._state_span(slot)
                    state[..., span.start : span.stop] = self._array(slot, value)
                else:
                    group = IMAGES if slot.kind == "$image" else ARRAYS
                    arrays[f"{group}.{slot.argument}"] = self._array(slot, value)
            except ValueError as error:
                raise refusal(f"{_name_of(place)!r} is wrong: {error}", self.expected(), message) from error
        return nested(arrays | _state_arrays(state, self.protocol), instruction)

    def _array(self, slot: Slot, value: Any) -> np.ndarray:
        wanted = self._input(slot)
        if slot.form in IMAGE_FORMATS:
            return as_input(decode_image(value, *wanted.shape[:2]), wanted, is_image=True)
        array = as_numbers(value)
        if array.shape == () and self._sent_shape(slot) == (1,):
            array = array.reshape(1)
        if array.shape != self._sent_shape(slot):
            raise ValueError("it has another shape")
        array = array[(0,) * len(slot.axes)]
        if slot.channels_first:
            array = np.moveaxis(array, -3, -1)
        is_image = slot.kind == "$image"
        if is_image and array.dtype.kind == "f" and (slot.dtype or "").startswith("float"):
            array = _from_float_pixels(array, wanted.dtype)
        return as_input(array, wanted, is_image)

    def _input(self, slot: Slot) -> Input:
        if slot.kind in NAMED_KINDS:
            return named_input(slot, self.protocol)
        return self._state_input(len(self._state_span(slot)))

    def _state_input(self, width: int) -> Input:
        return Input((width,), "float32", self.protocol.history)

    def _state_span(self, slot: Slot) -> range:
        """The slot's values within the whole state, whose parts are laid end to end."""
        span = range(self.protocol.state_dim or 0)
        if slot.argument:
            span = _part_spans(self.protocol)[slot.argument]
        return span[slot.state_range] if slot.state_range else span

    def _sent_shape(self, slot: Slot) -> tuple[int, ...]:
        shape = self._input(slot).sent_shape
        if slot.channels_first:
            shape = (*shape[:-3], shape[-1], shape[-3], shape[-2])
        return (*slot.axes, *shape)

    def _describe(self, slot: Slot) -> str:
        if slot.kind == "$instruction":
            return "text, optional"
        described = str(Input(self._sent_shape(slot), slot.dtype or self._input(slot).dtype, None))
        if slot.form in IMAGE_FORMATS:
            return f"{described}, as a {slot.form} file in base64"
        return described

    def _refuse_a_part_of_a_history(self) -> None:
        for place, slot in self.slots.items():
            if slot.latest:
                raise InputError(
                    f"The policy takes a history, and the layout's '{_name_of(place)}' has only its latest step. "
                    "Leave out `latest`, and have the robot send every step."
                )

    def _require_the_whole_state(self) -> None:
        width = self.protocol.state_dim or 0
        missing = set(range(width))
        for place, slot in self.slots.items():
            if slot.kind != "$state":
                continue
            span = self._state_span(slot)
            if slot.state_range and len(span) < slot.state_range.stop - slot.state_range.start:
                raise InputError(f"The layout's '{_name_of(place)}' reaches past the state, which has {width} values.")
            missing.difference_update(span)
        if missing:
            raise InputError(
                f"The policy's state has {width} values, and the layout leaves out {len(missing)} of them, from "
                f"number {min(missing)}. Add a `$state START:END` for those."
            )


def _from_float_pixels(pixels: np.ndarray, dtype: str) -> np.ndarray:
    if dtype.startswith("float"):
        return pixels
    if dtype == "uint8":
        pixels = pixels * np.float32(255)
    rounded: np.ndarray = np.rint(pixels)
    if dtype == "uint8" and not (rounded.min() >= 0 and rounded.max() <= 255):
        raise ValueError("its pixels must run from 0 to 1")
    return rounded.astype(np.int64)


def _part_spans(protocol: Protocol) -> dict[str, range]:
    spans = {}
    start = 0
    for name, width in (protocol.state or {}).items():
        spans[name] = range(start, start + width)
        start += width
    return spans


def _state_arrays(state: np.ndarray, protocol: Protocol) -> dict[str, np.ndarray]:
    if not protocol.state:
        return {STATE: state}
    spans = _part_spans(protocol)
    return {f"{STATE}.{name}": state[..., span.start : span.stop].copy() for name, span in spans.items()}


def _find(node: Any, place: Place) -> Any:
    for step in place:
        if isinstance(step, str) and isinstance(node, Mapping):
            node = node.get(step)
        elif isinstance(step, int) and isinstance(node, list) and step < len(node):
            node = node[step]
        else:
            return None
    return node


def _name_of(place: Place) -> str:
    return ".".join(map(str, place))
