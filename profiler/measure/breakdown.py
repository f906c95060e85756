"""Asks our server where a request's time and memory go. The figures have been read by then, and are safe."""

import gzip
import json
import random
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from vlaprof.common.errors import PolicyError
from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.next_steps import next_steps
from vlaprof.profiler.record.readings import Samples
from vlaprof.protocols.breakdown import Breakdown, Look, MemoryShare, Operator
from vlaprof.protocols.control import BREAKDOWN_PATH

_TIMING_S = 3.0
_LEAST_TURNS = 4
_MOST_TURNS = 40
# Tracing makes each kernel a little longer. Beyond this, the traced request did more than the median one does.
_MOST_BUSY_SHARE = 1.25
_WHAT_FAILED: dict[Look, str] = {
    "times": "The parts could not be timed",
    "operators": "The operators could not be profiled",
    "synchronisations": "The waits for the GPU could not be found",
    "work": "The FLOPs could not be counted",
}
"""If any other look fails, the whole breakdown does."""


def median_server_ms(requests: Iterable[Mapping[str, float]]) -> float:
    """Takes each request's stages. It is 0 if there are none."""
    times_ms = [sum(stages.get(stage, 0) for stage in ("preprocess", "model", "postprocess")) for stages in requests]
    return median(times_ms) if times_ms else 0


def break_down(
    connection: HttpConnection, sender: Sender, request_s: float, median_ms: float, on_gpu: bool, redactor: Redactor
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
        query = f"?median_ms={median_ms:.6f}"
        found = Breakdown.model_validate_json(connection.request("GET", BREAKDOWN_PATH + query, timeout_s).body)
        trace = connection.request("GET", f"{BREAKDOWN_PATH}/trace{query}", timeout_s).body
        events = json.loads(gzip.decompress(trace))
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
        looks.append("synchronisations")
    # The first trace pays for starting the profiler. The one most like the median timed request is kept.
    traces: list[Look] = ["operators"]
    if request_s < 1:
        traces *= 3
    elif on_gpu:
        traces *= 2
    return [*looks, *traces, "work"]


def _publishable_trace(events: list[dict[str, Any]], redactor: Redactor) -> bytes:
    names = {str(event.get("name")) for event in events}
    public_names = {name: redactor.publish(redactor.hide(name)) for name in names}
    document = {"traceEvents": [event | {"name": public_names[str(event.get("name"))]} for event in events]}
    return gzip.compress(json.dumps(document).encode(), 6)


def at_the_timed_speed(found: Breakdown, samples: Samples) -> Breakdown:
    """Makes every time one of the median timed request, since watching slows a request and a host changes speed."""
    stages = samples.stage_ms
    median_ms = median_server_ms(dict(zip(stages, each, strict=True)) for each in zip(*stages.values(), strict=True))
    if not median_ms or not found.unprofiled_ms:
        return found
    found = found.changed(unprofiled_ms=median_ms)
    if found.traced_ms:
        found = found.changed(operators=_scaled(found.operators, min(1, median_ms / found.traced_ms)))
    return _with_idle_share(found, median_ms).with_parts_at_the_median()


def _with_idle_share(found: Breakdown, median_ms: float) -> Breakdown:
    gpu = found.gpu
    if gpu is None:
        return found
    if gpu.busy_ms > _MOST_BUSY_SHARE * median_ms:
        note = (
            f"The GPU worked for {gpu.busy_ms:,.1f} ms in the traced request, which is longer than the median timed "
            "request took, so its kernels and its idle time are left out."
        )
        return found.changed(gpu=None, notes=[*found.notes, note])
    if gpu.busy_ms > median_ms:
        scale = median_ms / gpu.busy_ms
        gpu = gpu.changed(
            busy_ms=median_ms, top_kernels=_scaled(gpu.top_kernels, scale), copies=_scaled(gpu.copies, scale)
        )
    return found.changed(gpu=gpu.changed(idle_share=1 - gpu.busy_ms / median_ms))


def _scaled(operators: list[Operator], scale: float) -> list[Operator]:
    return [operator.changed(ms=round(operator.ms * scale, 4)) for operator in operators]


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
