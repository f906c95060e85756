"""Times the calls of a request, and keeps that timing cheap enough not to change what it times."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vlaprof.servers.breakdown import parts
from vlaprof.servers.breakdown.calls import Call, Recorder
from vlaprof.servers.breakdown.sites import Site

# This is what it costs to time one call.
_CALL_COST_MS = {"cpu": 0.003, "cuda:0": 0.015}
_MOST_OVERHEAD_SHARE = 0.05
_CALLS_ALWAYS_AFFORDED = 200


@contextmanager
def timing_calls(sites: Sequence[Site], cuda: Any | None) -> Iterator[Call]:
    """After the block, each call's start and end are in milliseconds from the request's start."""

    def record_event() -> Any:
        assert cuda
        event = cuda.Event(enable_timing=True)
        event.record()
        return event

    recorder = Recorder(sites, record_event if cuda else time.perf_counter)
    with recorder.installed(), recorder.request() as request:
        yield request
    origin = request.start
    if cuda:
        request.end.synchronize()
    for call in request.walk():
        if cuda:
            call.start = origin.elapsed_time(call.start)
            call.end = origin.elapsed_time(call.end)
        else:
            call.start = (call.start - origin) * 1e3
            call.end = (call.end - origin) * 1e3


def affordable_paths(request: Call, unwatched_ms: float, device: str) -> set[str] | None:
    """Returns the paths to go on timing, without the innermost ones, or None if all of them can be afforded."""
    most_calls = max(_MOST_OVERHEAD_SHARE * unwatched_ms / _CALL_COST_MS[device], _CALLS_ALWAYS_AFFORDED)
    wrappers = parts.wrapper_paths([request])
    needed = wrappers | {call.path for call in parts.main_calls(request, wrappers)}
    calls_by_path = Counter(call.path for call in request.walk() if call.kind != "span")
    depths = {path.count(".") for path in calls_by_path if path not in needed}
    kept = set(calls_by_path)
    for depth in sorted(depths, reverse=True):
        if sum(calls_by_path[path] for path in kept) > most_calls:
            kept = {path for path in kept if path in needed or path.count(".") < depth}
    if len(kept) == len(calls_by_path):
        return None
    return kept
