"""A scorecard as rows and sentences, for the terminal, Markdown and HTML alike."""

from collections.abc import Iterator

from vlaprof.profiler.scorecard.card import Scorecard
from vlaprof.profiler.scorecard.deployment import Basis
from vlaprof.profiler.scorecard.scores import ScoredUnit
from vlaprof.profiler.scorecard.units import DIMENSIONS

Rows = list[list[str]]


def _score(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def basis(card: Scorecard) -> str:
    if card.deployment_basis is None:
        return "No unit has a record with a D."
    return f"Every D is from {Basis(**card.deployment_basis)}."


def scores(card: Scorecard) -> Rows:
    rows = [["Unit", *DIMENSIONS, *(f"{name} (q)" for name in card.profiles)]]
    for unit in card.units:
        cells = [_score(unit.scores[letter]) for letter in DIMENSIONS]
        if len(card.p_groups) > 1 and unit.scores["P"] is not None:
            cells[0] += f" {unit.p_group}"
        totals = [f"{_score(unit.total[name])} ({unit.coverage[name]:.2f})" for name in card.profiles]
        rows.append([unit.id, *cells, *totals])
    return rows


def success_rates(card: Scorecard) -> Rows:
    rows = [["Unit", "Clean, % (Wilson 95%)", "Randomized, % (Wilson 95%)", "Group"]]
    for unit in card.units:
        if unit.scenes:
            scenes = (unit.scenes.get(name) for name in ("Clean", "Randomized"))
            cells = [f"{s.pct:.1f} ({s.wilson95[0]:.1f} to {s.wilson95[1]:.1f})" if s else "–" for s in scenes]
            rows.append([unit.id, *cells, unit.p_group or ""])
    return rows


def remarks(card: Scorecard) -> Iterator[str]:
    groups = "; ".join(f"{letter}: {text}" for letter, text in card.p_groups.items())
    if len(card.p_groups) > 1:
        yield f"Units of different groups are not comparable on P, or on totals. {groups}."
    if any(unit.scenes and unit.evaluator is None for unit in card.units):
        yield "Where no evaluator is stated, P may not be comparable even within a group."
    yield "A dash is not measured. q is the share of a profile's weight that is."
    yield from (f"D of {unit.id} is for {unit.workload}." for unit in card.units if unit.workload)
    yield from card.notes


def left_out(card: Scorecard) -> list[tuple[str, str]]:
    return [(unit.id, "; ".join(reason.detail for reason in unit.reasons)) for unit in card.left_out]


def owed(card: Scorecard) -> list[tuple[str, str, str | None]]:
    """For the units that are kept, and those left out only for want of a measurement."""
    undecided = [unit for unit in card.left_out if all(reason.kind == "not_measured" for reason in unit.reasons)]
    units: list[ScoredUnit] = [*card.units, *undecided]
    return [
        (unit.id, " ".join(f"{letter}: {text}" for letter, text in unit.missing.items()), unit.command)
        for unit in units
        if unit.missing
    ]
