"""Runs torch.profiler around one request, and keeps the events that belong to that request."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlaprof.servers.breakdown.trace import CUDA_CALLS, GPU_WORK, Event, in_categories

REQUEST_SPAN = "vlaprof: one request"
# CUDA 12.6 to 13.0 lose the first kernels of a profiling session, and more in each later one, so trying again does not
# help. These kernels go first, to be lost instead of the policy's.
_SPARE_KERNELS = 1000
# The CUDA calls and the spans are timed by different clocks, so a gap keeps the spare kernels clear of the request.
_GAP_US = 2000
_LAUNCHES = ("LaunchKernel", "LaunchCooperativeKernel", "GraphLaunch")


@dataclass(frozen=True)
class TracedRequest:
    events: list[Event]
    ms: float
    thread: object
    has_every_kernel: bool


@contextmanager
def tracing(torch: Any, cuda: Any | None, traced: list[TracedRequest]) -> Iterator[None]:
    """Adds the request to `traced`."""
    profiler = torch.profiler
    activities = [profiler.ProfilerActivity.CPU]
    if cuda:
        activities.append(profiler.ProfilerActivity.CUDA)
        cuda.synchronize()
    with profiler.profile(activities=activities, profile_memory=not cuda) as profile:
        if cuda:
            for _ in range(_SPARE_KERNELS):
                cuda._sleep(1)
            cuda.synchronize()
            time.sleep(_GAP_US / 1e6)
        with profiler.record_function(REQUEST_SPAN):
            yield
    traced.append(request_in(_events_of(profile)))


def _events_of(profile: Any) -> list[Event]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        profile.export_chrome_trace(str(file))
        events: list[Event] = json.loads(file.read_text(errors="replace"), strict=False)["traceEvents"]
    return events


def request_in(events: Sequence[Event]) -> TracedRequest:
    spans = [event for event in in_categories(events, "user_annotation") if event["name"] == REQUEST_SPAN]
    if not spans:
        raise ValueError("The profiler did not record the request, as when the policy runs a profiler of its own.")
    start_us = spans[0]["ts"] - _GAP_US / 2
    earlier_calls = [call for call in in_categories(events, *CUDA_CALLS) if call["ts"] < start_us]
    # CUDA numbers its calls in order, and gives each piece of work on the GPU the number of the call that asked for it.
    last_earlier_number = max(map(_call_number, earlier_calls), default=-1)

    def is_of_the_request(event: Event) -> bool:
        if event.get("cat") in GPU_WORK:
            return _call_number(event) > last_earlier_number
        if event.get("cat") == "ac2g":
            return bool(event["id"] > last_earlier_number)
        return event.get("cat") == "gpu_user_annotation" or event.get("ts", 0) >= start_us

    own_events = [event for event in events if event.get("ph") != "M" and is_of_the_request(event)]
    # A graph is one launch of many kernels, so only the last spare kernel shows that the loss ended before it.
    launches = [*_launches(earlier_calls)[-1:], *_launches(own_events)]
    seen_numbers = {_call_number(work) for work in in_categories(events, *GPU_WORK) if work["ts"] > 0}
    return TracedRequest(
        events=own_events,
        ms=spans[0]["dur"] / 1e3,
        thread=spans[0]["tid"],
        has_every_kernel=all(_call_number(launch) in seen_numbers for launch in launches),
    )


def _launches(events: Sequence[Event]) -> list[Event]:
    calls = sorted(in_categories(events, *CUDA_CALLS), key=_call_number)
    return [call for call in calls if any(name in call["name"] for name in _LAUNCHES)]


def _call_number(event: Event) -> int:
    return int(event["args"]["correlation"])
