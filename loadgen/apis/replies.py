"""Reads decoded replies, which come from another project's server and may hold anything."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import JsonValue

from vlaprof.common.errors import PolicyError, WrongApiError, quoted, shortened
from vlaprof.common.messages import message

_MOST_DETAILS = 50


def entry(reply: Any, *names: str) -> Any:
    """The first of the named entries that a reply has."""
    if not isinstance(reply, dict):
        raise WrongApiError(message("The reply is not a map: {reply}.", reply=quoted(repr(reply))))
    for name in names:
        if reply.get(name) is not None:
            return reply[name]
    if reply.get("error"):
        raise server_error(reply["error"])
    raise WrongApiError(
        message("The reply has no '{name}'. Its keys are {keys}.", name=names[0], keys=quoted(str(list(reply))))
    )


def optional(reply: Any, *path: str) -> Any:
    """The value under a path of nested keys, or None."""
    value = reply
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def numeric(actions: Any) -> np.ndarray:
    try:
        array = np.asarray(actions)
    except ValueError as error:
        raise _not_numbers(actions) from error
    if array.dtype.kind not in "biuf":
        raise _not_numbers(actions)
    return array


def _not_numbers(actions: Any) -> PolicyError:
    return PolicyError(
        message("The server's actions are not an array of numbers: {actions}.", actions=quoted(repr(actions)))
    )


def joined_by_key(parts: Mapping[Any, Any]) -> np.ndarray:
    """Joins actions that come as a map of arrays, in the order of their keys."""
    return side_by_side([numeric(parts[key]) for key in sorted(parts)])


def side_by_side(arrays: Sequence[np.ndarray]) -> np.ndarray:
    try:
        return np.concatenate(arrays, axis=-1)
    except ValueError as error:
        raise PolicyError(f"The server's actions differ in length: {[array.shape for array in arrays]}.") from error


def server_error(reported: Any) -> PolicyError:
    """A traceback is cut to its last line, which holds the cause."""
    text = str(optional(reported, "message") or reported).strip()
    if text.startswith("Traceback"):
        text = text.splitlines()[-1]
    return PolicyError(message("The server reported an error: {text}.", text=quoted(text.rstrip("."))))


def simple_values(metadata: Any) -> dict[str, JsonValue]:
    """The texts and whole numbers that a server gives about itself, cut to fit a record."""
    if not isinstance(metadata, dict):
        return {}
    values: dict[str, JsonValue] = {}
    for key, value in list(metadata.items())[:_MOST_DETAILS]:
        if isinstance(value, str):
            values[str(key)] = shortened(value)
        elif isinstance(value, int):
            values[str(key)] = value
    return values
