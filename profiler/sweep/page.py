"""A sweep's HTML report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup, escape

from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.html import MOST_RECORDS_WITH_CHARTS, template_environment
from vlaprof.profiler.report.phrases import capitalised
from vlaprof.profiler.sweep import table, words
from vlaprof.profiler.sweep.cells import Outcome, Sweep
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.plots import plots
from vlaprof.profiler.sweep.results import CellResult, record_as_asked


@dataclass(frozen=True)
class _ShownCell:
    result: CellResult
    is_the_choice: bool
    roles: list[str]
    verdict: str
    tone: str
    figures: dict[str, str]
    record: Record | None
    heading: str
    notes: list[str]


def render_page(sweep: Sweep, outcomes: Sequence[Outcome], findings: Findings) -> str:
    columns = table.figure_columns(findings.cells)
    cells = []
    for outcome, result in zip(outcomes, findings.cells, strict=True):
        record = record_as_asked(outcome)
        roles = table.roles(result, findings)
        verdict = table.verdict(result)
        standing = ["ruled out"] if result.ruled_out_by else []
        shown = _ShownCell(
            result=result,
            is_the_choice=result.label == findings.fastest,
            roles=roles,
            verdict=verdict,
            tone=table.tone(result),
            figures={heading: text_of(result) for heading, text_of in columns.items()},
            record=record,
            heading=capitalised("; ".join(part for part in (*roles, *standing, verdict) if part) or "measured"),
            notes=[*words.about_the_actions(result, findings.max_action_error), *_about_reuse(outcome, record)],
        )
        cells.append(shown)
    template = template_environment(Path(__file__).with_name("templates")).get_template("sweep.html")
    return template.render(
        with_keys=_with_keys_as_code,
        name=sweep.name,
        choice=words.choice(findings),
        choice_tone=_tone_of_the_choice(findings),
        headings=list(columns),
        cells=cells,
        remarks=words.remarks(findings),
        plots=plots(sweep, findings),
        has_charts=sum(1 for cell in cells if cell.record) <= MOST_RECORDS_WITH_CHARTS,
    )


def _with_keys_as_code(sentence: str) -> Markup:
    """The sentences are the terminal's too, where a key of the sweep's file stands between backticks."""
    return Markup(re.sub(r"`([a-z0-9_]+)`", r"<code>\1</code>", str(escape(sentence))))


def _tone_of_the_choice(findings: Findings) -> str:
    if findings.choice is None:
        return "fail"
    if findings.too_close_to_tell:
        return "warn"
    return table.tone(findings.choice)


def _about_reuse(outcome: Outcome, shown: Record | None) -> list[str]:
    if not outcome.is_reused or outcome.record is None or shown is None:
        return []
    sentences = ["An earlier run measured this cell."]
    if shown.command != outcome.record.command:
        sentences.append(
            "The name, the budgets and the command here are today's. "
            f"The record's file keeps that run's, under the name “{outcome.record.name}”."
        )
    return [" ".join(sentences)]
