"""The summary and the budgets' verdicts, as pure functions of the evidence."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from vlaprof.profiler.record.cadence import cadence_at, pacing, plausible_latency_ms
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.readings import ALREADY_LOADED, Launch, MemorySpan
from vlaprof.profiler.record.schema import Budget, BudgetName, Check, Evidence, Interval, Summary
from vlaprof.profiler.record.scoring import FIGURES, LEAST_SCORED_REQUESTS, Figure
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END, p95_interval, percentile, requests_for_upper_end

_NOT_FINISHED = "The run did not finish."

Measured = tuple[float, None] | tuple[None, str]
"""A value, or the reason for having none."""


def summarise(evidence: Evidence, checks: Sequence[Check], allow_for_host: bool = True) -> Summary:
    launches = evidence.samples.launches
    measured: dict[str, Measured] = {
        "weights_gb": _withheld(checks, "weights_gb") or _weights_gb(evidence, main_only=False),
        "main_weights_gb": _withheld(checks, "weights_gb") or _weights_gb(evidence, main_only=True),
        "peak_memory_gib": _unfinished(evidence)
        or _withheld(checks, "peak_memory_gib")
        or _peak_gib([launch.memory for launch in launches]),
        "load_peak_gib": _withheld(checks, "peak_memory_gib") or _peak_gib([launch.load_memory for launch in launches]),
        "memory_needed_gib": _unfinished(evidence) or _withheld(checks, "peak_memory_gib") or _needed_gib(launches),
        "latency_p95_ms": _unfinished(evidence) or _withheld(checks, "latency_p95_ms") or _p95_ms(evidence),
        "energy_j_per_request": _unfinished(evidence) or _withheld(checks, "latency_p95_ms") or _energy_j(evidence),
    }
    values = {key: value for key, (value, _) in measured.items()}
    missing = {key: reason for key, (_, reason) in measured.items() if reason}
    interval_ms = _interval_ms(evidence, missing, allow_for_host)
    method = basis = None
    if values["peak_memory_gib"] is None:
        missing["memory_method"] = missing["memory_basis"] = "M is absent."
    else:
        spans = [launch.memory for launch in launches if launch.memory]
        method = max(spans, key=lambda span: span.peak_bytes() or 0).method
        basis = "released" if all(launch.memory_basis == "released" for launch in launches) else "held"
    return Summary.model_validate(
        {
            **values,
            **_score(evidence, {figure: values[figure] for figure in FIGURES}, interval_ms, missing),
            **_keeping_up(evidence, interval_ms, missing),
            "memory_method": method,
            "memory_basis": basis,
            "latency_p95_interval_ms": interval_ms,
            "interval_scope": "launches" if len(launches) > 1 else "launch",
            "timed_requests": len(evidence.samples.request_ms),
            "robots": _robots(evidence),
            "missing": missing,
        }
    )


def _robots(evidence: Evidence) -> int:
    if search := evidence.robot_search:
        return max((trial.robots for trial in search.trials if not trial.problem), default=0)
    return evidence.workload.robots


def _unfinished(evidence: Evidence) -> Measured | None:
    return (None, _NOT_FINISHED) if evidence.status == "incomplete" else None


def _withheld(checks: Sequence[Check], figure: Figure) -> Measured | None:
    return next(((None, check.detail) for check in checks if figure in check.withholds), None)


def _weights_gb(evidence: Evidence, main_only: bool) -> Measured:
    weights = evidence.weights
    sizes = [file.bytes for file in weights.files if file.main or not main_only]
    if not sizes or (weights.absent and not main_only):
        return None, weights.absent or _NOT_FINISHED
    return sum(sizes) / 1e9, None


def _peak_gib(spans: Sequence[MemorySpan | None]) -> Measured:
    peaks = []
    for span in spans or [None]:
        if span is None or (peak := span.peak_bytes()) is None:
            return None, (span.absent if span else None) or _NOT_FINISHED
        peaks.append(peak)
    return max(peaks) / 2**30, None


def _needed_gib(launches: Sequence[Launch]) -> Measured:
    running, loading = _peak_gib([each.memory for each in launches]), _peak_gib([each.load_memory for each in launches])
    if running[0] is None or loading[0] is None:
        return running if running[0] is None else loading
    return max(
        running[0], *((each.load_memory.needed_bytes() or 0) / 2**30 for each in launches if each.load_memory)
    ), None


def _p95_ms(evidence: Evidence) -> Measured:
    request_ms = evidence.samples.request_ms
    return (percentile(request_ms, 95), None) if request_ms else (None, _NOT_FINISHED)


def _energy_j(evidence: Evidence) -> Measured:
    energies_j = [launch.surroundings.energy_j if launch.surroundings else None for launch in evidence.samples.launches]
    if not energies_j or None in energies_j:
        return None, "Energy needs a GPU with NVML's energy counter, and 2 s or more of timed requests."
    return math.fsum(filter(None, energies_j)) / len(evidence.samples.request_ms), None


def _keeping_up(evidence: Evidence, interval_ms: Interval, missing: dict[str, str]) -> dict[str, object]:
    found: dict[str, object] = {"pacing": None, "cadence": None}
    if not (rate_hz := evidence.workload.rate_hz):
        missing["pacing"] = "Requests were sent back to back. Pass --rate to send them on a schedule."
    elif "latency_p95_ms" in missing or not evidence.samples.late_ms:
        missing["pacing"] = "L95 is absent."
    else:
        found["pacing"] = pacing(evidence.samples, rate_hz)
    if not (control_hz := evidence.protocol.control_hz):
        missing["cadence"] = "The protocol has no control_hz."
    elif "latency_p95_ms" in missing or (upper_ms := plausible_latency_ms(evidence, interval_ms)[1]) is None:
        missing["cadence"] = missing["latency_p95_interval_ms"]
    else:
        found["cadence"] = cadence_at(evidence.protocol, control_hz, upper_ms, fmean(evidence.samples.request_ms))
    return found


def _interval_ms(evidence: Evidence, missing: dict[str, str], allow_for_host: bool) -> Interval:
    if "latency_p95_ms" in missing:
        missing["latency_p95_interval_ms"] = "L95 is absent."
        return None, None
    request_ms = evidence.samples.request_ms
    interval_ms = p95_interval(evidence.samples.by_launch(request_ms), allow_for_host)
    if None in interval_ms and len(request_ms) < LEAST_FOR_UPPER_END:
        missing["latency_p95_interval_ms"] = (
            f"There are too few requests for an upper bound. Use --requests {LEAST_SCORED_REQUESTS}."
        )
    elif None in interval_ms:
        missing["latency_p95_interval_ms"] = (
            "Slow requests came in bursts, so an upper bound needs "
            + ("--launches 3 or " if _can_launch_again(evidence) else "")
            + f"--requests {requests_for_upper_end(request_ms)}."
        )
    return interval_ms


def _can_launch_again(evidence: Evidence) -> bool:
    return any(launch.load_s is not None for launch in evidence.samples.launches)


def _score(
    evidence: Evidence, values: dict[Figure, float | None], interval_ms: Interval, missing: dict[str, str]
) -> dict[str, object]:
    scoring, count = evidence.scoring, len(evidence.samples.request_ms)
    reasons = [f"{HEADLINES[figure].symbol} is absent." for figure in FIGURES if values[figure] is None]
    if values["latency_p95_ms"] is not None and count < LEAST_SCORED_REQUESTS:
        values = {**values, "latency_p95_ms": None}
        reasons.append(f"D needs {LEAST_SCORED_REQUESTS} timed requests, and this run has {count}. Raise --requests.")
    if evidence.workload.robots > 1 or evidence.workload.link:
        values = {**values, "latency_p95_ms": None}
        reasons = ["D is for one robot on the server's own machine. Measure without --robots and --link for it."]
    d_interval: Interval = (None, None)
    if reasons:
        missing["d_score"] = missing["d_interval"] = missing["d_parts"] = " ".join(reasons)
    else:
        best, worst = (scoring.d_score({**values, "latency_p95_ms": end_ms}) for end_ms in interval_ms)
        d_interval = (worst, best)
        if None in d_interval:
            missing["d_interval"] = missing["latency_p95_interval_ms"]
    scored = {figure: value for figure, value in values.items() if value is not None}
    return {
        "d_score": scoring.d_score(values),
        "d_interval": d_interval,
        "d_parts": dict.fromkeys(FIGURES) | {key: scoring.anchors(key).score(value) for key, value in scored.items()},
        "d_coverage": round(math.fsum(scoring.anchors(figure).weight for figure in scored), 6),
    }


def budgeted_value(name: BudgetName, summary: Summary) -> float | None:
    if name == "max_p95_ms":
        return summary.latency_p95_ms if summary.timed_requests >= LEAST_SCORED_REQUESTS else None
    if name == "min_d":
        return summary.d_score
    # Nobody saw a running server load, and a record of format 1 has no such figure.
    is_unknown = summary.missing.get("memory_needed_gib", ALREADY_LOADED) == ALREADY_LOADED
    return summary.memory_needed_gib or (summary.peak_memory_gib if is_unknown else None)


def judge(limits: Mapping[BudgetName, float], summary: Summary) -> list[Budget]:
    """A budget whose figure is absent is not met."""
    budgets = []
    for name, limit in limits.items():
        value = budgeted_value(name, summary)
        met = value is not None and (value >= limit if name == "min_d" else value <= limit)
        budgets.append(Budget(name=name, limit=limit, met=met))
    return budgets
