"""The speed-ups that the server can apply to an unchanged policy, and what it tells of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vlaprof.common.folders import cache_folder
from vlaprof.common.model import Model
from vlaprof.common.validation import suggest

DeviceKind = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Speedup:
    does: str
    devices: tuple[DeviceKind, ...] = ("cpu", "cuda")
    group: Literal["precision", "runtime"] | None = None
    """A policy can have only one speed-up of each group."""
    packages: tuple[str, ...] = ()
    """What the policy's environment needs besides torch."""
    excludes: tuple[str, ...] = ()
    needs_torch: bool = True


# They are applied in this order, whichever way they were typed.
SPEEDUPS = {
    "malloc": Speedup(
        "keeps freed memory for the next request, where the C library would give it back", needs_torch=False
    ),
    "channels_last": Speedup("stores the convolutions' weights with the channels last"),
    "fp32": Speedup("turns 16-bit weights into fp32, for a CPU that only emulates them", ("cpu",), "precision"),
    "tf32": Speedup("multiplies fp32 matrices on the tensor cores", ("cuda",), "precision"),
    "bf16": Speedup("computes the fp32 layers in bf16", group="precision"),
    "fp16": Speedup("computes the fp32 layers in fp16", ("cuda",), "precision"),
    "int8": Speedup(
        "quantises the linear layers to 8 bits", packages=("torchao",), excludes=("onnxruntime", "openvino")
    ),
    "compile": Speedup("compiles the model with torch.compile", group="runtime"),
    "onnxruntime": Speedup(
        "runs the model in ONNX Runtime", ("cpu",), "runtime", ("onnx", "onnxscript", "onnxruntime"), ("bf16",)
    ),
    "openvino": Speedup("runs the model in OpenVINO", ("cpu",), "runtime", ("onnx", "onnxscript", "openvino")),
    "cuda_graphs": Speedup("records the model's kernels once, and replays them as a CUDA graph", ("cuda",)),
}


class Tuning(Model):
    """What the server is asked to apply."""

    threads: int | None = None
    speedups: tuple[str, ...] = ()


class AppliedSpeedup(Model):
    name: str
    parts: list[str] = []
    """The paths of the modules and methods that it changed. Empty if it is a setting of the whole process."""
    time_share: float | None = None
    """How much of a request those parts took before it, if it replaced them."""
    plain_calls: int = 0
    """The calls of those parts that ran without it, because their inputs had too many different shapes."""


def compiled_models_folder() -> Path:
    return cache_folder() / "vlaprof-exports"


def in_order(names: Iterable[str]) -> list[str]:
    """Raises ValueError for a name that is unknown, and for speed-ups that cannot be combined."""
    asked = {name.strip().lower().replace("-", "_") for name in names} - {""}
    for name in sorted(asked - SPEEDUPS.keys()):
        hint = suggest(name, SPEEDUPS) or f". Choose from {', '.join(SPEEDUPS)}"
        raise ValueError(f"there is no speed-up '{name}'{hint}")
    ordered = [name for name in SPEEDUPS if name in asked]
    for index, first in enumerate(ordered):
        for second in ordered[index + 1 :]:
            if not can_combine(first, second):
                raise ValueError(f"{first} and {second} cannot be combined, so choose one")
    return ordered


def can_combine(first: str, second: str) -> bool:
    one, other = SPEEDUPS[first], SPEEDUPS[second]
    if one.group is not None and one.group == other.group:
        return False
    return first not in other.excludes and second not in one.excludes
