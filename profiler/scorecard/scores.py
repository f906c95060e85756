"""One unit's scores, under the output keys of RoboSeed's assessment.json."""

import math
from collections.abc import Mapping

from pydantic import BaseModel, Field

from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Interval
from vlaprof.profiler.record.scoring import FIGURES, Figure
from vlaprof.profiler.report import words
from vlaprof.profiler.scorecard.capability import ROBOTWIN, Capability, Scene, capability_of
from vlaprof.profiler.scorecard.families import measuring_command, workload_difference
from vlaprof.profiler.scorecard.intervals import Bounds, Term, interval_of_sum
from vlaprof.profiler.scorecard.units import DIMENSIONS, SCENES, Table, Unit

_SUBSCORES: dict[Figure, str] = {"weights_gb": "D_weight", "peak_memory_gib": "D_memory", "latency_p95_ms": "D_latency"}
_Figures = dict[Figure, float | None]


class ScoredUnit(BaseModel):
    id: str
    label: str
    method: str | None
    origin: str | None
    interface: str | None
    benchmark: str
    results_note: str | None
    evaluator: str | None
    criterion: str | None
    gpu_hours: float | None
    checkpoint_gb: float | None
    peak_memory_gib: float | None
    memory_needed_gib: float | None
    """The larger of M and what loading needs. Null if loading was not seen."""
    limited_memory_gib: float | None = Field(exclude=True)
    """What a run's budget on memory would be held against."""
    latency_p95_ms: float | None
    latency_p95_interval_ms: Interval
    record_id: str | None
    record_warnings: list[str]
    workload: str | None
    """That of its record."""
    other_workload: str | None
    """How that differs from the workload of its family."""
    scenes: dict[str, Scene]
    value_flags: list[int] | None
    evidence_flags: list[int] | None
    scores: dict[str, float | None]
    score_intervals: dict[str, Bounds | None]
    """For P and D, at 95% confidence. The other scores are stated, and not sampled."""
    subscores: dict[str, float | None]
    dimension_coverage: dict[str, float]
    total: dict[str, float | None]
    total_intervals: dict[str, Bounds | None]
    coverage: dict[str, float]
    missing: dict[str, str]
    """What is owed, by dimension."""
    command: str | None
    """The one that would measure D."""
    p_group: str | None = None
    """P compares only within a group, which shares a benchmark, an evaluator and a criterion."""


def score_unit(unit: Unit, table: Table, record: Record | None, why_no_record: str | None, out: str) -> ScoredUnit:
    capability = capability_of(unit, table.folder)
    figures = _figures(unit, record)
    scores = {
        "P": capability.percent,
        "T": None if unit.h200_hours is None else table.training.score(unit.h200_hours),
        "D": table.scoring.d_score(figures),
        "V": _percent_set(unit.value_flags),
        "R": _percent_set(unit.evidence_flags),
    }
    intervals = {"P": capability.interval, "D": _d_interval(record, figures, table)}
    covered = _dimension_coverage(scores, capability, figures, table)
    owed = _owed(capability, figures, why_no_record)
    terms = {name: _terms(weights, scores, intervals) for name, weights in table.profiles.items()}
    return ScoredUnit(
        id=unit.id,
        label=unit.label or unit.id,
        method=unit.family,
        origin=unit.origin,
        interface=unit.interface,
        benchmark=unit.benchmark or ROBOTWIN,
        results_note=capability.note,
        evaluator=unit.evaluator,
        criterion=unit.criterion,
        gpu_hours=unit.h200_hours,
        checkpoint_gb=figures["weights_gb"],
        peak_memory_gib=figures["peak_memory_gib"],
        latency_p95_ms=figures["latency_p95_ms"],
        memory_needed_gib=record.summary.memory_needed_gib if record else None,
        limited_memory_gib=budgeted_value("max_memory_gib", record.summary) if record else None,
        latency_p95_interval_ms=record.summary.latency_p95_interval_ms if record else (None, None),
        record_id=record.id if record else None,
        record_warnings=_warnings(record) if record else [],
        workload=words.workload(record) if record else None,
        other_workload=workload_difference(unit, record.protocol) if record else None,
        scenes=capability.scenes,
        value_flags=unit.value_flags,
        evidence_flags=unit.evidence_flags,
        scores=scores,
        score_intervals=intervals,
        subscores=_subscores(capability, figures, table),
        dimension_coverage=covered,
        total={name: _total(each) for name, each in terms.items()},
        total_intervals={name: interval_of_sum(each) if each else None for name, each in terms.items()},
        coverage={name: _coverage(weights, covered) for name, weights in table.profiles.items()},
        missing={letter: text for letter, text in owed.items() if scores[letter] is None},
        command=None if record else measuring_command(unit, out),
    )


def _figures(unit: Unit, record: Record | None) -> _Figures:
    if record is None:
        return {"weights_gb": unit.weights_gb, "peak_memory_gib": None, "latency_p95_ms": None}
    return {figure: getattr(record.summary, figure) for figure in FIGURES}


def _warnings(record: Record) -> list[str]:
    warnings = [f"{check.name}: {check.message()}" for check in record.checks if check.status in ("warn", "fail")]
    if "memory_needed_gib" in record.summary.missing:
        warnings.append(f"What loading needs is unknown. {record.summary.why_missing('memory_needed_gib')}")
    return warnings


def _d_interval(record: Record | None, figures: _Figures, table: Table) -> Bounds | None:
    """Under the table's anchors. Where L95 has no bound, the anchor that it could reach is one for its score."""
    if record is None:
        return None
    fastest_ms, slowest_ms = record.summary.latency_p95_interval_ms
    low = table.scoring.d_score(figures | {"latency_p95_ms": slowest_ms or math.inf})
    high = table.scoring.d_score(figures | {"latency_p95_ms": fastest_ms or 0})
    if low is None or high is None:
        return None
    return low, high


def _percent_set(flags: list[int] | None) -> float | None:
    if flags is None:
        return None
    return 100 * sum(flags) / len(flags)


def _subscores(capability: Capability, figures: _Figures, table: Table) -> dict[str, float | None]:
    subscores = {}
    for name in SCENES:
        scene = capability.scenes.get(name.title())
        subscores[f"P_{name}"] = scene.pct if scene else None
    for figure, name in _SUBSCORES.items():
        value = figures[figure]
        subscores[name] = None if value is None else table.scoring.anchors(figure).score(value)
    return subscores


def _dimension_coverage(
    scores: Mapping[str, float | None], capability: Capability, figures: _Figures, table: Table
) -> dict[str, float]:
    """The share of each dimension that is measured. Only P and D can be measured in part."""
    covered = {letter: 0.0 if score is None else 1.0 for letter, score in scores.items()}
    covered["P"] = capability.coverage
    measured_weights = [table.scoring.anchors(figure).weight for figure, value in figures.items() if value is not None]
    covered["D"] = round(math.fsum(measured_weights), 9)
    return covered


def _terms(
    weights: tuple[float, ...], scores: Mapping[str, float | None], intervals: Mapping[str, Bounds | None]
) -> list[Term] | None:
    """Absent if any score of positive weight is. The weight of an absent score is never given to the others."""
    terms = []
    for letter, weight in zip(DIMENSIONS, weights, strict=True):
        if weight == 0:
            continue
        score = scores[letter]
        if score is None:
            return None
        terms.append(Term(weight, score, intervals.get(letter) or (score, score)))
    return terms


def _total(terms: list[Term] | None) -> float | None:
    return None if terms is None else math.fsum(term.weight * term.value for term in terms)


def _coverage(weights: tuple[float, ...], covered: Mapping[str, float]) -> float:
    return round(math.fsum(weight * covered[letter] for letter, weight in zip(DIMENSIONS, weights, strict=True)), 9)


def _owed(capability: Capability, figures: _Figures, why_no_record: str | None) -> dict[str, str]:
    """What each dimension needs, should its score be absent."""
    for_deployment = "M and L95." if figures["weights_gb"] else "W, M and L95."
    if why_no_record:
        for_deployment += f" {why_no_record}"
    return {
        "P": capability.owed,
        "T": "Hours of downstream training on H200.",
        "D": for_deployment,
        "V": "value_flags.",
        "R": "evidence_flags.",
    }
