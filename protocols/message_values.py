"""Turns the values in a robot's message into a policy's inputs, and says what is wrong with those that are not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprof.protocols.protocol import Input

_MOST_KEYS_SHOWN = 24
_DEEPEST = 6


class MessageError(Exception):
    """A message does not hold an observation."""


def as_numbers(value: Any) -> np.ndarray:
    """Raises ValueError, with words that follow the value's key."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, OverflowError, RuntimeError):
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise ValueError(f"it is {describe_value(value)}, and not an array of numbers")
    return array


def as_input(array: np.ndarray, wanted: Input, is_image: bool) -> np.ndarray:
    """A copy that the policy may write to. Raises ValueError if the shape is another, or if values would be lost."""
    if array.shape == () and wanted.sent_shape == (1,):
        array = array.reshape(1)
    if array.shape != wanted.sent_shape:
        raise ValueError("it has another shape")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(wanted.dtype, order="C")
    if array.dtype == converted.dtype:
        return converted
    # Integer pixels run to 255 or more and float ones to 1, so one kind cannot stand for the other.
    if is_image and (array.dtype.kind == "f") != (converted.dtype.kind == "f"):
        raise ValueError("its pixels have another type")
    if converted.dtype.kind != "f" and not np.array_equal(array, converted):
        raise ValueError(f"its values do not fit {wanted.dtype}")
    return converted


def as_instruction(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str):
        raise ValueError(f"it is {describe_value(value)}, and not text")
    return value


def leaves(node: Any, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """The values in nested maps, by keys such as `images.top`."""
    found = {}
    for key, value in node.items():
        if isinstance(value, Mapping) and depth < _DEEPEST:
            found.update(leaves(value, f"{prefix}{key}.", depth + 1))
        else:
            found[f"{prefix}{key}"] = value
    return found


def describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(Input(value.shape or (1,), value.dtype.name, None))
    if isinstance(value, str):
        return "text"
    if value is None:
        return "empty"
    return f"a {type(value).__name__}"


def refusal(problem: str, expected: list[str], message: Any, advice: str = "") -> MessageError:
    if isinstance(message, Mapping):
        entries = list(leaves(message).items())
        sent = ", ".join(f"{key[:100]!r} ({describe_value(value)})" for key, value in entries[:_MOST_KEYS_SHOWN])
        if len(entries) > _MOST_KEYS_SHOWN:
            sent += f" and {len(entries) - _MOST_KEYS_SHOWN} more"
    else:
        sent = describe_value(message)
    lines = [f"{problem}.", f"Expected: {', '.join(expected)}.", f"Received: {sent or 'no keys'}.", advice]
    return MessageError("\n".join(lines).strip())
