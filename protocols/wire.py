"""The Open Inference Protocol (KServe v2) over HTTP, with its binary tensor extension."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vlaprof.protocols.observation import Observation, flattened, nested
from vlaprof.protocols.protocol import Input

MODEL_NAME = "policy"
MODEL_PATH = f"/v2/models/{MODEL_NAME}"
INFER_PATH = f"{MODEL_PATH}/infer"
RESET_PATH = f"{MODEL_PATH}/reset"
HEADER_LENGTH = "inference-header-content-length"
IMAGE_PREFIX = "images."
ERROR_REPORT_KEY = "vlaprof_error"
"""Beside the standard `error` string, our server puts a policy's failure under this key as an `ErrorReport`."""

# NumPy 1 allows no more.
_MOST_DIMENSIONS = 32

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}


class Text(NamedTuple):
    """A BYTES tensor of one element."""

    value: str
    rank: int = 1


Tensor = np.ndarray | Text


class WireError(ValueError):
    """A message that does not follow the protocol."""


@dataclass(frozen=True)
class DecodedBody:
    header: dict[str, Any]
    tensors: dict[str, Tensor]


def encode(
    field: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any], *, binary: bool = True
) -> list[bytes | memoryview]:
    """Returns the JSON header and then each tensor's bytes, uncopied. `field` is `inputs` or `outputs`."""
    entries: list[dict[str, Any]] = []
    payloads: list[bytes | memoryview] = []
    for name, tensor in tensors.items():
        entry = _entry(name, tensor)
        if binary:
            payload = _payload(tensor)
            payloads.append(payload)
            entry["parameters"] = {"binary_data_size": len(payload)}
        elif isinstance(tensor, Text):
            entry["data"] = [tensor.value]
        else:
            entry["data"] = tensor.ravel().tolist()
        entries.append(entry)
    return [json.dumps({**header, field: entries}).encode(), *payloads]


def _entry(name: str, tensor: Tensor) -> dict[str, Any]:
    if isinstance(tensor, Text):
        return {"name": name, "datatype": "BYTES", "shape": (1,) * tensor.rank}
    return {"name": name, "datatype": _DATATYPES[tensor.dtype], "shape": tensor.shape}


def _payload(tensor: Tensor) -> bytes | memoryview:
    if isinstance(tensor, Text):
        text = tensor.value.encode()
        return len(text).to_bytes(4, "little") + text
    return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data


def decode(field: str, body: memoryview, header_length: str | bytes | None) -> DecodedBody:
    """Arrays are views of `body` where their alignment allows it, and are writable if `body` is."""
    try:
        header_bytes = len(body) if header_length is None else int(header_length)
        if not 0 <= header_bytes <= len(body):
            raise WireError(f"the JSON header is said to have {header_bytes} bytes, and the body has {len(body)}")
        header = json.loads(bytes(body[:header_bytes]))
        return DecodedBody(header, _read_tensors(header[field], body[header_bytes:]))
    except WireError:
        raise
    except KeyError as error:
        raise WireError(f"the key {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise WireError(f"not an Open Inference Protocol message: {error}") from error


def _read_tensors(entries: list[dict[str, Any]], payloads: memoryview) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    offset = 0
    for entry in entries:
        size_bytes = entry.get("parameters", {}).get("binary_data_size")
        name = str(entry["name"])
        if size_bytes is None:
            tensors[name] = _from_json(entry)
            continue
        if not 0 <= size_bytes <= len(payloads) - offset:
            raise WireError(f"'{name}' runs past the end of the body")
        tensors[name] = _from_bytes(entry, payloads[offset : offset + size_bytes])
        offset += size_bytes
    if offset != len(payloads):
        raise WireError(f"{len(payloads) - offset} bytes follow the last tensor")
    return tensors


def _from_bytes(entry: dict[str, Any], payload: memoryview) -> Tensor:
    if entry["datatype"] == "BYTES":
        if int.from_bytes(payload[:4], "little") != len(payload) - 4:
            raise WireError(f"'{entry['name']}' must hold exactly one string")
        return Text(bytes(payload[4:]).decode())
    array = _shaped(entry, np.frombuffer(payload, _dtype(entry)))
    return array if array.flags.aligned else array.copy()


def _from_json(entry: dict[str, Any]) -> Tensor:
    if entry["datatype"] == "BYTES":
        (text,) = entry["data"]
        return Text(str(text))
    return _shaped(entry, np.array(entry["data"], _dtype(entry)))


def _dtype(entry: dict[str, Any]) -> np.dtype[Any]:
    if entry["datatype"] not in _DTYPES:
        raise WireError(f"'{entry['name']}' has the unsupported datatype {entry['datatype']}")
    return _DTYPES[entry["datatype"]]


def _shaped(entry: dict[str, Any], array: np.ndarray) -> np.ndarray:
    shape = entry["shape"]
    has_valid_sizes = all(type(size) is int and size >= 0 for size in shape)
    # A very long shape would take long to multiply, and fill the message.
    leading_sizes = shape[:_MOST_DIMENSIONS]
    if not has_valid_sizes or math.prod(leading_sizes) != array.size:
        raise WireError(f"'{entry['name']}' has {array.size} values, which do not fill the shape {leading_sizes}")
    return array.reshape(shape)


def datatype(dtype: str) -> str:
    """The protocol's name for one of NumPy's types."""
    return _DATATYPES[np.dtype(dtype)]


def dtype_name(kind: str) -> Any:
    """NumPy's name for one of the protocol's types, or None if it has none."""
    return _DTYPES[kind].name if kind in _DTYPES else None


def observation_tensors(observation: Observation) -> dict[str, Tensor]:
    # With the widest type first, every array is aligned if the first one is.
    arrays = sorted(flattened(observation).items(), key=lambda each: -each[1].itemsize)
    return {**dict(arrays), "instruction": Text(observation["instruction"])}


def observation_from(tensors: Mapping[str, Tensor], expected: Mapping[str, Input] | None = None) -> Observation:
    """If no inputs are expected, any RGB cameras and a flat state are accepted."""
    arrays = {}
    instruction = ""
    for name, tensor in tensors.items():
        if isinstance(tensor, Text):
            if name != "instruction":
                raise WireError(f"only 'instruction' is BYTES, not '{name}'")
            instruction = tensor.value
        elif expected or _is_plain(name, tensor):
            arrays[name] = tensor
        else:
            raise WireError(
                f"unexpected input '{name}' ({_DATATYPES[tensor.dtype]} {list(tensor.shape)}). The inputs are "
                "images.CAMERA (UINT8 [height, width, 3]), state (FP32 [size]) and instruction (BYTES [1])"
            )
    if expected:
        _require_inputs(arrays, expected)
    return nested(arrays, instruction)


def _require_inputs(arrays: Mapping[str, np.ndarray], expected: Mapping[str, Input]) -> None:
    """An input without any values may be sent or left out."""
    wanted = {name: (each.sent_shape, each.dtype) for name, each in expected.items() if 0 not in each.shape}
    sent = {name: (array.shape, array.dtype.name) for name, array in arrays.items() if array.size}
    if sent != wanted:
        listed = ", ".join(f"{name} ({expected[name]})" for name in wanted)
        raise WireError(f"the policy's inputs are {listed}")


def _is_plain(name: str, array: np.ndarray) -> bool:
    if name == "state":
        return array.dtype == np.float32 and array.ndim == 1
    return name.startswith(IMAGE_PREFIX) and array.dtype == np.uint8 and array.shape[2:] == (3,)
