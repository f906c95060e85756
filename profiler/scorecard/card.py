"""The whole scorecard, and the screen that leaves out the units that miss a limit."""

import os
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.profiler.scorecard.deployment import Pick, find_deployments
from vlaprof.profiler.scorecard.leads import Lead, find_leads
from vlaprof.profiler.scorecard.scores import ScoredUnit, score_unit
from vlaprof.profiler.scorecard.units import Table, check_profile

# Rounded, so that a P of exactly the limit is not lost to floating point.
_COMPARED_DECIMALS = 9
_MOST_INTERFACES_SHOWN = 6
_LIMITS_ON_A_RECORD = ("max_p95_ms", "max_memory_gib", "min_d")


class Reason(BaseModel):
    limit: str
    kind: Literal["not_measured", "too_large", "too_low", "other_interface"]
    detail: str


@dataclass(frozen=True)
class Screen:
    interface: str | None = None
    max_h200_hours: float | None = None
    min_p: float | None = None
    max_p95_ms: float | None = None
    max_memory_gib: float | None = None
    min_d: float | None = None

    def reasons(self, unit: ScoredUnit) -> Iterator[Reason]:
        """Why the unit is left out. Nothing if it passes."""
        if self.interface:
            yield from _require_interface(self.interface, unit.interface)
        yield from _require_at_most("max_h200_hours", self.max_h200_hours, "H200 time", unit.gpu_hours)
        yield from _require_at_least("min_p", self.min_p, "P", unit.scores["P"])
        yield from _require_at_most("max_p95_ms", self.max_p95_ms, "L95", unit.latency_p95_ms)
        yield from _require_to_fit(self.max_memory_gib, unit)
        yield from _require_at_least("min_d", self.min_d, "D", unit.scores["D"])


def _require_interface(wanted: str, interface: str | None) -> Iterator[Reason]:
    if interface is None:
        yield Reason(limit="interface", kind="not_measured", detail="its interface is not stated")
    elif _letters_and_digits(interface) != _letters_and_digits(wanted):
        yield Reason(limit="interface", kind="other_interface", detail=f"its interface is {interface}, not {wanted}")


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def _require_to_fit(limit_gib: float | None, unit: ScoredUnit) -> Iterator[Reason]:
    """As a run's budget does, so that a unit that cannot be loaded does not pass."""
    reasons = list(_require_at_most("max_memory_gib", limit_gib, "M", unit.peak_memory_gib))
    if reasons:
        yield from reasons
    else:
        yield from _require_at_most("max_memory_gib", limit_gib, "the memory to load it", unit.limited_memory_gib)


def _require_at_most(key: str, limit: float | None, title: str, value: float | None) -> Iterator[Reason]:
    if limit is None:
        return
    if value is None:
        yield _not_measured(key, title)
    elif round(value, _COMPARED_DECIMALS) > limit:
        yield Reason(limit=key, kind="too_large", detail=f"{title} is too large ({value:.5g} > {limit:g})")


def _require_at_least(key: str, limit: float | None, title: str, value: float | None) -> Iterator[Reason]:
    if limit is None:
        return
    if value is None:
        yield _not_measured(key, title)
    elif round(value, _COMPARED_DECIMALS) < limit:
        yield Reason(limit=key, kind="too_low", detail=f"{title} is too low ({value:.5g} < {limit:g})")


def _not_measured(key: str, title: str) -> Reason:
    return Reason(limit=key, kind="not_measured", detail=f"{title} is not measured")


class LeftOut(ScoredUnit):
    reasons: list[Reason]


class Scorecard(BaseModel):
    units: list[ScoredUnit]
    """Those that pass the screen, in the table's order."""
    left_out: list[LeftOut]
    profiles: dict[str, tuple[float, ...]]
    leads: list[Lead]
    deployment_basis: dict[str, str] | None
    p_groups: dict[str, str]
    gates: list[str]
    notes: list[str]


def with_profiles(table: Table, given: Sequence[str]) -> Table:
    """Each is a known profile's name, or NAME=P,T,D,V,R."""
    profiles = {}
    for text in given:
        name, equals, weights = text.rpartition("=")
        if equals or "," in text:
            name = name or "own"
            profiles[name] = check_profile(name, weights.split(","))
        elif text in table.profiles:
            profiles[text] = table.profiles[text]
        else:
            raise InputError(f"There is no profile '{text}'{suggest(text, table.profiles)}.")
    return replace(table, profiles=profiles or table.profiles)


def make_scorecard(table: Table, records: Path | None, pick: Pick, screen: Screen) -> Scorecard:
    deployments = find_deployments(table.units, records, pick)
    out = _without_home(records or Path("records"))
    scored = [
        score_unit(unit, table, deployments.records.get(unit.id), deployments.reasons.get(unit.id), out)
        for unit in table.units
    ]
    groups = _assign_p_groups(scored)

    kept = []
    left_out = []
    for unit in scored:
        reasons = list(screen.reasons(unit))
        if unit.id in deployments.reasons:
            reasons = [_despite_a_record(reason) for reason in reasons]
        if reasons:
            left_out.append(LeftOut(**dict(unit), reasons=reasons))
        else:
            kept.append(unit)
    return Scorecard(
        units=kept,
        left_out=left_out,
        profiles=dict(table.profiles),
        leads=find_leads(kept, table.profiles),
        deployment_basis=deployments.basis._asdict() if deployments.basis else None,
        p_groups=groups,
        gates=_gates(scored, screen),
        notes=[*table.notes, *deployments.notes],
    )


def _despite_a_record(reason: Reason) -> Reason:
    """The unit's record may well have the figure, so "not measured" alone would be false."""
    if reason.kind != "not_measured" or reason.limit not in _LIMITS_ON_A_RECORD:
        return reason
    return reason.model_copy(update={"detail": f"{reason.detail} by a record that the table can use"})


def _without_home(folder: Path) -> str:
    """A scorecard gets shared, so its commands must not show the user's home folder."""
    if folder.is_absolute() and folder.is_relative_to(Path.home()):
        return os.path.relpath(folder)
    return str(folder)


def _assign_p_groups(units: list[ScoredUnit]) -> dict[str, str]:
    """Sets the group of each unit that has success rates, and returns what each group's name stands for."""
    names: dict[tuple[str, str | None, str | None], str] = {}
    descriptions = {}
    for unit in units:
        if not unit.scenes and unit.scores["P"] is None:
            continue
        conditions = (unit.benchmark, unit.evaluator, unit.criterion)
        if conditions not in names:
            name = _group_name(len(names))
            names[conditions] = name
            descriptions[name] = _describe_group(unit)
        unit.p_group = names[conditions]
    return descriptions


def _group_name(index: int) -> str:
    """a to z, then a1 to z1, and so on."""
    lap, letter_index = divmod(index, len(string.ascii_lowercase))
    letter = string.ascii_lowercase[letter_index]
    return f"{letter}{lap}" if lap else letter


def _describe_group(unit: ScoredUnit) -> str:
    text = f"{unit.benchmark}, evaluator {unit.evaluator or 'not stated'}"
    if unit.criterion:
        text += f", criterion {unit.criterion}"
    return text


def _gates(units: list[ScoredUnit], screen: Screen) -> list[str]:
    """What a reader must weigh before any score."""
    if screen.interface:
        interface = f"Only units whose interface is {screen.interface} are kept."
    else:
        interfaces = sorted({unit.interface or "not stated" for unit in units})
        listed = ", ".join(interfaces[:_MOST_INTERFACES_SHOWN])
        interface = f"The interface must suit the application ({listed}); --interface screens by it."
    return [
        interface,
        "T counts downstream training on H200 only. Inherited pretraining is in no unit's cost.",
        "This table screens by budget. Ranking architectures would take matched data, interface, precision, "
        "hardware and several seeds.",
    ]
