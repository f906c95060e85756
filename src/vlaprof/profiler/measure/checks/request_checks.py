"""Checks on the workload, and on what the requests show."""

from collections.abc import Iterator, Sequence

from vlaprof.loadgen.action_queue import ActionQueue, ReplySize
from vlaprof.loadgen.sender import Sample
from vlaprof.loadgen.warmup import EXTRA_TIME_S
from vlaprof.profiler.record.cadence import pacing
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.schema import Check
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.protocols.control import Description
from vlaprof.protocols.protocol import describe_cameras
from vlaprof.protocols.resolve import SETTINGS, Resolved


def check_workload(resolved: Resolved, description: Description, is_ours: bool) -> Iterator[Check]:
    protocol, sources = resolved.protocol, resolved.sources
    if sources["cameras"] == "default" and not protocol.frames:
        detail = (
            f"Nobody stated the policy's cameras, so it was sent a default "
            f"({describe_cameras(protocol.cameras or {})}). Size changes latency: give yours with --protocol."
        )
        yield Check(name="inputs", status="warn", detail=detail)
    else:
        yield Check(name="inputs", status="pass", detail="The cameras were stated.")
    declared = [key for key in SETTINGS[:2] if sources[key] == "declared"]
    if declared:
        advice = "Return what is in force from describe()." if is_ours else "Set them in the server's own command too."
        detail = f"The policy did not confirm {' or '.join(declared)}, which the record has as declared. {advice}"
        yield Check(name="settings", status="warn", detail=detail)
    else:
        yield Check(name="settings", status="pass", detail="The policy confirmed what was asked of it.")
    if description.warnings:
        yield Check(name="policy", status="warn", detail=" ".join(description.warnings))


def check_warmup(steady: bool, least_requests: int) -> Check:
    if steady:
        return Check(name="warmup", status="pass", detail="Latency was steady before timing began.")
    if least_requests < 4:
        detail = f"A warm-up of {least_requests} cannot show that latency is steady. Use --warmup 4 or more."
    else:
        detail = f"Latency was still changing {EXTRA_TIME_S:g} s after the least warm-up. Raise --warmup."
    return Check(name="warmup", status="warn", detail=detail)


def check_action_queue(queue: ActionQueue | None, samples: Sequence[Sample], size: ReplySize) -> Check:
    period = size.refill_period([sample.work_ms for sample in samples])
    if period or (queue and not queue.reset_empties_it):
        period = period or (queue.period if queue else None)
        share = f" (only 1 in {period} did)" if period else ""
        detail = (
            f"Most requests ran no model{share}: the policy answers from an action queue that cannot be reset. "
            "Have it return whole chunks or, in a policy file, add a reset() that empties the queue."
        )
        return Check(name="action_queue", status="fail", detail=detail, withholds=("latency_p95_ms",))
    if queue:
        detail = "The policy answers from an action queue, so it was reset, untimed, before every request."
        return Check(name="action_queue", status="pass", detail=detail)
    detail = "The timings show no queue." if size.may_be_queued() else "Replies hold whole chunks."
    return Check(name="action_queue", status="pass", detail=detail)


def check_fresh_replies(samples: Sequence[Sample]) -> Check:
    """Only a warning, since a model with coarse or saturated actions repeats itself too."""
    repeats = sum(sample.repeats_last_reply for sample in samples)
    if 2 * repeats <= len(samples):
        return Check(name="fresh_replies", status="pass", detail="Replies changed with the observations.")
    detail = (
        f"{repeats} of {len(samples)} replies repeated the one before, though the observations differed. If they "
        "come from a cache or a background thread, L95 is not the model's."
    )
    return Check(name="fresh_replies", status="warn", detail=detail)


def check_sample_count(count: int) -> Check:
    if count >= LEAST_SCORED_REQUESTS:
        return Check(name="sample_count", status="pass", detail=f"{count} timed requests.")
    detail = f"L95 rests on {count} requests. D and a latency budget need {LEAST_SCORED_REQUESTS}."
    return Check(name="sample_count", status="warn", detail=detail)


def check_rate(samples: Samples, rate_hz: float | None) -> Iterator[Check]:
    if rate_hz and pacing(samples, rate_hz).kept:
        yield Check(name="rate", status="pass", detail=f"Requests kept to {rate_hz:g} Hz.")
    elif rate_hz:
        detail = f"Requests fell behind {rate_hz:g} Hz. L95 is the round trip, and leaves out their wait."
        yield Check(name="rate", status="warn", detail=detail)
