"""Whether work arrived faster than the server did it. A short run can keep its rate all the same, for a while."""

from statistics import fmean

from vlaprof.profiler.record.readings import Samples

_WORKING_STAGES = ("preprocess", "model", "postprocess")
_NOISE_FLOOR_MS = 2.0
_NOISE_SHARE = 0.1
_LEAST_PERIODS_IN_A_QUARTER = 2


def own_work_ms(samples: Samples) -> list[float] | None:
    """Of each request, without any wait for another. Only our own server says, and it does one at a time."""
    if not all(stage in samples.stage_ms for stage in ("queue", *_WORKING_STAGES)):
        return None
    return [sum(stages_ms) for stages_ms in zip(*(samples.stage_ms[stage] for stage in _WORKING_STAGES), strict=True)]


def backlog_grows(samples: Samples, rate_hz: float) -> bool:
    """For several robots, whose backlog waits in the server. That of one robot shows as its lateness."""
    if not samples.robot or not samples.late_ms:
        return False
    robots = len(set(samples.robot))
    work_ms = own_work_ms(samples)
    if work_ms and fmean(work_ms) * robots * rate_hz >= 1e3:
        return True
    from_schedule_ms = [late + request for late, request in zip(samples.late_ms, samples.request_ms, strict=True)]
    if work_ms:
        # Otherwise slower observations towards the end would look like a backlog.
        usual_work_ms = fmean(work_ms)
        from_schedule_ms = [total - own + usual_work_ms for total, own in zip(from_schedule_ms, work_ms, strict=True)]
    return any(_quickest_got_slower(launch, robots) for launch in samples.by_launch(from_schedule_ms))


def _quickest_got_slower(from_schedule_ms: list[float], robots: int) -> bool:
    """A server that keeps up is free at some time in each period, however the robots bunch, and answers at once."""
    quarter = len(from_schedule_ms) // 4
    if quarter < _LEAST_PERIODS_IN_A_QUARTER * robots:
        return False
    before_ms = min(from_schedule_ms[:-quarter])
    at_the_end_ms = min(from_schedule_ms[-quarter:])
    return at_the_end_ms - before_ms > max(_NOISE_FLOOR_MS, _NOISE_SHARE * before_ms)
