"""Asks our server where a request's time and memory go. The figures have been read by then, and are safe."""

import gzip
import json
import random
from statistics import median
from typing import Any

from vlaprof.common.errors import PolicyError
from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.next_steps import next_steps
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.breakdown import Breakdown, Look, MemoryShare
from vlaprof.protocols.control import BREAKDOWN_PATH

_TIMING_S = 3.0
_LEAST_TURNS = 4
_MOST_TURNS = 40
_WHAT_FAILED: dict[Look, str] = {
    "times": "The parts could not be timed",
    "operators": "The operators could not be profiled",
    "synchronisations": "The waits for the GPU could not be found",
    "work": "The FLOPs could not be counted",
}
"""If any other look fails, the whole breakdown does."""


def break_down(
    connection: HttpConnection, sender: Sender, request_s: float, on_gpu: bool, redactor: Redactor
) -> tuple[Breakdown, bytes | None]:
    """With the trace, compressed."""
    timeout_s = sender.timeout_s + 20 * request_s
    problems = []
    sender.pace(None)
    try:
        for look in _plan_the_looks(request_s, on_gpu):
            connection.request("POST", f"{BREAKDOWN_PATH}?look={look}", timeout_s)
            try:
                sender.send_spare(timeout_s)
            except PolicyError as error:
                if look not in _WHAT_FAILED:
                    raise
                problems.append(f"{_WHAT_FAILED[look]}. {error}")
        found = Breakdown.model_validate_json(connection.request("GET", BREAKDOWN_PATH, timeout_s).body)
        events = json.loads(gzip.decompress(connection.request("GET", f"{BREAKDOWN_PATH}/trace", timeout_s).body))
    except PolicyError as error:
        return Breakdown(notes=[f"The breakdown failed, after the figures had been read. {error}"]), None
    found = found.changed(notes=[*found.notes, *dict.fromkeys(problems)])
    return found, _publishable_trace(events, redactor) if events else None


def _plan_the_looks(request_s: float, on_gpu: bool) -> list[Look]:
    """What the server is to watch in each request."""
    turns = min(_MOST_TURNS, max(_LEAST_TURNS, round(_TIMING_S / request_s / 2)))
    looks: list[Look] = ["calls"]
    if request_s < 1:
        # A part may run only now and then, so the calls of several requests are watched.
        looks *= turns // 2
    one_turn: list[Look] = ["nothing", "times"]
    looks += one_turn
    # In a random order, so that no rhythm of the policy's can keep step with the turns.
    coins = random.Random(0)
    for _ in range(turns - 1):
        looks += coins.sample(one_turn, 2)
    if on_gpu:
        looks += ["synchronisations", "operators"]
    return [*looks, "operators", "work"]


def _publishable_trace(events: list[dict[str, Any]], redactor: Redactor) -> bytes:
    names = {str(event.get("name")) for event in events}
    public_names = {name: redactor.publish(redactor.hide(name)) for name in names}
    document = {"traceEvents": [event | {"name": public_names[str(event.get("name"))]} for event in events]}
    return gzip.compress(json.dumps(document).encode(), 6)


def at_the_timed_speed(found: Breakdown, samples: Samples) -> Breakdown:
    """A host changes speed from one moment to the next. The unwatched requests show by how much it did."""
    stages = [series for stage, series in samples.stage_ms.items() if stage != "queue"]
    if not stages or not found.unprofiled_ms or not found.request_ms:
        return found
    timed_ms = [sum(each) for each in zip(*stages, strict=True)]
    # From the quick requests, since a policy's own slow ones are no change of the host's.
    scale = percentile(timed_ms, 25) / found.unprofiled_ms
    times = ("request_ms", "outside_modules_ms", "between_parts_ms")
    return found.changed(
        **{key: getattr(found, key) * scale for key in times},
        scale=scale,
        unprofiled_ms=median(timed_ms),
        modules=[row.changed(ms=round(row.ms * scale, 4)) for row in found.modules],
        parts=[part.changed(ms=part.ms * scale) for part in found.parts],
    )


def completed(found: Breakdown, peak_bytes: int | None, on_gpu: bool) -> Breakdown:
    """With what follows once M is known."""
    shares = []
    if peak_bytes and found.memory:
        shares = _adding_up_to(peak_bytes, found.memory, on_gpu)
    found = found.changed(memory=shares)
    return found.changed(next_steps=next_steps(found, on_gpu))


def _adding_up_to(peak_bytes: int, shares: list[MemoryShare], on_gpu: bool) -> list[MemoryShare]:
    left_bytes = peak_bytes - sum(share.bytes for share in shares)
    if on_gpu and left_bytes > 0:
        # That is CUDA's context, which the server cannot count.
        return [MemoryShare(kind="runtime", bytes=left_bytes), *shares]
    first, *others = shares
    if left_bytes < 0 and first.kind == "runtime" and first.bytes > -left_bytes:
        # Some activations reuse pages that were resident already.
        return [first.changed(bytes=first.bytes + left_bytes), *others, MemoryShare(kind="rest", bytes=0)]
    return [*shares, MemoryShare(kind="rest", bytes=left_bytes)]
