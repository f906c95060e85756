"""Reads the trace that torch.profiler writes of one request. Its times are in microseconds."""

import json
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlaprof.protocols.breakdown import GpuActivity, Operator

Event = dict[str, Any]
_MOST_LISTED = 12
# This is torch's number for the type of device.
_CPU = 0
_KEPT_KEYS = ("ph", "cat", "name", "pid", "tid", "ts", "dur", "id", "bp", "s")


@dataclass
class _OperatorCall:
    name: str
    end_us: float
    own_us: float
    """Its time without the operators that it calls."""


def events_of(profile: Any) -> list[Event]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        profile.export_chrome_trace(str(file))
        events: list[Event] = json.loads(file.read_text(errors="replace"), strict=False)["traceEvents"]
    return events


def top_operators(events: Sequence[Event]) -> list[Operator]:
    calls = []
    running_by_thread: dict[object, list[_OperatorCall]] = defaultdict(list)
    for event in sorted(_in_categories(events, "cpu_op"), key=lambda each: (each["ts"], -each["dur"])):
        running = running_by_thread[event["tid"]]
        while running and running[-1].end_us <= event["ts"]:
            running.pop()
        if running:
            running[-1].own_us -= event["dur"]
        call = _OperatorCall(event["name"], end_us=event["ts"] + event["dur"], own_us=event["dur"])
        calls.append(call)
        running.append(call)
    return _largest_totals((call.name, call.own_us) for call in calls)


def gpu_activity(events: Sequence[Event], unprofiled_ms: float) -> GpuActivity | None:
    """Returns None if the profiler could not see the GPU.

    The idle share is of a request without the profiler, because the profiler slows the CPU and not the kernels.
    """
    kernels = _in_categories(events, "kernel")
    if not kernels:
        return None
    copies = _in_categories(events, "gpu_memcpy")
    busy_ms = _covered_us([*kernels, *copies, *_in_categories(events, "gpu_memset")]) / 1e3
    cuda_calls = [event["name"] for event in _in_categories(events, "cuda_runtime", "cuda_driver")]
    return GpuActivity(
        kernels=len(kernels),
        graph_launches=len([name for name in cuda_calls if "GraphLaunch" in name]),
        busy_ms=busy_ms,
        idle_share=max(0.0, 1 - busy_ms / unprofiled_ms),
        top_kernels=_largest_totals((event["name"], event["dur"]) for event in kernels),
        copies=_largest_totals((event["name"], event["dur"]) for event in copies),
        waits=len([name for name in cuda_calls if "StreamSynchronize" in name]),
    )


def _covered_us(events: Sequence[Event]) -> float:
    """Returns the time in which at least one of the events runs."""
    covered_us = 0.0
    covered_until_us = -math.inf
    for event in sorted(events, key=lambda each: each["ts"]):
        end_us = event["ts"] + event["dur"]
        covered_us += max(0.0, end_us - max(covered_until_us, event["ts"]))
        covered_until_us = max(covered_until_us, end_us)
    return covered_us


def peak_cpu_bytes(events: Sequence[Event]) -> int:
    """Counts only the tensors that were made during the request."""
    changes = [each for each in events if each.get("name") == "[memory]" and each["args"].get("Device Type") == _CPU]
    held_bytes = 0
    peak_bytes = 0
    for event in sorted(changes, key=lambda each: each["ts"]):
        held_bytes += event["args"]["Bytes"]
        peak_bytes = max(peak_bytes, held_bytes)
    return peak_bytes


def for_perfetto(events: Sequence[Event]) -> list[Event]:
    """Keeps only what draws the timeline, because the rest has the host's name, the command and paths."""
    drawn = []
    for event in events:
        if event.get("ph") in ("X", "s", "f") and event.get("cat") != "Trace":
            drawn.append({key: event[key] for key in _KEPT_KEYS if key in event})
    return drawn


def _in_categories(events: Sequence[Event], *categories: str) -> list[Event]:
    return [event for event in events if event.get("ph") == "X" and event.get("cat") in categories]


def _largest_totals(times_us: Iterable[tuple[str, float]]) -> list[Operator]:
    by_name: dict[str, list[float]] = defaultdict(list)
    for name, time_us in times_us:
        by_name[name[:200]].append(time_us)
    totals = [Operator(name=name, calls=len(each), ms=round(sum(each) / 1e3, 4)) for name, each in by_name.items()]
    return sorted(totals, key=lambda each: -each.ms)[:_MOST_LISTED]
