"""Checks that what a run measured within its time limit stands for the whole."""

import math

from vlaprof.profiler.record.checks.outcome import Outcome
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import all_of, because
from vlaprof.profiler.record.schema import Evidence, TimeUp
from vlaprof.profiler.record.statistics import p95_interval, percentile


def time_limit(evidence: Evidence) -> Outcome | None:
    if evidence.fault:
        return None
    launches = evidence.samples.launches
    found = []
    is_in_doubt = False
    shortened = launches[0].shortened
    if shortened:
        found.append(because(Finding.LAUNCHES_SHORTENED, requests=launches[0].requests, wanted=shortened.wanted))
        if shortened.leaves_a_part(launches[0].requests) or _has_too_few_episodes(evidence):
            found.append(because(Finding.PART_OF_THE_WORKLOAD))
            is_in_doubt = True
    time_up = evidence.time_up
    if time_up:
        if evidence.robot_search:
            found.append(because(Finding.NO_TIME_FOR_MORE_ROBOTS))
        else:
            found.append(because(Finding.NO_TIME_FOR_MORE_LAUNCHES, next=len(launches) + 1))
        if time_up.cut_request_ms is not None:
            found.append(because(Finding.REQUEST_CUT, waited_ms=time_up.cut_request_ms))
        if _leaves_out_slower_requests(evidence, time_up):
            found.append(because(Finding.UNFINISHED_LAUNCH_WAS_SLOWER))
            is_in_doubt = True
    if not found:
        return None
    return Outcome("fail" if is_in_doubt else "warn", all_of([*found, because(Finding.RAISE_THE_TIME_LIMIT)]))


def _has_too_few_episodes(evidence: Evidence) -> bool:
    replay = evidence.workload.replay
    return replay is not None and len(replay.names) < replay.least_episodes


def _leaves_out_slower_requests(evidence: Evidence, time_up: TimeUp) -> bool:
    """A launch may have overrun because it was slow. The request that was cut could have taken any time."""
    samples = evidence.samples
    with_them_ms = [*samples.request_ms, *time_up.unfinished_ms]
    if time_up.cut_request_ms is not None:
        with_them_ms.append(math.inf)
    _, highest_ms = p95_interval(samples.by_launch(samples.request_ms), evidence.cpu_share())
    return percentile(with_them_ms, 95) > (highest_ms or max(samples.request_ms))
