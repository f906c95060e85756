"""The devices that take jobs, each with cores of its own."""

import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.devices.visibility import visible_gpus


@dataclass(frozen=True)
class DeviceSlot:
    device: str
    """As `run --device` takes it."""
    model: str
    names: frozenset[str]
    cores: frozenset[int]
    gpu: Gpu | None


def find_slots(named: Sequence[str], nvml: Nvml | None) -> list[DeviceSlot]:
    """Every visible GPU and the CPU, unless the operator named some."""
    visible = visible_gpus(nvml) if nvml else []
    choices = named or [*([f"cuda:{index}" for index in range(len(visible))] or ["auto"]), "cpu"]
    found = {}
    for choice in choices:
        with open_target(choice) as target:
            found[target.device.uuid or ("cuda:0" if target.is_gpu else "cpu")] = target.device
    cores = sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))
    share, slots = max(1, len(cores) // len(found)), []
    for place, (name, device) in enumerate(found.items()):
        gpu = next((gpu for gpu in visible if gpu.uuid == name), None)
        names = {name.lower(), *([f"cuda:{visible.index(gpu)}"] if gpu else [])}
        # With more devices than cores some share one, and then take turns.
        start = place * share % len(cores)
        slots.append(DeviceSlot(name, device.model, frozenset(names), frozenset(cores[start : start + share]), gpu))
    return slots


def slots_in_use(choices: Collection[str], nvml: Nvml | None) -> list[DeviceSlot]:
    """Only the devices that were chosen divide the cores. The automatic ones come first."""
    automatic = [slot.device for slot in slots_for("auto", find_slots([], nvml))] if "auto" in choices else []
    named = {choice: find_slots([choice], nvml)[0].device for choice in sorted(set(choices) - {"auto"})}
    return [
        replace(slot, names=slot.names | {choice.strip().lower() for choice in named if named[choice] == slot.device})
        for slot in find_slots([*automatic, *named], nvml)
    ]


def slots_for(choice: str, slots: Sequence[DeviceSlot]) -> list[DeviceSlot]:
    """`auto` is any GPU of the first one's model, so that a job's figures do not depend on which was free."""
    choice = choice.strip().lower()
    if choice == "auto":
        first = next((slot for slot in slots if slot.device != "cpu"), slots[0])
        return [
            slot for slot in slots if slot.model == first.model and (slot.device == "cpu") == (first.device == "cpu")
        ]
    if matching := [slot for slot in slots if slot.names & {choice, {"cuda": "cuda:0"}.get(choice)}]:
        return matching
    raise InputError(
        f"This service has no device '{choice}'. It has auto, {', '.join(min(slot.names) for slot in slots)}."
    )
