"""Takes an observation out of a message that has no layout, by the names of the policy's inputs.

The camera `top` is found as `images: {top: ...}`, `observation/top`, `observation.images.top` or `top`. No camera ever
stands in for one of another name.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprof.protocols.control import Resolved
from vlaprof.protocols.message_values import MessageError, as_input, as_instruction, as_numbers, leaves, refusal
from vlaprof.protocols.observation import IMAGES, STATE, Observation, nested
from vlaprof.protocols.protocol import Input

_GROUPS = re.compile(r"(observation[./])?((?P<group>images|state|arrays)[./])?(?P<name>.*)", re.DOTALL)
_INSTRUCTION_KEYS = ("prompt", "instruction", "task")


class NameReader:
    def __init__(self, resolved: Resolved, instruction_key: str, advice: str = "") -> None:
        """`instruction_key` and `advice` are for the words of a refusal."""
        self.protocol = resolved.protocol
        self._instruction_key = instruction_key
        self._advice = advice
        # Where neither the policy nor the protocol states an input, the policy gets what was sent.
        self._takes_any_cameras = self.protocol.is_plain and resolved.sources["cameras"] == "default"
        self._takes_any_state = self.protocol.is_plain and resolved.sources["state_dim"] == "default"
        self._inputs = self.protocol.inputs()
        if self._takes_any_cameras:
            self._inputs = {key: each for key, each in self._inputs.items() if not key.startswith(IMAGES)}
        if self._takes_any_state:
            del self._inputs[STATE]

    def expected(self) -> list[str]:
        entries = [f"{key!r} ({wanted})" for key, wanted in self._inputs.items() if wanted.size_bytes]
        if self._takes_any_cameras:
            entries.insert(0, "'images.NAME' for each camera (height×width×3 uint8)")
        if self._takes_any_state:
            entries.append("'state' (a flat array)")
        return [*entries, f"{self._instruction_key!r} (text, optional)"]

    def read(self, message: Any) -> Observation:
        if not isinstance(message, Mapping):
            raise self._refusal("The observation is not a map of keys to values", message)
        sent = leaves(message)
        arrays = {}
        used = set()
        for key, wanted in (self._inputs | self._unstated_inputs(sent)).items():
            if not wanted.size_bytes:
                arrays[key] = np.zeros(wanted.sent_shape, wanted.dtype)
                continue
            sent_key = self._only_key_for(key, sent, message)
            used.add(sent_key)
            try:
                arrays[key] = _converted(sent[sent_key], wanted, is_image=key.startswith(IMAGES))
            except ValueError as error:
                raise self._refusal(f"{sent_key!r} is wrong: {error}", message) from error
        # A state under another name must not be dropped without a word.
        has_unused_arrays = any(isinstance(sent[key], np.ndarray) for key in sent.keys() - used)
        if self._takes_any_state and STATE not in arrays and has_unused_arrays:
            raise self._refusal("The observation has no 'state'", message)
        return nested(arrays, self._instruction(sent, message))

    def _unstated_inputs(self, sent: dict[str, Any]) -> dict[str, Input]:
        inputs = {}
        for sent_key, value in sent.items():
            group, name = _group_and_name(sent_key)
            shape = _shape_of(value)
            if self._takes_any_state and (group, name) == (None, STATE):
                inputs[STATE] = Input(shape[-1:] or (1,), "float32", None)
            if self._takes_any_cameras and (group == IMAGES or (group is None and len(shape) == 3)):
                inputs[f"{IMAGES}.{name}"] = Input(_rgb_shape(shape), "uint8", None)
        return inputs

    def _only_key_for(self, key: str, sent: dict[str, Any], message: Any) -> str:
        group, name = _group_and_name(key)
        matches = [each for each in sent if _group_and_name(each) == (group, name)]
        if not matches:
            matches = [each for each in sent if _group_and_name(each) == (None, name)]
        if not matches:
            raise self._refusal(f"The observation has no {key!r}", message)
        if len(matches) > 1:
            raise self._refusal(f"Both {matches[0]!r} and {matches[1]!r} stand for {key!r}", message)
        return matches[0]

    def _instruction(self, sent: dict[str, Any], message: Any) -> str:
        for key in (self._instruction_key, *_INSTRUCTION_KEYS):
            if sent.get(key) is not None:
                try:
                    return as_instruction(sent[key])
                except ValueError as error:
                    raise self._refusal(f"{key!r} is wrong: {error}", message) from error
        return self.protocol.stated_instruction

    def _refusal(self, problem: str, message: Any) -> MessageError:
        return refusal(problem, self.expected(), message, self._advice)


def _group_and_name(key: str) -> tuple[str | None, str]:
    match = _GROUPS.fullmatch(key)
    assert match
    return match["group"], match["name"]


def _shape_of(value: Any) -> tuple[int, ...]:
    try:
        return as_numbers(value).shape
    except ValueError:
        return ()


def _rgb_shape(sent_shape: tuple[int, ...]) -> tuple[int, ...]:
    """If what was sent is no RGB image, this is a shape that it does not have."""
    if len(sent_shape) != 3 or 0 in sent_shape:
        return (1, 1, 3)
    if sent_shape[0] == 3 and sent_shape[2] != 3:
        return (*sent_shape[1:], 3)
    return (*sent_shape[:2], 3)


def _converted(value: Any, wanted: Input, is_image: bool) -> np.ndarray:
    array = as_numbers(value)
    # openpi's ALOHA clients send the channels first.
    if is_image and array.ndim >= 3 and array.shape != wanted.sent_shape:
        array = np.moveaxis(array, -3, -1)
    return as_input(array, wanted, is_image)
