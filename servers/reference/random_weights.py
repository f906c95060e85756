"""Writes a model's safetensors file with random values, without holding the model in memory."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch

from vlaprof.common.errors import InputError

_DTYPE_NAMES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.int64: "I64"}
# Drawing billions of values would take minutes, so a tensor repeats this many. It is a prime, so that no two rows
# of a matrix begin at the same value.
_DRAWN_VALUES = 1_000_003
_VECTOR_SPREAD = 0.02


def write_random_weights(model: torch.nn.Module, file: Path) -> None:
    """The model may be on the meta device. Buffers that have values, such as position tables, keep them."""
    tensors = _stored_tensors(model)
    size_bytes = sum(tensor.nbytes for tensor in tensors.values())
    free_bytes = shutil.disk_usage(file.parent).free
    if size_bytes > free_bytes:
        raise InputError(
            f"Its weights take {size_bytes / 1e9:.1f} GB, and the disk of {file.parent} has "
            f"{free_bytes / 1e9:.1f} GB free. Set XDG_CACHE_HOME to a folder on a larger disk."
        )
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(2 * _DRAWN_VALUES, generator=generator)
    with file.open("wb") as output:
        output.write(_header(tensors))
        for name, tensor in tensors.items():
            start = int(torch.randint(_DRAWN_VALUES, (), generator=generator))
            for piece in _values(name, tensor, drawn[start : start + _DRAWN_VALUES]):
                output.write(piece.view(torch.uint8).numpy().data)


def _stored_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A tied tensor is stored once. The widest types come first, which keeps every tensor aligned."""
    by_identity: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        by_identity.setdefault(id(tensor), (name, tensor))
    return dict(sorted(by_identity.values(), key=lambda named: -named[1].element_size()))


def _header(tensors: dict[str, torch.Tensor]) -> bytes:
    entries: dict[str, object] = {"__metadata__": {"format": "pt", "weights": "random"}}
    offset = 0
    for name, tensor in tensors.items():
        end = offset + tensor.nbytes
        entries[name] = {"dtype": _DTYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(entries, separators=(",", ":")).encode()
    padded = text.ljust(math.ceil(len(text) / 8) * 8)
    return len(padded).to_bytes(8, "little") + padded


def _values(name: str, tensor: torch.Tensor, normal: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensor's values, in flat pieces."""
    if not tensor.is_meta and not isinstance(tensor, torch.nn.Parameter):
        yield tensor.flatten()
        return
    count = tensor.numel()
    piece = _scaled(name, tensor, normal[:count]).to(tensor.dtype)
    for written in range(0, count, _DRAWN_VALUES):
        yield piece[: count - written]


def _scaled(name: str, tensor: torch.Tensor, normal: torch.Tensor) -> torch.Tensor:
    """Each layer passes its input on at about the same size, so that nothing overflows or fades to zero."""
    if tensor.dim() > 1:
        inputs = math.prod(tensor.shape[1:])
        return normal / math.sqrt(inputs)
    is_gain_of_a_norm = name.endswith("weight")
    if is_gain_of_a_norm:
        return 1 + normal * _VECTOR_SPREAD
    return normal * _VECTOR_SPREAD
