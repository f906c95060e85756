"""From `--device` to one accelerator, or to the CPU."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices import cuda_order, machine
from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml, open_nvml
from vlaprof.profiler.record.schema import Device

_CHOICE = re.compile(r"auto|cpu|cuda(:(?P<index>\d{1,4}))?|(?P<uuid>(gpu-|mig-)[\w/-]+|[0-9a-f]{8}-[0-9a-f-]*)")
_HIDES_EVERY_GPU = ("", "-1")
# Not TMPDIR, which differs between users and between a scheduler's jobs.
LOCK_FOLDER = Path("/tmp")


@dataclass(frozen=True)
class Target:
    device: Device
    gpu: Gpu | None = None
    """None on the CPU, and for a GPU without NVML."""
    unused_gpu: str | None = None
    other_gpus: tuple[Gpu, ...] = ()
    bus_index: int | None = None
    """Its number in CUDA's order by PCI bus, where that is sure to be NVML's."""

    @property
    def is_gpu(self) -> bool:
        return self.device.kind == "cuda"

    def environment(self) -> dict[str, str]:
        """What pins a process to this device, and keeps its runtime from taking memory that it does not need."""
        if not self.is_gpu:
            return {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
        pin = {"CUDA_VISIBLE_DEVICES": self.device.uuid or os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
        # A number is better where it is safe, because vLLM cannot read a UUID.
        if self.bus_index is not None:
            pin = {"CUDA_VISIBLE_DEVICES": str(self.bus_index), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return {
            **pin,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }


@contextmanager
def open_target(choice: str) -> Iterator[Target]:
    match = _parse(choice)
    if match[0] == "cpu":
        yield _cpu()
        return
    with open_nvml() as nvml:
        yield _choose(match, nvml)


@contextmanager
def open_target_of(ids: frozenset[int], has_a_gpu_open: bool, choice: str, has_answered: bool) -> Iterator[Target]:
    """The device that a running process uses. `choice` is held against it, or fills in where NVML is silent.

    Until it has answered a request, a server that shows no GPU may yet start one.
    """
    match = _parse(choice)
    with open_nvml() as nvml:
        gpus = nvml.gpus if nvml else []
        used = [gpu for gpu in gpus if ids & gpu.process_bytes().keys()]
        if len(used) > 1:
            raise InputError(
                f"The server holds memory on {len(used)} GPUs. Start it with --launch, which pins it to one."
            )
        if used and nvml:
            target = _gpu(used[0], nvml)
        elif not has_a_gpu_open and (has_answered or match[0] in ("auto", "cpu")):
            target = _cpu(f"{gpus[0].name}, which the server does not use" if gpus and match[0] == "auto" else None)
        elif match[0] == "cpu" or (match[0] == "auto" and len(gpus) > 1):
            raise InputError("The server uses a GPU, and the driver does not say which. Name it with --device.")
        else:
            target = _choose(match, nvml)
        if match[0] != "auto" and (_cpu() if match[0] == "cpu" else _choose(match, nvml)).device != target.device:
            raise InputError(
                f"--device is {choice}, and the server runs on {target.device.uuid or target.device.kind}."
            )
        yield target


def _parse(choice: str) -> re.Match[str]:
    if match := _CHOICE.fullmatch(choice.strip().lower()):
        return match
    raise InputError(f"--device is '{choice}'. Choose auto, cpu, cuda:N or a GPU's UUID.")


def _choose(choice: re.Match[str], nvml: Nvml | None) -> Target:
    index, hidden = int(choice["index"] or 0), os.environ.get("CUDA_VISIBLE_DEVICES") in _HIDES_EVERY_GPU
    if nvml is None or not (nvml.gpus or nvml.problems):
        present = machine.has_nvidia_device()
        if present and not hidden and index == 0 and not choice["uuid"]:
            return _gpu_without_nvml()
        if choice[0] == "auto":
            return _cpu("a GPU that CUDA_VISIBLE_DEVICES hides" if present else machine.unsupported_gpu())
        raise InputError(f"--device is {choice[0]}, and no such GPU is in reach. See `vlaprof doctor`, or use cpu.")
    if choice[0] == "auto" and hidden:
        return _cpu(f"{nvml.gpus[0].name if nvml.gpus else 'a GPU'}, which CUDA_VISIBLE_DEVICES hides")
    visible = visible_gpus(nvml)
    if choice["uuid"]:
        found = _by_uuid(choice["uuid"], visible)
    else:
        # A card that does not answer keeps its number, or cuda:1 would quietly mean another.
        blocked = "CUDA_VISIBLE_DEVICES" not in os.environ and any(broken <= index for broken in nvml.problems)
        found = visible[index] if index < len(visible) and not blocked else None
    if found is None:
        raise InputError(f"--device is {choice[0]}, and no such GPU can be used. {_offer(nvml, visible)}")
    return _gpu(found, nvml)


def visible_gpus(nvml: Nvml) -> list[Gpu]:
    """By CUDA's rules: an entry that names no GPU hides those after it, and a repeated one hides all."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return nvml.gpus
    visible: list[Gpu] = []
    entries = [entry.strip() for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
    # CUDA numbers the cards fastest first, which is NVML's order only among like ones.
    is_reordered = os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len({gpu.name for gpu in nvml.gpus}) > 1
    if is_reordered and any(map(str.isdigit, entries)) and (uuids := ask_cuda_for_uuids()):
        return [gpu for uuid in uuids if (gpu := _by_uuid(uuid, nvml.gpus))]
    for entry in entries:
        by_index = next((gpu for gpu in nvml.gpus if str(gpu.index) == entry), None)
        gpu = by_index or (_by_uuid(entry, nvml.gpus) if entry.startswith(("GPU-", "MIG-")) else None)
        if gpu is None:
            break
        if gpu in visible:
            return []
        visible.append(gpu)
    return visible


def ask_cuda_for_uuids() -> list[str]:
    """None of them where CUDA does not start, and then no policy can run on a GPU either."""
    return subprocess.run([sys.executable, "-I", cuda_order.__file__], capture_output=True, text=True).stdout.split()


def bare_uuid(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")


def _by_uuid(prefix: str, gpus: list[Gpu]) -> Gpu | None:
    matches = [gpu for gpu in gpus if bare_uuid(gpu.uuid).startswith(bare_uuid(prefix))]
    return matches[0] if len(matches) == 1 else None


def _offer(nvml: Nvml, visible: list[Gpu]) -> str:
    notes = [f"GPU {index}: {problem}." for index, problem in nvml.problems.items()]
    if (inherited := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        notes.append(f"CUDA_VISIBLE_DEVICES is '{inherited}'.")
    choices = [f"{gpu.uuid} ({gpu.name})" for gpu in visible]
    return " ".join([*notes, f"Choose from: {', '.join([*choices, 'cpu'])}."])


def _cpu(unused_gpu: str | None = None) -> Target:
    device = Device(kind="cpu", model=machine.cpu_model(), memory_bytes=psutil.virtual_memory().total)
    return Target(device, unused_gpu=unused_gpu)


def _gpu(gpu: Gpu, nvml: Nvml) -> Target:
    # A refused memory query alone does not prove that memory is shared with the host.
    unified = machine.is_jetson() or bool(re.search(r"\b(GB10|Thor|Orin|Tegra)\b", gpu.name))
    device = Device(
        kind="cuda",
        model=gpu.name,
        # CUDA_VISIBLE_DEVICES takes no other form.
        uuid=gpu.uuid if gpu.uuid.startswith(("GPU-", "MIG-")) else None,
        driver=nvml.driver,
        memory_bytes=gpu.total_bytes or (psutil.virtual_memory().total if unified else None),
        unified_memory=unified,
    )
    is_numbered = device.uuid and not nvml.problems and not any(each.card for each in nvml.gpus)
    others = tuple(each for each in nvml.gpus if each is not gpu)
    return Target(device, gpu, other_gpus=others, bus_index=gpu.index if is_numbered else None)


def _gpu_without_nvml() -> Target:
    unified = machine.is_jetson()
    memory_bytes = psutil.virtual_memory().total if unified else None
    return Target(Device(kind="cuda", model="NVIDIA GPU", memory_bytes=memory_bytes, unified_memory=unified))


@contextmanager
def exclusive(target: Target, on_wait: Callable[[], None]) -> Iterator[None]:
    """The kernel drops the lock with its process, so a killed run leaves none behind."""
    if not target.is_gpu:
        yield
        return
    name = (target.device.uuid or "gpu").replace("/", "-")
    lock = FileLock(LOCK_FOLDER / f"vlaprof-{name}.lock", mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire(poll_interval=0.5)
    except OSError as error:
        raise InputError(f"Cannot take the GPU's lock {lock.lock_file}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
