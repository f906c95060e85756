"""Asks our server where a request's time and memory go. The figures have been read by then, and are safe."""

import gzip
import json
import random
from collections.abc import Iterator
from functools import cache
from statistics import median

from vlaprof.common.errors import PolicyError
from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.breakdown import Breakdown, Look, MemoryShare
from vlaprof.protocols.control import BREAKDOWN_PATH

_TIMING_S, _LEAST_TURNS, _MOST_TURNS = 3.0, 4, 40
_MOST_STEPS = 3


def break_down(
    connection: HttpConnection, sender: Sender, request_s: float, on_gpu: bool, redactor: Redactor
) -> tuple[Breakdown, bytes | None]:
    """With the trace, compressed."""
    timeout_s, problems = sender.timeout_s + 20 * request_s, []
    count = min(_MOST_TURNS, max(_LEAST_TURNS, round(_TIMING_S / request_s / 2)))
    turns: list[Look] = ["nothing", "times"]
    looks: list[Look] = ["calls"]
    # A part may run only now and then, and no rhythm of the policy's may keep step with the turns.
    looks *= count // 2 if request_s < 1 else 1
    coins = random.Random(0)
    looks += [look for turn in range(count) for look in (coins.sample(turns, 2) if turn else turns)]
    looks += ["synchronisations", "operators", "operators", "work"] if on_gpu else ["operators", "work"]
    sender.pace(None)
    try:
        for look in looks:
            connection.request("POST", f"{BREAKDOWN_PATH}?look={look}", timeout_s)
            try:
                sender.send_spare(timeout_s)
            except PolicyError as error:
                if look in ("calls", "nothing"):
                    raise
                problems.append(f"The look at its {look} failed. {error}")
        found = Breakdown.model_validate_json(connection.request("GET", BREAKDOWN_PATH, timeout_s).body)
        events = json.loads(gzip.decompress(connection.request("GET", f"{BREAKDOWN_PATH}/trace", timeout_s).body))
    except PolicyError as error:
        return Breakdown(notes=[f"The breakdown failed, after the figures had been read. {error}"]), None
    public = cache(lambda name: redactor.publish(redactor.hide(name)))
    document = {"traceEvents": [event | {"name": public(str(event.get("name")))} for event in events]}
    trace = gzip.compress(json.dumps(document).encode(), 6) if events else None
    return found.changed(notes=[*found.notes, *dict.fromkeys(problems)]), trace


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
    shares = list(found.memory) if peak_bytes else []
    if shares:
        left_bytes = (peak_bytes or 0) - sum(share.bytes for share in shares)
        if left_bytes < 0 and shares[0].kind == "runtime" and shares[0].bytes > -left_bytes:
            # Some activations reuse pages that were resident already.
            shares[0], left_bytes = shares[0].changed(bytes=shares[0].bytes + left_bytes), 0
        is_context = on_gpu and left_bytes > 0
        rest = MemoryShare(kind="runtime" if is_context else "rest", bytes=left_bytes)
        shares = [rest, *shares] if is_context else [*shares, rest]
    found = found.changed(memory=shares)
    return found.changed(next_steps=list(_next_steps(found, on_gpu))[:_MOST_STEPS])


def _next_steps(found: Breakdown, on_gpu: bool) -> Iterator[str]:
    if not (whole_ms := found.request_ms):
        return
    if (gpu := found.gpu) and gpu.idle_share > 0.3 and gpu.kernels > 100 and not gpu.graph_launches:
        yield f"The GPU is idle for {gpu.idle_share:.0%} of a request, over {gpu.kernels:,} launches: try CUDA graphs."
    if gpu and gpu.idle_share > 0.1 and (waits := gpu.synchronisations) and waits[0].calls > 3:
        yield f"The CPU waits for the GPU {waits[0].calls} times a request at {waits[0].place}: keep that on the GPU."
    is_fp32 = bool(found.limits and "fp32" in found.limits.flops_per_s)
    for part in sorted((part for part in found.parts if part.ms > 0.2 * whole_ms), key=lambda part: -part.ms):
        takes = f"{part.path} takes {part.ms / whole_ms:.0%} of a request"
        if part.path in ("preprocess", "postprocess"):
            yield f"{takes}: try doing less there{', or doing it on the GPU' * on_gpu}."
            continue
        if part.calls >= 4:
            yield f"{takes}, in {part.calls:g} calls: if those are denoising steps, try fewer with `vlaprof ab`."
        if part.bound == "launch" and not (gpu and gpu.graph_launches):
            yield f"{takes}, and is held back by starting {part.operators:,} small operators: try torch.compile."
        elif part.bound == "memory":
            yield f"{takes}, and is held back by reading memory: try {'bf16' if is_fp32 else 'quantised'} weights."
        elif part.bound == "compute" and part.calls < 4:
            remedy = f"{'bf16, or ' * is_fp32}a smaller input, such as fewer images"
            yield f"{takes}, and is held back by arithmetic: try {remedy}."
        elif part.bound == "other":
            yield f"{takes}, which its arithmetic, memory and launches do not explain: look in the trace for waits."
    if (found.outside_modules_ms or 0) > 0.3 * whole_ms and any(row.kind == "module" for row in found.modules):
        share = (found.outside_modules_ms or 0) / whole_ms
        yield f"{share:.0%} of a request is outside any module: put record_function spans around that code to see it."
