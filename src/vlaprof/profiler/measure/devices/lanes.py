"""The devices that take jobs, each with cores of its own."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml
from vlaprof.profiler.measure.devices.selection import open_target, visible_gpus
from vlaprof.protocols.errors import InputError


@dataclass(frozen=True)
class Lane:
    device: str
    """As `run --device` takes it."""
    model: str
    names: frozenset[str]
    cores: frozenset[int]
    gpu: Gpu | None


def find_lanes(named: Sequence[str], nvml: Nvml | None) -> list[Lane]:
    """Every visible GPU and the CPU, unless the operator named some."""
    visible = visible_gpus(nvml) if nvml else []
    choices = named or [*([f"cuda:{index}" for index in range(len(visible))] or ["auto"]), "cpu"]
    found = {}
    for choice in choices:
        with open_target(choice) as target:
            found[target.device.uuid or ("cuda:0" if target.is_gpu else "cpu")] = target.device
    cores = sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))
    share, lanes = max(1, len(cores) // len(found)), []
    for place, (name, device) in enumerate(found.items()):
        gpu = next((gpu for gpu in visible if gpu.uuid == name), None)
        names = {name.lower(), *([f"cuda:{visible.index(gpu)}"] if gpu else [])}
        # With more devices than cores some share one, and then take turns.
        start = place * share % len(cores)
        lanes.append(Lane(name, device.model, frozenset(names), frozenset(cores[start : start + share]), gpu))
    return lanes


def lanes_for(choice: str, lanes: Sequence[Lane]) -> list[Lane]:
    """`auto` is any GPU of the first one's model, so that a job's figures do not depend on which was free."""
    choice = choice.strip().lower()
    if choice == "auto":
        first = next((lane for lane in lanes if lane.device != "cpu"), lanes[0])
        return [
            lane for lane in lanes if lane.model == first.model and (lane.device == "cpu") == (first.device == "cpu")
        ]
    if matching := [lane for lane in lanes if {"cuda": "cuda:0"}.get(choice, choice) in lane.names]:
        return matching
    raise InputError(
        f"This service has no device '{choice}'. It has auto, {', '.join(min(lane.names) for lane in lanes)}."
    )
