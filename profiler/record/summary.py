"""The summary: each figure, or the reason why it is absent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from vlaprof.profiler.record.arithmetic import Measured, Score, measure_figures, score
from vlaprof.profiler.record.cadence import cadence_of, pacing, plausible_latency_ms
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import Launch, MemoryBasis, MemoryMethod
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.profiler.record.schema import Cadence, Check, Evidence, Interval, Pacing, Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END, p95_interval, requests_for_upper_end

_NO_LATENCY = because(Finding.FIGURE_ABSENT, symbol="L95")
_NO_MEMORY = because(Finding.FIGURE_ABSENT, symbol="M")


@dataclass(frozen=True)
class _Bounds:
    ends: Interval
    why_open: Reason | None = None
    """Why an end is absent."""


def summarise(evidence: Evidence, checks: Sequence[Check]) -> Summary:
    launches = evidence.samples.launches
    figures = measure_figures(evidence, checks)
    latency, memory = figures["latency_p95_ms"], figures["peak_memory_gib"]
    scored = score(evidence, figures)
    latency_bounds = _latency_bounds(evidence, latency)
    d_bounds = _d_bounds(evidence, scored, latency_bounds)

    values_or_reasons = figures | {
        "energy_j_per_request": _energy_j(evidence, latency),
        "memory_method": _memory_method(launches, memory),
        "memory_basis": _memory_basis(launches, memory),
        "d_score": scored.d,
        "pacing": _pacing(evidence, latency),
        "cadence": _cadence(evidence, latency, latency_bounds),
        "robots": _robots(evidence),
    }
    reasons = {key: found for key, found in values_or_reasons.items() if isinstance(found, Reason)}
    values = {key: None if key in reasons else found for key, found in values_or_reasons.items()}
    if latency_bounds.why_open:
        reasons["latency_p95_interval_ms"] = latency_bounds.why_open
    if d_bounds.why_open:
        reasons["d_interval"] = d_bounds.why_open
    if isinstance(scored.d, Reason):
        reasons["d_parts"] = scored.d

    return Summary.model_validate(
        {
            **values,
            "latency_p95_interval_ms": latency_bounds.ends,
            "interval_scope": "launches" if len(launches) > 1 else "launch",
            "timed_requests": len(evidence.samples.request_ms),
            "d_interval": d_bounds.ends,
            "d_parts": scored.parts,
            "d_coverage": scored.coverage,
            "missing": {key: str(reason) for key, reason in reasons.items()},
            "reasons": reasons,
        }
    )


def _latency_bounds(evidence: Evidence, latency: Measured) -> _Bounds:
    if isinstance(latency, Reason):
        return _Bounds((None, None), _NO_LATENCY)
    samples = evidence.samples
    ends_ms = p95_interval(samples.by_launch(samples.request_ms), evidence.cpu_share())
    if None not in ends_ms:
        return _Bounds(ends_ms)
    if len(samples.request_ms) < LEAST_FOR_UPPER_END:
        return _Bounds(ends_ms, because(Finding.TOO_FEW_FOR_AN_UPPER_BOUND, requests=LEAST_SCORED_REQUESTS))
    can_launch_again = any(launch.load_s is not None for launch in samples.launches)
    finding = Finding.BURSTS_NEED_LAUNCHES_OR_REQUESTS if can_launch_again else Finding.BURSTS_NEED_REQUESTS
    return _Bounds(ends_ms, because(finding, requests=requests_for_upper_end(samples.request_ms)))


def _d_bounds(evidence: Evidence, scored: Score, latency: _Bounds) -> _Bounds:
    if isinstance(scored.d, Reason):
        return _Bounds((None, None), scored.d)
    fastest_ms, slowest_ms = latency.ends
    worst = evidence.scoring.d_score({**scored.inputs, "latency_p95_ms": slowest_ms})
    best = evidence.scoring.d_score({**scored.inputs, "latency_p95_ms": fastest_ms})
    return _Bounds((worst, best), latency.why_open)


def _memory_method(launches: Sequence[Launch], memory: Measured) -> MemoryMethod | Reason | None:
    """That of the launch whose peak is M."""
    if isinstance(memory, Reason):
        return _NO_MEMORY
    spans = [launch.memory for launch in launches if launch.memory]
    return max(spans, key=lambda span: span.peak_bytes() or 0).method


def _memory_basis(launches: Sequence[Launch], memory: Measured) -> MemoryBasis | Reason:
    if isinstance(memory, Reason):
        return _NO_MEMORY
    if all(launch.memory_basis == "released" for launch in launches):
        return "released"
    return "held"


def _energy_j(evidence: Evidence, latency: Measured) -> Measured:
    # Whatever makes the requests no measure of latency makes them none of energy.
    if isinstance(latency, Reason):
        return latency
    if evidence.device.kind == "cuda" and evidence.pairing and evidence.pairing.together:
        return because(Finding.ENERGY_OF_BOTH_SIDES)
    energies_j = []
    requests = len(evidence.samples.request_ms)
    for launch in evidence.samples.launches:
        if launch.surroundings is None or launch.surroundings.energy_j is None:
            return because(Finding.NO_ENERGY_COUNTER)
        if launch.surroundings.untimed_requests is None and evidence.workload.robots > 1:
            return because(Finding.ENERGY_OF_UNCOUNTED_REQUESTS)
        energies_j.append(launch.surroundings.energy_j)
        requests += launch.surroundings.untimed_requests or 0
    return math.fsum(energies_j) / requests


def _pacing(evidence: Evidence, latency: Measured) -> Pacing | Reason:
    if not evidence.workload.rate_hz:
        return because(Finding.NOT_PACED)
    if isinstance(latency, Reason):
        return _NO_LATENCY
    return pacing(evidence.samples, evidence.workload.rate_hz)


def _cadence(evidence: Evidence, latency: Measured, bounds: _Bounds) -> Cadence | Reason | None:
    control_hz = evidence.protocol.control_hz
    if not control_hz:
        return because(Finding.NO_CONTROL_RATE)
    if isinstance(latency, Reason):
        return _NO_LATENCY
    fastest_ms, slowest_ms = plausible_latency_ms(evidence, bounds.ends)
    if slowest_ms is None:
        return bounds.why_open
    return cadence_of(evidence.protocol, fastest_ms, slowest_ms, fmean(evidence.samples.request_ms))


def _robots(evidence: Evidence) -> int | Reason:
    search = evidence.robot_search
    if search is None:
        return evidence.workload.robots
    if not search.finished:
        return because(Finding.SEARCH_UNFINISHED)
    return search.most_served()
