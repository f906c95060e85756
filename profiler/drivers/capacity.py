"""`--robots auto`: finds the most robots that one server can serve. Each number is tried on a fresh launch."""

from typing import TYPE_CHECKING

from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.session import Session
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.checks import run_checks
from vlaprof.profiler.record.schema import Evidence, RobotSearch, RobotTrial
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.record.summary import summarise
from vlaprof.profiler.spec import MOST_ROBOTS

if TYPE_CHECKING:
    from vlaprof.profiler.measure.measurement import Measurement


_NO_LATENCY = "there is no L95"


def find_most_robots(measurement: "Measurement", progress: Progress) -> None:
    """Leaves the measurement with the session of the most that were served, or else with that of one robot."""
    served, too_many, robots = 0, MOST_ROBOTS + 1, None
    best: Session | None = None
    trials: list[RobotTrial] = []
    while too_many - served > 1:
        progress.prefix = f"With {robots} robots. " if robots else ""
        measurement.sessions.clear()
        # Without a number, the session tries as many as its speed could serve.
        with measurement.session(None, robots=robots) as session:
            session.time(session.requests)
        trials.append(trial := _judge(measurement.evidence(), measurement.spec.max_p95_ms))
        progress.note(f"{trial.robots} robots: {trial.problem or 'served'}.")
        if trial.problem == _NO_LATENCY:
            return
        if trial.problem:
            too_many = trial.robots
        else:
            served, best = trial.robots, session
        # A server that batches can serve more than its speed with one robot suggests.
        robots = (served + too_many) // 2 if too_many <= MOST_ROBOTS else min(MOST_ROBOTS, served + len(trials) ** 2)
    measurement.sessions[:] = [best or session]
    measurement.robot_search = RobotSearch(trials=sorted(trials, key=lambda each: each.robots))


def _judge(evidence: Evidence, max_p95_ms: float | None) -> RobotTrial:
    checks, request_ms = run_checks(evidence), evidence.samples.request_ms
    summary, p95_ms = summarise(evidence, checks), percentile(request_ms, 95)
    cadence, problem = summary.cadence, None
    if summary.latency_p95_ms is None:
        is_ours = any(check.name == "load_generator" and check.status == "fail" for check in checks)
        problem = "the load generator could not keep up" if is_ours else _NO_LATENCY
    elif not (summary.pacing and summary.pacing.kept):
        problem = "the rate is not kept"
    elif max_p95_ms:
        problem = f"L95 is above {max_p95_ms:g} ms" if p95_ms > max_p95_ms else None
    # A robot that executes every predicted action stands still for any latency, so only the rate can decide.
    elif cadence and (cadence.predicted == 1 or cadence.executed != cadence.predicted) and not keeps_up(cadence):
        problem = "actions come too late for the cadence"
    p50_ms = percentile(request_ms, 50)
    return RobotTrial(robots=evidence.workload.robots, latency_p50_ms=p50_ms, latency_p95_ms=p95_ms, problem=problem)
