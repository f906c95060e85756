"""Reads the trace that torch.profiler writes of one request. Its times are in microseconds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vlaprof.protocols.breakdown import GpuActivity, Operator

Event = dict[str, Any]
CUDA_CALLS = ("cuda_runtime", "cuda_driver")
GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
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


def top_operators(events: Sequence[Event], thread: object) -> list[Operator]:
    """Only one thread counts, so that the operators' times cannot add up to more than the request's."""
    calls = []
    running: list[_OperatorCall] = []
    of_the_thread = [event for event in in_categories(events, "cpu_op") if event["tid"] == thread]
    for event in sorted(of_the_thread, key=lambda each: (each["ts"], -each["dur"])):
        while running and running[-1].end_us <= event["ts"]:
            running.pop()
        if running:
            running[-1].own_us -= event["dur"]
        call = _OperatorCall(event["name"], end_us=event["ts"] + event["dur"], own_us=event["dur"])
        calls.append(call)
        running.append(call)
    return _largest_totals((call.name, max(0.0, call.own_us)) for call in calls)


def gpu_activity(events: Sequence[Event], unprofiled_ms: float) -> GpuActivity | None:
    """Returns None if the profiler could not see the GPU.

    The idle share is of a request without the profiler, because the profiler slows the CPU and not the kernels.
    """
    kernels = in_categories(events, "kernel")
    if not kernels:
        return None
    copies = in_categories(events, "gpu_memcpy")
    busy_ms = _covered_us(in_categories(events, *GPU_WORK)) / 1e3
    cuda_calls = [event["name"] for event in in_categories(events, *CUDA_CALLS)]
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
    return [*_track_names(events), *drawn]


def _track_names(events: Sequence[Event]) -> list[Event]:
    """These are made here, because torch's own names hold the command's, and call every GPU after it too."""
    streams = {(event["pid"], event["tid"]) for event in in_categories(events, *GPU_WORK)}
    on_the_cpu = in_categories(events, "cpu_op", "user_annotation", *CUDA_CALLS)
    threads = {(event["pid"], event["tid"]) for event in on_the_cpu}
    names = []
    for process, thread in sorted(threads | streams, key=str):
        if (process, thread) in streams:
            labels = {"process_name": f"GPU {process}", "thread_name": f"stream {thread}"}
        else:
            labels = {"process_name": "CPU", "thread_name": f"thread {thread}"}
        for key, label in labels.items():
            names.append({"ph": "M", "name": key, "pid": process, "tid": thread, "args": {"name": label}})
    return names


def in_categories(events: Sequence[Event], *categories: str) -> list[Event]:
    return [event for event in events if event.get("ph") == "X" and event.get("cat") in categories]


def _largest_totals(times_us: Iterable[tuple[str, float]]) -> list[Operator]:
    by_name: dict[str, list[float]] = defaultdict(list)
    for name, time_us in times_us:
        by_name[name[:200]].append(time_us)
    totals = [Operator(name=name, calls=len(each), ms=round(sum(each) / 1e3, 4)) for name, each in by_name.items()]
    return sorted(totals, key=lambda each: -each.ms)[:_MOST_LISTED]
