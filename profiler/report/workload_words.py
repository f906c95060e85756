"""Several robots and recorded episodes, in words."""

from collections.abc import Iterator

from vlaprof.profiler.record.backlog import own_work_ms
from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import RobotSearch
from vlaprof.profiler.report.phrases import count_of

_SLOWEST_IN_A_TABLE = 5
_SLOWEST_IN_A_SENTENCE = 3


def describe_robots(record: Record) -> Iterator[str]:
    if record.robot_search:
        yield " ".join(_describe_search(record.robot_search, record.workload.rate_hz))
    if record.workload.robots > 1:
        yield (
            "L95 includes waiting for the other robots. Each starts at a random phase, and their clocks differ by up "
            "to 2%, so their requests are now spread out and now together."
        )


def _describe_search(search: RobotSearch, rate_hz: float | None) -> Iterator[str]:
    if not search.trials:
        yield "The search ended before any trial had a result, so the most robots that it can serve is not known."
        return
    served = search.most_served()
    robots = count_of(served, "robot")
    if not search.finished:
        yield f"The search ended early, so the most robots that it can serve at {rate_hz:g} Hz is not known."
        if served:
            yield f"It served {robots}."
    elif served:
        yield f"It serves {robots} at {rate_hz:g} Hz."
    else:
        yield f"No robot was served at {rate_hz:g} Hz."
    unserved = search.first_unserved()
    if unserved:
        yield f"With {unserved.robots}, {unserved.problem}."


def robot_trials(record: Record) -> list[list[str]]:
    """A table with its heading, or nothing where there are no trials."""
    if not record.robot_search or not record.robot_search.trials:
        return []
    rows = [["Robots", "p50, ms", "L95, ms", ""]]
    for trial in record.robot_search.trials:
        outcome = "served" if trial.limited_by is None else str(trial.problem)
        rows.append([str(trial.robots), number(trial.latency_p50_ms), number(trial.latency_p95_ms), outcome])
    return rows


def slowest_observations(record: Record) -> list[list[str]]:
    """An observation counts with its fastest request, so that a moment's noise does not make it look slow."""
    replay, places = record.workload.replay, record.samples.places
    times_ms = _times_without_waiting_ms(record)
    if not replay or not places or not times_ms:
        return []
    fastest_ms: dict[tuple[int, int], float] = {}
    for place, request_ms in zip(places, times_ms, strict=True):
        fastest_ms[place] = min(request_ms, fastest_ms.get(place, request_ms))
    slowest_first = sorted(fastest_ms, key=lambda place: fastest_ms[place], reverse=True)
    rows = [["Episode", "step", "ms"]]
    for episode, step in slowest_first[:_SLOWEST_IN_A_TABLE]:
        rows.append([replay.names[episode], str(step), number(fastest_ms[episode, step])])
    return rows


def _times_without_waiting_ms(record: Record) -> list[float] | None:
    """None where a request's own time cannot be told from its wait behind another robot's."""
    if record.workload.robots == 1:
        return record.samples.request_ms
    return own_work_ms(record.samples)


def describe_replay(record: Record) -> Iterator[str]:
    replay, places = record.workload.replay, record.samples.places
    if not replay or not places:
        return
    sent = len({episode for episode, _ in places})
    yield f"Replayed {count_of(len(set(places)), 'observation')} from {sent} of {count_of(replay.episodes, 'episode')}."
    rows = slowest_observations(record)[1:]
    slowest = [f"{episode}, step {step} ({ms} ms)" for episode, step, ms in rows[:_SLOWEST_IN_A_SENTENCE]]
    if slowest:
        yield f"The slowest observations: {'; '.join(slowest)}."
    else:
        yield "This server does not say how long a request waited for others. One robot shows the slowest observations."
