"""A scorecard as rows and sentences, for the terminal, Markdown and the web page."""

from collections.abc import Iterator
from typing import NamedTuple

from vlaprof.profiler.record.figures import number, span
from vlaprof.profiler.report.phrases import listed
from vlaprof.profiler.scorecard.capability import Scene
from vlaprof.profiler.scorecard.card import LeftOut, Scorecard
from vlaprof.profiler.scorecard.deployment import Basis
from vlaprof.profiler.scorecard.intervals import Bounds
from vlaprof.profiler.scorecard.leads import LEAST_LEAD_POINTS, Lead
from vlaprof.profiler.scorecard.scores import ScoredUnit
from vlaprof.profiler.scorecard.units import DIMENSIONS

Rows = list[list[str]]
_MOST_SCENES = 6
_MOST_CLOSE_UNITS_NAMED = 6
_MEANINGS = {"P": "capability", "T": "training cost", "D": "deployment", "V": "research value", "R": "evidence"}


class Owed(NamedTuple):
    unit_id: str
    missing: str
    command: str | None


def _score(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def basis(card: Scorecard) -> str:
    if card.deployment_basis is None:
        return "No unit has a record with a D."
    return f"Every D is from {Basis(**card.deployment_basis)}."


def total_heading(profile: str) -> str:
    return f"{profile} (q)"


def scores(card: Scorecard) -> Rows:
    rows = [["Unit", *DIMENSIONS, *map(total_heading, card.profiles)]]
    for unit in card.units:
        cells = {letter: _score(unit.scores[letter]) for letter in DIMENSIONS}
        if len(card.p_groups) > 1 and unit.scores["P"] is not None:
            cells["P"] += f" {unit.p_group}"
        totals = [f"{_score(unit.total[name])} ({unit.coverage[name]:.2f})" for name in card.profiles]
        rows.append([unit.id, *cells.values(), *totals])
    return rows


def success_rates(card: Scorecard) -> Rows:
    every_scene: dict[str, Scene] = {}
    for unit in card.units:
        every_scene.update(unit.scenes)
    names = list(every_scene)[:_MOST_SCENES]
    rows = [["Unit", *(f"{name}, % (Wilson 95%)" for name in names), "Group"]]
    for unit in card.units:
        if unit.scenes:
            rates = [_success_rate(unit.scenes.get(name)) for name in names]
            rows.append([unit.id, *rates, unit.p_group or ""])
    return rows


def _success_rate(scene: Scene | None) -> str:
    if scene is None:
        return "–"
    low, high = scene.wilson95
    return f"{scene.pct:.1f} ({low:.1f} to {high:.1f})"


def intervals(card: Scorecard) -> Rows:
    """Only the units whose D or total has one. The success rates have the intervals behind P."""
    rows = [["95% intervals", "P", "D", *card.profiles]]
    for unit in card.units:
        bounds = [unit.score_intervals["D"], *unit.total_intervals.values()]
        if any(bounds):
            rows.append([unit.id, *map(_between, [unit.score_intervals["P"], *bounds])])
    return rows


def _between(bounds: Bounds | None) -> str:
    if bounds is None:
        return "–"
    low, high = bounds
    return f"{low:.1f} to {high:.1f}"


def costs(card: Scorecard) -> Rows:
    rows = [["Unit", "L95, ms", "95% interval", "M, GiB", "with loading, GiB", "W, GB", "H200 hours"]]
    for unit in card.units:
        interval = span(unit.latency_p95_interval_ms) if unit.latency_p95_ms else "–"
        figures = (unit.peak_memory_gib, unit.memory_needed_gib, unit.checkpoint_gb, unit.gpu_hours)
        rows.append([unit.id, number(unit.latency_p95_ms), interval, *map(number, figures)])
    return rows


def weights(card: Scorecard) -> Rows:
    rows = [["Profile", *DIMENSIONS]]
    for name, shares in card.profiles.items():
        rows.append([name, *(f"{share:g}" for share in shares)])
    return rows


def leads(card: Scorecard) -> Iterator[str]:
    unit_of_id = {unit.id: unit for unit in card.units}
    for lead in card.leads:
        where = f"For {lead.profile}"
        if sum(1 for other in card.leads if other.profile == lead.profile) > 1:
            where += f" in group {lead.group}"
        yield f"{where}, {_describe_lead(lead, unit_of_id, card.profiles[lead.profile])}."


def _describe_lead(lead: Lead, unit_of_id: dict[str, ScoredUnit], shares: tuple[float, ...]) -> str:
    first = unit_of_id[lead.highest]
    if lead.second is None:
        return f"only {first.label} has a total"
    if lead.is_clear:
        return _against_the_second(first, unit_of_id[lead.second], dict(zip(DIMENSIONS, shares, strict=True)))
    close = [first.label, *(unit_of_id[each].label for each in lead.too_close_to_tell)]
    named = close[:_MOST_CLOSE_UNITS_NAMED]
    if len(close) > len(named):
        named.append(f"{len(close) - len(named)} more")
    return f"no unit leads: {listed(named)} are too close to tell apart"


def _against_the_second(first: ScoredUnit, second: ScoredUnit, weight_of: dict[str, float]) -> str:
    lead_by_dimension = {}
    for letter, weight in weight_of.items():
        # Both have a total, so a score can be absent only where its weight is 0.
        lead_by_dimension[letter] = weight * ((first.scores[letter] or 0) - (second.scores[letter] or 0))
    lead = sum(lead_by_dimension.values())
    letter = max(lead_by_dimension, key=lambda each: lead_by_dimension[each])
    return (
        f"{first.label} leads {second.label} by {lead:.1f} points, most of all on {_MEANINGS[letter]} "
        f"({_score(first.scores[letter])} against {_score(second.scores[letter])})"
    )


def warnings(card: Scorecard) -> Iterator[str]:
    """Of the units that are left out too, since a doubtful figure may be what left them out."""
    ids_by_warning: dict[str, list[str]] = {}
    for unit in (*card.units, *card.left_out):
        for warning in unit.record_warnings:
            ids_by_warning.setdefault(warning, []).append(unit.id)
    for warning, unit_ids in ids_by_warning.items():
        yield f"Warning for {listed(unit_ids)}. {warning}"


def remarks(card: Scorecard) -> Iterator[str]:
    if any(lead.second for lead in card.leads):
        yield f"A lead counts if it is {LEAST_LEAD_POINTS} point or more, and beyond the 95% uncertainty of P and D."
    if len(card.p_groups) > 1:
        groups = "; ".join(f"{name}: {text}" for name, text in card.p_groups.items())
        yield f"Units of different groups are not comparable on P, or on totals. {groups}."
    if any(unit.scenes and unit.evaluator is None for unit in card.units):
        yield "Where no evaluator is stated, P may not be comparable even within a group."
    yield "A dash means not measured. q is the share of a profile's weight that is measured."
    for unit in card.units:
        if unit.workload:
            yield f"D of {unit.id} is for {unit.workload}. {unit.other_workload or ''}".rstrip()
    for unit in card.units:
        if unit.results_note:
            yield f"In the results of {unit.id}: {unit.results_note}"
    yield from card.notes


def why_left_out(unit: LeftOut) -> str:
    return "; ".join(reason.detail for reason in unit.reasons)


def left_out(card: Scorecard) -> list[tuple[str, str]]:
    """The id of each unit that is left out, with the reasons."""
    return [(unit.id, why_left_out(unit)) for unit in card.left_out]


def what_is_missing(unit: ScoredUnit) -> str:
    return " ".join(f"{letter}: {text}" for letter, text in unit.missing.items())


def owed(card: Scorecard) -> list[Owed]:
    """For the units that are kept, and those that are left out only because something is not measured."""
    undecided = [unit for unit in card.left_out if all(reason.kind == "not_measured" for reason in unit.reasons)]
    units: list[ScoredUnit] = [*card.units, *undecided]
    return [Owed(unit.id, what_is_missing(unit), unit.command) for unit in units if unit.missing]
