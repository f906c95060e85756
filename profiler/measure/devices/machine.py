"""What the operating system says about this machine."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from vlaprof.profiler.measure.devices.cpu_quota import cpu_quota_cores
from vlaprof.profiler.record.schema import Host

ROOT = Path("/")
_PCI_VENDOR_NVIDIA = "0x10de"
_PCI_CLASS_DISPLAY = "0x03"


def _text(path: str) -> str:
    with suppress(OSError):
        return (ROOT / path).read_text(errors="replace")
    return ""


def kib_field_bytes(text: str, name: str) -> int | None:
    match = re.search(rf"^{name}:\s+(\d+) kB", text, re.MULTILINE)
    return int(match[1]) * 1024 if match else None


def cpu_model() -> str:
    board = _text("proc/device-tree/model").strip("\0\n")
    if board:
        return board
    named = re.search(r"^(?:model name|Model|Hardware)\s*:\s*(.+)", _text("proc/cpuinfo"), re.MULTILINE)
    if named:
        return named[1].strip()
    return platform.processor() or platform.machine()


def cpu_has_bf16() -> bool:
    return re.search(r"\b(avx512_|amx_)?bf16\b", _text("proc/cpuinfo")) is not None


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_host() -> Host:
    return Host(
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=cpu_model(),
        usable_cores=usable_cores(),
        cpu_quota_cores=cpu_quota_cores(ROOT),
        memory_bytes=psutil.virtual_memory().total,
    )


def nvidia_driver_text() -> str:
    """What the loaded driver says of its version. It is empty without one."""
    return _text("proc/driver/nvidia/version")


def nvmap_used_bytes() -> int | None:
    """All GPU memory in use on a Jetson up to Orin."""
    return kib_field_bytes(_text("proc/meminfo"), "NvMapMemUsed")


def is_jetson() -> bool:
    return (ROOT / "etc/nv_tegra_release").exists() or nvmap_used_bytes() is not None


def has_nvidia_device() -> bool:
    """Whether CUDA may work though NVML does not."""
    return is_jetson() or any((ROOT / "dev").glob("nvidia[0-9]*"))


def unsupported_gpu() -> str | None:
    """A GPU in this machine that cannot be measured, with the reason."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "Apple's GPU, which is not supported"
    for device in (ROOT / "sys/bus/pci/devices").glob("*"):
        is_nvidia = _text(f"{device}/vendor").startswith(_PCI_VENDOR_NVIDIA)
        if is_nvidia and _text(f"{device}/class").startswith(_PCI_CLASS_DISPLAY):
            return "an NVIDIA GPU with no driver in reach (a container needs --gpus)"
    if (ROOT / "dev/kfd").exists():
        return "an AMD GPU, which is not supported"
    return None
