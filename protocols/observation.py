"""What a policy is given."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

Frame = NDArray[np.uint8]
IMAGES = "images"
STATE = "state"
ARRAYS = "arrays"


class _RequiredKeys(TypedDict):
    images: dict[str, NDArray[Any]]
    state: Any
    """An array of float32, or a dict of them where the protocol names the state's parts."""
    instruction: str


class Observation(_RequiredKeys, total=False):
    arrays: dict[str, NDArray[Any]]


def nested(arrays: Mapping[str, NDArray[Any]], instruction: str) -> Observation:
    """Makes an observation from arrays under their flat keys: images.NAME, state or state.NAME, and arrays.NAME."""
    groups: dict[str, Any] = {IMAGES: {}, "instruction": instruction}
    for key, array in arrays.items():
        group, dot, name = key.partition(".")
        if dot:
            groups.setdefault(group, {})[name] = array
        else:
            groups[group] = array
    groups.setdefault(STATE, np.zeros(0, np.float32))
    return groups  # type: ignore[return-value]


def flattened(observation: Observation) -> dict[str, NDArray[Any]]:
    """An observation's arrays under their flat keys. This undoes `nested`."""
    arrays = {}
    state = observation["state"]
    if isinstance(state, dict):
        for name, part in state.items():
            arrays[f"{STATE}.{name}"] = part
    else:
        arrays[STATE] = state
    for name, image in observation["images"].items():
        arrays[f"{IMAGES}.{name}"] = image
    for name, array in observation.get("arrays", {}).items():
        arrays[f"{ARRAYS}.{name}"] = array
    return arrays
