"""The devices that take jobs, each with cores of its own."""

import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.devices.visibility import visible_gpus
from vlaprof.profiler.record.schema import Device


@dataclass(frozen=True)
class DeviceSlot:
    device: str
    """As `run --device` takes it."""
    model: str
    names: frozenset[str]
    """What a job may call the device, in lower case."""
    cores: frozenset[int]
    gpu: Gpu | None

    @property
    def is_cpu(self) -> bool:
        return self.device == "cpu"


def find_slots(named: Sequence[str], nvml: Nvml | None) -> list[DeviceSlot]:
    """Every visible GPU and the CPU, unless the operator named some."""
    gpus = visible_gpus(nvml) if nvml else []
    devices = _open_devices(named or _every_choice(gpus))
    slots = []
    for (name, device), cores in zip(devices.items(), _divide_cores(len(devices)), strict=True):
        names = {name.lower()}
        own_gpu = None
        for index, gpu in enumerate(gpus):
            if gpu.uuid == name:
                own_gpu = gpu
                names.add(f"cuda:{index}")
        slots.append(DeviceSlot(name, device.model, frozenset(names), cores, own_gpu))
    return slots


def _every_choice(gpus: Sequence[Gpu]) -> list[str]:
    if not gpus:
        # There may still be a GPU that NVML does not list, as on a Jetson.
        return ["auto", "cpu"]
    return [*(f"cuda:{index}" for index in range(len(gpus))), "cpu"]


def _open_devices(choices: Sequence[str]) -> dict[str, Device]:
    """Each device once, by the name that `run --device` takes."""
    devices = {}
    for choice in choices:
        with open_target(choice) as target:
            if target.device.uuid:
                devices[target.device.uuid] = target.device
            elif target.is_gpu:
                devices["cuda:0"] = target.device
            else:
                devices["cpu"] = target.device
    return devices


def _divide_cores(device_count: int) -> list[frozenset[int]]:
    """With more devices than cores, some devices share a core, and their jobs take turns."""
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    cores_each = max(1, len(cores) // device_count)
    shares = []
    for index in range(device_count):
        start = index * cores_each % len(cores)
        shares.append(frozenset(cores[start : start + cores_each]))
    return shares


def slots_in_use(choices: Collection[str], nvml: Nvml | None) -> list[DeviceSlot]:
    """Only the devices that were chosen divide the cores. Those that `auto` stands for come first."""
    automatic = []
    if "auto" in choices:
        automatic = [slot.device for slot in slots_for("auto", find_slots([], nvml))]
    device_of_choice = {choice: find_slots([choice], nvml)[0].device for choice in sorted(set(choices) - {"auto"})}
    slots = []
    for slot in find_slots([*automatic, *device_of_choice], nvml):
        typed_names = {choice.strip().lower() for choice, device in device_of_choice.items() if device == slot.device}
        slots.append(replace(slot, names=slot.names | typed_names))
    return slots


def slots_for(choice: str, slots: Sequence[DeviceSlot]) -> list[DeviceSlot]:
    """`auto` is any GPU of the first one's model, so that a job's figures do not depend on which was free."""
    choice = choice.strip().lower()
    if choice == "auto":
        candidates = [slot for slot in slots if not slot.is_cpu] or list(slots)
        return [slot for slot in candidates if slot.model == candidates[0].model]
    names = {"cuda", "cuda:0"} if choice == "cuda" else {choice}
    matching = [slot for slot in slots if slot.names & names]
    if not matching:
        known = ", ".join(min(slot.names) for slot in slots)
        raise InputError(f"This service has no device '{choice}'. It has auto, {known}.")
    return matching
