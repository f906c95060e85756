"""What no change of the rules alters: W's sum, M's peak, L95's rank and D's formula.

A record is held to these whichever rules it was written under. So a rule that doubts a figure must be a check that
withholds it, and never a change here.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import Launch, MemorySpan
from vlaprof.profiler.record.reasons import Reason, all_of, because
from vlaprof.profiler.record.schema import Check, Evidence
from vlaprof.profiler.record.scoring import FIGURES, LEAST_SCORED_REQUESTS, Figure
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.record.weights import WeightFile, Weights

Measured = float | Reason
"""A figure, or the reason why there is none."""

_NOT_FINISHED = because(Finding.NOT_FINISHED)


@dataclass(frozen=True)
class Score:
    d: Measured
    inputs: dict[Figure, float | None]
    """The figures that may be scored."""
    parts: dict[Figure, float | None]
    coverage: float


def value_of(measured: Measured) -> float | None:
    return None if isinstance(measured, Reason) else measured


def measure_figures(evidence: Evidence, checks: Sequence[Check]) -> dict[str, Measured]:
    """W, M, L95 and their variants, by their keys in the summary."""
    launches = evidence.samples.launches
    unfinished = _NOT_FINISHED if evidence.status == "incomplete" else None
    no_weights = _withheld(checks, "weights_gb")
    no_memory = _withheld(checks, "peak_memory_gib")
    no_latency = _withheld(checks, "latency_p95_ms")
    return {
        "weights_gb": no_weights or _weights_gb(evidence.weights),
        "main_weights_gb": no_weights or _main_weights_gb(evidence.weights),
        "peak_memory_gib": unfinished or no_memory or _peak_gib([launch.memory for launch in launches]),
        "load_peak_gib": no_memory or _peak_gib([launch.load_memory for launch in launches]),
        "memory_needed_gib": unfinished or no_memory or _needed_gib(launches),
        "latency_p95_ms": unfinished or no_latency or _p95_ms(evidence.samples.request_ms),
    }


def score(evidence: Evidence, figures: Mapping[str, Measured]) -> Score:
    inputs = {figure: value_of(figures[figure]) for figure in FIGURES}
    reasons = [
        because(Finding.FIGURE_ABSENT, symbol=HEADLINES[figure].symbol) for figure in FIGURES if inputs[figure] is None
    ]
    count = len(evidence.samples.request_ms)
    if evidence.workload.robots > 1 or evidence.workload.link:
        inputs["latency_p95_ms"] = None
        reasons = [because(Finding.D_IS_FOR_ONE_LOCAL_ROBOT)]
    elif inputs["latency_p95_ms"] is not None and count < LEAST_SCORED_REQUESTS:
        inputs["latency_p95_ms"] = None
        reasons.append(because(Finding.TOO_FEW_FOR_D, least=LEAST_SCORED_REQUESTS, count=count))

    parts: dict[Figure, float | None] = dict.fromkeys(FIGURES)
    scored_weights = []
    for figure, value in inputs.items():
        if value is not None:
            anchors = evidence.scoring.anchors(figure)
            parts[figure] = anchors.score(value)
            scored_weights.append(anchors.weight)
    d_score = evidence.scoring.d_score(inputs)
    return Score(
        d=all_of(reasons) if d_score is None else d_score,
        inputs=inputs,
        parts=parts,
        coverage=round(math.fsum(scored_weights), 6),
    )


def _withheld(checks: Sequence[Check], figure: Figure) -> Reason | None:
    for check in checks:
        if figure in check.withholds:
            return check.cause()
    return None


def _weights_gb(weights: Weights) -> Measured:
    if weights.absent_reason:
        return weights.absent_reason
    if not weights.files:
        return _NOT_FINISHED
    return _size_gb(weights.files)


def _main_weights_gb(weights: Weights) -> Measured:
    """The main artifact's size is known even where the rest of the weights is not."""
    main_files = [file for file in weights.files if file.main]
    if not main_files:
        return weights.absent_reason or _NOT_FINISHED
    return _size_gb(main_files)


def _size_gb(files: Sequence[WeightFile]) -> float:
    return sum(file.bytes for file in files) / 1e9


def _peak_gib(spans: Sequence[MemorySpan | None]) -> Measured:
    peaks_bytes = []
    for span in spans:
        if span is None:
            return _NOT_FINISHED
        peak_bytes = span.peak_bytes()
        if peak_bytes is None:
            return span.absent_reason or _NOT_FINISHED
        peaks_bytes.append(peak_bytes)
    if not peaks_bytes:
        return _NOT_FINISHED
    return max(peaks_bytes) / 2**30


def _needed_gib(launches: Sequence[Launch]) -> Measured:
    running_gib = _peak_gib([launch.memory for launch in launches])
    if isinstance(running_gib, Reason):
        return running_gib
    load_peak_gib = _peak_gib([launch.load_memory for launch in launches])
    if isinstance(load_peak_gib, Reason):
        return load_peak_gib
    loading_bytes = max(launch.load_memory.needed_bytes() or 0 for launch in launches if launch.load_memory)
    return max(running_gib, loading_bytes / 2**30)


def _p95_ms(request_ms: Sequence[float]) -> Measured:
    if not request_ms:
        return _NOT_FINISHED
    return percentile(request_ms, 95)
