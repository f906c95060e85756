"""Exports a part to ONNX in fp32, and keeps the file for the next start."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlaprof.protocols.speedups import compiled_models_folder
from vlaprof.servers.speedups.layers import HALF_DTYPES
from vlaprof.servers.speedups.replicas import Example, are_close

_MOST_CACHE_BYTES = 20 * 2**30
_FILE_NAME = "model.onnx"
_PROBE_NAME = "probe.npz"
_ROUNDING = 2e-5


class _AsModule(nn.Module):
    """The exporter takes a module, and finds the weights under it."""

    def __init__(self, example: Example) -> None:
        super().__init__()
        self.holder = example.module
        self.function = example.function
        self.training = False

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(widened(output) for output in self.function(*tensors))


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALF_DTYPES else tensor


def input_name(index: int) -> str:
    return f"input_{index}"


def exported_file(example: Example) -> Path:
    folder = compiled_models_folder() / _fingerprint(example)
    if folder.exists() and not _is_still_true(example, folder):
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        _export(example, folder)
    folder.touch()
    _remove_the_least_used(folder)
    return folder / _FILE_NAME


def _export(example: Example, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    inputs = tuple(widened(tensor).contiguous() for tensor in example.inputs)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, _in_fp32(example.module):
        unfinished = Path(scratch, "unfinished")
        unfinished.mkdir()
        # Tracing by torch.export fails on a branch that depends on the data, where the older tracer would freeze it.
        program = torch.export.export(_AsModule(example), inputs, strict=False)
        names = [input_name(index) for index in range(len(inputs))]
        # The exporter's optimiser takes minutes, and each runtime has its own.
        torch.onnx.export(
            program, (), unfinished / _FILE_NAME, input_names=names, dynamo=True, optimize=False, verbose=False
        )
        probe = [_made_up_like(tensor) for tensor in inputs]
        tensors = (*probe, *_AsModule(example)(*probe))
        np.savez(unfinished / _PROBE_NAME, *(tensor.detach().numpy() for tensor in tensors))
        # Another server may have finished the same export first.
        with suppress(OSError):
            unfinished.rename(folder)


@contextmanager
def _in_fp32(module: Any) -> Iterator[None]:
    """The runtimes have few kernels for a model that is written in 16 bits."""
    halves = [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.dtype in HALF_DTYPES]
    stored = [tensor.data for tensor in halves]
    had_the_fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        for tensor in halves:
            tensor.data = tensor.data.float()
        # That path through torch's own transformer layers has no ONNX operators.
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_the_fast_path)
        for tensor, data in zip(halves, stored, strict=True):
            tensor.data = data


def _fingerprint(example: Example) -> str:
    digest = hashlib.sha256(f"{torch.__version__} {example.name} {example.signature}".encode())
    for tensor in (*example.module.parameters(), *example.module.buffers()):
        digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _is_still_true(example: Example, folder: Path) -> bool:
    """The same weights give another answer if the part's code or its settings have changed."""
    with np.load(folder / _PROBE_NAME) as stored:
        tensors = [torch.from_numpy(array) for array in stored.values()]
    probe, earlier_answers = tensors[: len(example.inputs)], tensors[len(example.inputs) :]
    with _in_fp32(example.module):
        answers = _AsModule(example)(*probe)
    if len(answers) != len(earlier_answers):
        return False
    return all(are_close(now, earlier, _ROUNDING) for now, earlier in zip(answers, earlier_answers, strict=True))


def _made_up_like(tensor: Tensor) -> Tensor:
    """So that no picture is kept. Tokens and masks cannot be made up, since most values would be out of range."""
    generator = torch.Generator().manual_seed(0)
    if tensor.is_floating_point():
        return torch.rand(tensor.shape, generator=generator, dtype=tensor.dtype)
    if tensor.dtype == torch.uint8:
        return torch.randint(256, tensor.shape, generator=generator, dtype=tensor.dtype)
    return tensor


def _remove_the_least_used(in_use: Path) -> None:
    """Each checkpoint of a sweep would otherwise leave a copy of itself."""
    with suppress(OSError):
        total_bytes = 0
        for folder in sorted(in_use.parent.iterdir(), key=lambda each: -each.stat().st_mtime):
            total_bytes += sum(file.stat().st_size for file in folder.iterdir())
            if total_bytes > _MOST_CACHE_BYTES and folder != in_use:
                shutil.rmtree(folder)
