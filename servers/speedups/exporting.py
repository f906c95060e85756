"""Exports a part to ONNX in fp32, and keeps the file for the next start."""

import hashlib
import io
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vlaprof.protocols.speedups import compiled_models_folder
from vlaprof.servers.speedups.hidden_inputs import bytes_of
from vlaprof.servers.speedups.layers import HALF_DTYPES
from vlaprof.servers.speedups.replicas import Example

_MOST_CACHE_BYTES = 20 * 2**30
_FILE_NAME = "model.onnx"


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
    inputs = tuple(widened(tensor).contiguous() for tensor in example.inputs)
    with _in_fp32(example.module), _quietly():
        # Tracing by torch.export fails on a branch that depends on the data, where the older tracer would freeze it.
        program = torch.export.export(_AsModule(example), inputs, strict=False)
        folder = compiled_models_folder() / _fingerprint(program, inputs)
        if not folder.exists():
            _write(program, len(inputs), folder)
    folder.touch()
    _remove_the_least_used(folder)
    return folder / _FILE_NAME


def _write(program: Any, input_count: int, folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        unfinished = Path(scratch, "unfinished")
        unfinished.mkdir()
        names = [input_name(index) for index in range(input_count)]
        # The exporter's optimiser takes minutes, and each runtime has its own.
        torch.onnx.export(
            program, (), unfinished / _FILE_NAME, input_names=names, dynamo=True, optimize=False, verbose=False
        )
        # Another server may have finished the same export first.
        with suppress(OSError):
            unfinished.rename(folder)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter prints whole graphs, and warnings that are meant for its own authors."""
    was_disabled_up_to = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(was_disabled_up_to)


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


def _fingerprint(program: Any, inputs: tuple[Tensor, ...]) -> str:
    """Of the weights and the traced graph. Tracing at every start is what shows that the code is still the same."""
    digest = hashlib.sha256(torch.__version__.encode())
    for module in program.graph_module.modules():
        digest.update(str(getattr(module, "graph", "")).encode())
    digest.update(str([(tensor.shape, tensor.dtype) for tensor in inputs]).encode())
    stored = {**program.state_dict, **program.constants}
    # A method may use few of its module's weights.
    used = {node.name for node in program.graph.nodes if node.users}
    for each in program.graph_signature.input_specs:
        if each.target is None or each.arg.name not in used:
            continue
        tensor = stored[each.target]
        digest.update(str(tensor.shape).encode())
        digest.update(bytes_of(tensor).data)
    return digest.hexdigest()[:32]


def _remove_the_least_used(in_use: Path) -> None:
    """Each checkpoint of a sweep would otherwise leave a copy of itself."""
    with suppress(OSError):
        total_bytes = 0
        for folder in sorted(in_use.parent.iterdir(), key=lambda each: -each.stat().st_mtime):
            total_bytes += sum(file.stat().st_size for file in folder.iterdir())
            if total_bytes > _MOST_CACHE_BYTES and folder != in_use:
                shutil.rmtree(folder)
