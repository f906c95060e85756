"""Checks on requests that follow a schedule, from one robot or from several."""

from statistics import median

from vlaprof.profiler.record.backlog import backlog_grows
from vlaprof.profiler.record.cadence import pacing
from vlaprof.profiler.record.checks.outcome import Outcome, TimedLaunch, fail, passed, skipped, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.schema import Evidence, Limit

_HARMLESS_DELAY_MS = 5.0
_MOST_DELAY_SHARE_OF_A_PERIOD = 0.1
_FELT_DELAY_SHARE_OF_A_REQUEST = 0.2


def rate(evidence: Evidence) -> Outcome | None:
    rate_hz = evidence.workload.rate_hz
    if not rate_hz:
        return None
    if evidence.fault:
        return skipped()
    if pacing(evidence.samples, rate_hz).kept:
        return passed(Finding.RATE_KEPT, rate_hz=rate_hz)
    if backlog_grows(evidence.samples, rate_hz):
        return warn(Finding.BACKLOG_GREW, rate_hz=rate_hz)
    return warn(Finding.FELL_BEHIND, rate_hz=rate_hz)


def load_generator(evidence: Evidence, launch: TimedLaunch) -> Outcome | None:
    delay_ms, workload = launch.readings.own_delay_ms, evidence.workload
    if delay_ms is None or not workload.rate_hz:
        return None
    period_ms = 1e3 / workload.rate_hz
    if delay_ms > max(_HARMLESS_DELAY_MS, _MOST_DELAY_SHARE_OF_A_PERIOD * period_ms):
        return fail(Finding.LOAD_GENERATOR_TOO_SLOW, delay_ms=delay_ms, robots=workload.robots)
    if delay_ms > max(_HARMLESS_DELAY_MS, _FELT_DELAY_SHARE_OF_A_REQUEST * median(launch.request_ms)):
        return warn(Finding.LOAD_GENERATOR_LACKED_CPU, delay_ms=delay_ms)
    return passed(Finding.LOAD_GENERATOR_KEPT_UP, delay_ms=delay_ms)


def shared_state(evidence: Evidence) -> Outcome | None:
    if evidence.workload.robots == 1:
        return None
    if evidence.workload.reset == "every_episode":
        return warn(Finding.ROBOTS_SHARE_STATE)
    return passed(Finding.ROBOTS_MAY_SHARE_STATE)


def robots_served(evidence: Evidence) -> Outcome | None:
    search = evidence.robot_search
    if search is None:
        return None
    if not search.finished:
        return skipped(Finding.SEARCH_UNFINISHED)
    unserved = search.first_unserved()
    if unserved and search.most_served() == 0:
        return fail(Finding.NO_ROBOT_SERVED, problem=str(unserved.problem))
    if unserved and unserved.limited_by is Limit.LOAD_GENERATOR:
        return warn(Finding.LOAD_GENERATOR_WAS_THE_LIMIT)
    return passed(Finding.FOUND_THE_MOST_ROBOTS)
