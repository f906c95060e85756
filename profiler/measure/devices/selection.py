"""Turns the `device` setting into one GPU, or the CPU."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml, open_nvml
from vlaprof.profiler.measure.devices.visibility import UUID_PREFIXES, find_by_uuid, is_every_gpu_hidden, visible_gpus
from vlaprof.profiler.record.schema import Device

_CHOICE = re.compile(r"auto|cpu|cuda(:(?P<index>\d{1,4}))?|(?P<uuid>(gpu-|mig-)[\w/-]+|[0-9a-f]{8}-[0-9a-f-]*)")
_UNIFIED_MEMORY_MODELS = re.compile(r"\b(GB10|Thor|Orin|Tegra)\b")
# TMPDIR would not do, because it differs between users and between a scheduler's jobs.
LOCK_FOLDER = Path("/tmp")


@dataclass(frozen=True)
class Target:
    device: Device
    gpu: Gpu | None = None
    """None on the CPU, and for a GPU without NVML."""
    unused_gpu: str | None = None
    """For a run on the CPU: a GPU that the machine also has, and why it was not used."""
    other_gpus: tuple[Gpu, ...] = ()
    bus_index: int | None = None
    """Its number in CUDA's order by PCI bus, where that is sure to be NVML's."""

    @property
    def is_gpu(self) -> bool:
        return self.device.kind == "cuda"

    def environment(self) -> dict[str, str]:
        """The variables that pin a process to this device, and keep its runtime from taking memory in advance."""
        if not self.is_gpu:
            return {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
        return {
            **self._gpu_pin(),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }

    def _gpu_pin(self) -> dict[str, str]:
        # A number is better where it is safe, because vLLM cannot read a UUID.
        if self.bus_index is not None:
            return {"CUDA_VISIBLE_DEVICES": str(self.bus_index), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        if self.device.uuid:
            return {"CUDA_VISIBLE_DEVICES": self.device.uuid}
        first_inherited = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        return {"CUDA_VISIBLE_DEVICES": first_inherited}


@dataclass(frozen=True)
class _Choice:
    """The `device` setting, parsed."""

    text: str
    index: int
    """The GPU's number among the visible ones. It is 0 unless the text gives one."""
    uuid: str | None

    @property
    def is_auto(self) -> bool:
        return self.text == "auto"

    @property
    def is_cpu(self) -> bool:
        return self.text == "cpu"


@contextmanager
def open_target(choice: str) -> Iterator[Target]:
    parsed = _parse(choice)
    # NVML is not opened for the CPU, so that a broken driver does not prevent the run.
    if parsed.is_cpu:
        yield _cpu()
        return
    with open_nvml() as nvml:
        yield _choose(parsed, nvml)


@contextmanager
def open_target_of(ids: frozenset[int], has_a_gpu_open: bool, choice: str, has_answered: bool) -> Iterator[Target]:
    """The device that a running server uses. `choice` must agree with it, and decides where NVML cannot tell.

    A server that shows no GPU may still start one, until it has answered a request.
    """
    parsed = _parse(choice)
    with open_nvml() as nvml:
        target = _gpu_that_lists(ids, nvml)
        if target is None:
            target = _target_of_unlisted_server(parsed, nvml, has_a_gpu_open, has_answered)
        if not parsed.is_auto and _choose(parsed, nvml).device != target.device:
            found = target.device.uuid or target.device.kind
            raise InputError(
                message("{--device} is {choice}, and the server runs on {found}.", choice=choice, found=found)
            )
        yield target


def _gpu_that_lists(ids: frozenset[int], nvml: Nvml | None) -> Target | None:
    if nvml is None:
        return None
    used = [gpu for gpu in nvml.gpus if ids & gpu.process_bytes().keys()]
    if len(used) > 1:
        raise InputError(
            message(
                "The server holds memory on {count} GPUs. Start it with {--launch}, which pins it to one.",
                count=len(used),
            )
        )
    return _gpu(used[0], nvml) if used else None


def _target_of_unlisted_server(choice: _Choice, nvml: Nvml | None, has_a_gpu_open: bool, has_answered: bool) -> Target:
    gpus = nvml.gpus if nvml else []
    names_a_gpu = not choice.is_auto and not choice.is_cpu
    may_yet_start_the_named_gpu = names_a_gpu and not has_answered
    if not has_a_gpu_open and not may_yet_start_the_named_gpu:
        if gpus and choice.is_auto:
            return _cpu(unused_gpu=f"{gpus[0].name}, which the server does not use")
        return _cpu()
    if choice.is_cpu or (choice.is_auto and len(gpus) > 1):
        raise InputError(message("The server uses a GPU, and the driver does not say which. Name it with {--device}."))
    return _choose(choice, nvml)


def _parse(choice: str) -> _Choice:
    match = _CHOICE.fullmatch(choice.strip().lower())
    if match is None:
        raise InputError(message("{--device} is '{choice}'. Choose auto, cpu, cuda:N or a GPU's UUID.", choice=choice))
    return _Choice(text=match[0], index=int(match["index"] or 0), uuid=match["uuid"])


def _choose(choice: _Choice, nvml: Nvml | None) -> Target:
    if choice.is_cpu:
        return _cpu()
    if nvml is None or not (nvml.gpus or nvml.problems):
        return _choose_without_nvml(choice)
    if choice.is_auto and is_every_gpu_hidden():
        name = nvml.gpus[0].name if nvml.gpus else "a GPU"
        return _cpu(unused_gpu=f"{name}, which CUDA_VISIBLE_DEVICES hides")
    visible = visible_gpus(nvml)
    gpu = _find_gpu(choice, nvml, visible)
    if gpu is None:
        raise InputError(
            message(
                "{--device} is {choice}, and no such GPU can be used. {alternatives}",
                choice=choice.text,
                alternatives=_describe_alternatives(nvml, visible),
            )
        )
    return _gpu(gpu, nvml)


def _choose_without_nvml(choice: _Choice) -> Target:
    has_a_gpu = machine.has_nvidia_device()
    if has_a_gpu and not is_every_gpu_hidden() and choice.index == 0 and not choice.uuid:
        return _gpu_without_nvml()
    if not choice.is_auto:
        raise InputError(
            message(
                "{--device} is {choice}, and no such GPU is in reach. See `vlaprof doctor`, or use cpu.",
                choice=choice.text,
            )
        )
    if has_a_gpu:
        return _cpu(unused_gpu="a GPU that CUDA_VISIBLE_DEVICES hides")
    return _cpu(unused_gpu=machine.unsupported_gpu())


def _find_gpu(choice: _Choice, nvml: Nvml, visible: list[Gpu]) -> Gpu | None:
    if choice.uuid:
        return find_by_uuid(choice.uuid, visible)
    # A card that does not answer keeps its number, or cuda:1 would quietly mean another.
    if "CUDA_VISIBLE_DEVICES" not in os.environ and any(broken <= choice.index for broken in nvml.problems):
        return None
    return visible[choice.index] if choice.index < len(visible) else None


def _describe_alternatives(nvml: Nvml, visible: list[Gpu]) -> str:
    sentences = [f"GPU {index}: {problem}." for index, problem in nvml.problems.items()]
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    if inherited is not None:
        sentences.append(f"CUDA_VISIBLE_DEVICES is '{inherited}'.")
    choices = [f"{gpu.uuid} ({gpu.name})" for gpu in visible] + ["cpu"]
    sentences.append(f"Choose from: {', '.join(choices)}.")
    return " ".join(sentences)


def _cpu(unused_gpu: str | None = None) -> Target:
    device = Device(kind="cpu", model=machine.cpu_model(), memory_bytes=psutil.virtual_memory().total)
    return Target(device, unused_gpu=unused_gpu)


def _gpu(gpu: Gpu, nvml: Nvml) -> Target:
    # This goes by the model, since a refused memory query alone does not prove that memory is shared with the host.
    unified = machine.is_jetson() or _UNIFIED_MEMORY_MODELS.search(gpu.name) is not None
    memory_bytes = gpu.total_bytes
    if memory_bytes is None and unified:
        memory_bytes = psutil.virtual_memory().total
    device = Device(
        kind="cuda",
        model=gpu.name,
        uuid=gpu.uuid if gpu.uuid.startswith(UUID_PREFIXES) else None,
        driver=nvml.driver,
        memory_bytes=memory_bytes,
        unified_memory=unified,
    )
    has_slices = any(each.card for each in nvml.gpus)
    is_index_reliable = device.uuid is not None and not nvml.problems and not has_slices
    others = tuple(each for each in nvml.gpus if each is not gpu)
    return Target(device, gpu, other_gpus=others, bus_index=gpu.index if is_index_reliable else None)


def _gpu_without_nvml() -> Target:
    unified = machine.is_jetson()
    memory_bytes = psutil.virtual_memory().total if unified else None
    return Target(Device(kind="cuda", model="NVIDIA GPU", memory_bytes=memory_bytes, unified_memory=unified))


@contextmanager
def exclusive(target: Target, on_wait: Callable[[], None]) -> Iterator[None]:
    """Keeps other runs off the GPU. The kernel drops the lock with its process, so a killed run leaves none."""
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
