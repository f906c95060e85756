"""Which of the driver's GPUs CUDA lets a process see, and in which order."""

import os
import subprocess
import sys

from vlaprof.profiler.measure.devices import cuda_order
from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml

UUID_PREFIXES = ("GPU-", "MIG-")
"""CUDA_VISIBLE_DEVICES takes a UUID only if it begins with one of these."""


def is_every_gpu_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def visible_gpus(nvml: Nvml) -> list[Gpu]:
    """This follows CUDA's rules: an entry that names no GPU hides those after it, and a repeated one hides all."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return nvml.gpus
    entries = [entry.strip() for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
    if _may_cuda_number_differently(nvml) and any(entry.isdigit() for entry in entries):
        uuids = ask_cuda_for_uuids()
        if uuids:
            found = [find_by_uuid(uuid, nvml.gpus) for uuid in uuids]
            return [gpu for gpu in found if gpu is not None]
    visible: list[Gpu] = []
    for entry in entries:
        gpu = _named_by(entry, nvml.gpus)
        if gpu is None:
            break
        if gpu in visible:
            return []
        visible.append(gpu)
    return visible


def _may_cuda_number_differently(nvml: Nvml) -> bool:
    """By default CUDA numbers the cards fastest first, which is NVML's order only if they are all alike."""
    models = {gpu.name for gpu in nvml.gpus}
    return os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len(models) > 1


def _named_by(entry: str, gpus: list[Gpu]) -> Gpu | None:
    if entry.startswith(UUID_PREFIXES):
        return find_by_uuid(entry, gpus)
    for gpu in gpus:
        if str(gpu.index) == entry:
            return gpu
    return None


def ask_cuda_for_uuids() -> list[str]:
    """The list is empty where CUDA does not start, and then no policy can run on a GPU either."""
    return subprocess.run([sys.executable, "-I", cuda_order.__file__], capture_output=True, text=True).stdout.split()


def bare_uuid(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")


def find_by_uuid(prefix: str, gpus: list[Gpu]) -> Gpu | None:
    """None unless exactly one GPU's UUID begins with the prefix."""
    matches = [gpu for gpu in gpus if bare_uuid(gpu.uuid).startswith(bare_uuid(prefix))]
    return matches[0] if len(matches) == 1 else None
