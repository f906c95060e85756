"""The array encodings of other projects' servers. They look alike, and no two are compatible.

Decoding accepts numbers only, so nothing from a server is ever unpickled.
"""

import base64
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from vlaprof.common.errors import WrongApiError
from vlaprof.loadgen.npy import read_npy_header


@dataclass(frozen=True)
class MsgpackCodec:
    encode_array: Callable[[np.ndarray], dict[Any, Any]]

    def dumps(self, message: Any) -> bytes:
        packed: bytes = msgpack.packb(message, default=self.encode_array)
        return packed

    def loads(self, payload: bytes | str) -> Any:
        """Reads the arrays of every msgpack codec, since some servers answer in another than they were asked in."""
        return _decoded("msgpack", lambda: msgpack.unpackb(payload, object_hook=_msgpack_array, strict_map_key=False))


class JsonCodec:
    """The encoding of the json-numpy package, which is plain JSON where there are no arrays."""

    def dumps(self, message: Any) -> str:
        return json.dumps(message, default=_json_fields)

    def loads(self, payload: bytes | str) -> Any:
        return _decoded("JSON", lambda: json.loads(payload, object_hook=_json_array))


def _decoded(format_name: str, decode: Callable[[], Any]) -> Any:
    try:
        return decode()
    # NumPy parses an npy header as Python, so damage there raises errors of many kinds.
    except Exception as error:
        raise WrongApiError(f"The reply is not {format_name} with numeric arrays ({str(error)[:200]}).") from error


def _openpi_fields(array: np.ndarray) -> dict[Any, Any]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _vla_eval_fields(array: np.ndarray) -> dict[Any, Any]:
    return {key.decode(): value for key, value in _openpi_fields(array).items()}


def _msgpack_numpy_fields(array: np.ndarray) -> dict[Any, Any]:
    return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}


def _npy_fields(array: np.ndarray) -> dict[Any, Any]:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return {"__ndarray_class__": True, "as_npy": stream.getvalue()}


def _json_fields(array: np.ndarray) -> dict[str, Any]:
    return {"__numpy__": base64.b64encode(array.tobytes()).decode(), "dtype": array.dtype.str, "shape": array.shape}


def _msgpack_array(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        return _array(fields[b"data"], fields[b"dtype"], fields[b"shape"])
    if "__ndarray__" in fields:
        return _array(fields["data"], fields["dtype"], fields["shape"])
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if fields.get("__lerobot_type__") == "tensor":
        return _array(fields["data"], fields["dtype"], fields["shape"])
    if b"nd" in fields:
        # msgpack-numpy sets `kind` for structured arrays and for pickled objects.
        dtype_name = "object" if fields.get(b"kind") else fields[b"type"]
        return _array(fields[b"data"], dtype_name, fields.get(b"shape", ()))
    if "__ndarray_class__" in fields:
        return _npy_array(fields["as_npy"])
    return fields


def _npy_array(content: bytes) -> Any:
    stream = io.BytesIO(content)
    header = read_npy_header(stream)
    if header.column_major:
        return _array(stream.read(), header.dtype.str, header.shape[::-1]).T
    return _array(stream.read(), header.dtype.str, header.shape)


def _json_array(fields: dict[str, Any]) -> Any:
    if "__numpy__" not in fields:
        return fields
    return _array(base64.b64decode(fields["__numpy__"]), fields["dtype"], fields["shape"])


def _array(data: bytes, dtype_name: Any, shape: Any) -> Any:
    if not isinstance(dtype_name, str) or np.dtype(dtype_name).kind not in "biuf":
        raise ValueError(f"an array has the type {dtype_name}")
    array = np.frombuffer(data, dtype_name).reshape(shape)
    return array if array.ndim else array.item()


OPENPI = MsgpackCodec(_openpi_fields)
VLA_EVAL = MsgpackCodec(_vla_eval_fields)
MSGPACK_NUMPY = MsgpackCodec(_msgpack_numpy_fields)
NPY = MsgpackCodec(_npy_fields)
JSON = JsonCodec()
