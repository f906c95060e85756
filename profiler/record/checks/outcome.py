"""What a check returns. One that does not apply to a run returns None instead."""

from collections.abc import Callable
from dataclasses import dataclass

from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import Launch
from vlaprof.profiler.record.reasons import Code, Reason, Value, because
from vlaprof.profiler.record.schema import CheckStatus, Evidence

_MILDEST_FIRST: tuple[CheckStatus, ...] = ("skipped", "pass", "warn", "fail")


@dataclass(frozen=True)
class Outcome:
    status: CheckStatus
    reason: Reason


@dataclass(frozen=True)
class TimedLaunch:
    """A launch that was timed to its end."""

    readings: Launch
    request_ms: list[float]


Judge = Callable[[Evidence], Outcome | None]
LaunchJudge = Callable[[Evidence, TimedLaunch], Outcome | None]


def passed(code: Code, /, **values: Value) -> Outcome:
    return Outcome("pass", because(code, **values))


def warn(code: Code, /, **values: Value) -> Outcome:
    return Outcome("warn", because(code, **values))


def fail(code: Code, /, **values: Value) -> Outcome:
    return Outcome("fail", because(code, **values))


def skipped(code: Code = Finding.NOT_REACHED, /, **values: Value) -> Outcome:
    """For a check that had nothing to go on."""
    return Outcome("skipped", because(code, **values))


def worst_launch(judge: LaunchJudge) -> Judge:
    """Makes a check of one launch into a check of the run, which has the worst of its launches' outcomes."""

    def judge_the_run(evidence: Evidence) -> Outcome | None:
        launches = timed_launches(evidence)
        if not launches:
            return skipped()
        outcomes = [judge(evidence, launch) for launch in launches]
        applicable = [outcome for outcome in outcomes if outcome is not None]
        return max(applicable, key=lambda outcome: _MILDEST_FIRST.index(outcome.status), default=None)

    return judge_the_run


def timed_launches(evidence: Evidence) -> list[TimedLaunch]:
    samples = evidence.samples
    pairs = zip(samples.launches, samples.by_launch(samples.request_ms), strict=True)
    return [TimedLaunch(readings, request_ms) for readings, request_ms in pairs if readings.memory is not None]
