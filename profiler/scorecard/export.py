"""A scorecard as CSV."""

import csv
import io
from typing import Any

from vlaprof.profiler.scorecard import layout
from vlaprof.profiler.scorecard.card import LeftOut, Scorecard
from vlaprof.profiler.scorecard.scores import ScoredUnit
from vlaprof.profiler.scorecard.units import SCENES

_TEXT_COLUMNS = {
    "id", "label", "method", "interface", "benchmark", "evaluator", "criterion",
    "record_id", "workload", "other_workload", "p_group",
}  # fmt: skip
_FIGURE_COLUMNS = {"gpu_hours", "checkpoint_gb", "peak_memory_gib", "latency_p95_ms"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(card: Scorecard) -> str:
    rows = [_row_of(unit, card) for unit in (*card.units, *card.left_out)]
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_never_a_formula, rows[0].keys()))
    for row in rows:
        writer.writerow(map(_never_a_formula, row.values()))
    return stream.getvalue()


def _row_of(unit: ScoredUnit, card: Scorecard) -> dict[str, Any]:
    row = unit.model_dump(include=_TEXT_COLUMNS) | unit.scores | unit.subscores
    for name in SCENES:
        scene = unit.scenes.get(name.title())
        row[f"P_{name}_low"], row[f"P_{name}_high"] = scene.wilson95 if scene else (None, None)
    row |= unit.model_dump(include=_FIGURE_COLUMNS)
    row |= {f"total_{name}": value for name, value in unit.total.items()}
    row |= {f"q_{name}": value for name, value in unit.coverage.items()}
    row["D_measured_on"] = None
    if unit.record_id and card.deployment_basis:
        row["D_measured_on"] = ", ".join(card.deployment_basis.values())
    row["owed"] = layout.what_is_missing(unit)
    row["left_out"] = layout.why_left_out(unit) if isinstance(unit, LeftOut) else ""
    row["memory_needed_gib"] = unit.memory_needed_gib
    intervals = {
        "latency_p95_ms": unit.latency_p95_interval_ms,
        **unit.score_intervals,
        **{f"total_{name}": interval for name, interval in unit.total_intervals.items()},
    }
    for name, interval in intervals.items():
        row[f"{name}_low"], row[f"{name}_high"] = interval or (None, None)
    row["record_warnings"] = " ".join(unit.record_warnings)
    return row


def _never_a_formula(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
