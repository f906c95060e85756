"""The whole scorecard, without the units that cannot serve."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.profiler.scorecard.deployment import Pick, find_deployments
from vlaprof.profiler.scorecard.scores import ScoredUnit, score_unit
from vlaprof.profiler.scorecard.units import Table, check_profile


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
        if self.interface and unit.interface is None:
            yield Reason(limit="interface", kind="not_measured", detail="its interface is not stated")
        elif self.interface and _word(self.interface) != _word(unit.interface or ""):
            detail = f"its interface is {unit.interface}, not {self.interface}"
            yield Reason(limit="interface", kind="other_interface", detail=detail)
        for key, title, value in (
            ("max_h200_hours", "H200 time", unit.gpu_hours),
            ("min_p", "P", unit.scores["P"]),
            ("max_p95_ms", "L95", unit.latency_p95_ms),
            ("max_memory_gib", "M", unit.peak_memory_gib),
            ("min_d", "D", unit.scores["D"]),
        ):
            if (limit := getattr(self, key)) is None:
                continue
            if value is None:
                yield Reason(limit=key, kind="not_measured", detail=f"{title} is not measured")
            # Rounded, so that a P of exactly the limit is not lost to floating point.
            elif key.startswith("min") and round(value, 9) < limit:
                yield Reason(limit=key, kind="too_low", detail=f"{title} is too low ({value:.5g} < {limit:g})")
            elif key.startswith("max") and round(value, 9) > limit:
                yield Reason(limit=key, kind="too_large", detail=f"{title} is too large ({value:.5g} > {limit:g})")


def _word(interface: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", interface).casefold())


class LeftOut(ScoredUnit):
    reasons: list[Reason]


class Scorecard(BaseModel):
    units: list[ScoredUnit]
    """Those that pass the screen, in the table's order."""
    left_out: list[LeftOut]
    profiles: dict[str, tuple[float, ...]]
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
            profiles[name or "own"] = check_profile(name or "own", weights.split(","))
        elif text in table.profiles:
            profiles[text] = table.profiles[text]
        else:
            raise InputError(f"There is no profile '{text}'{suggest(text, table.profiles)}.")
    return replace(table, profiles=profiles or table.profiles)


def make_scorecard(table: Table, records: Path | None, pick: Pick, screen: Screen) -> Scorecard:
    found = find_deployments(table.units, records, pick)
    out = _without_home(records or Path("records"))
    scored = [score_unit(u, table, found.records.get(u.id), found.reasons.get(u.id), out) for u in table.units]
    groups = _assign_p_groups(scored)
    reasons = {unit.id: list(screen.reasons(unit)) for unit in scored}
    shared = [f"{name} was measured on a shared GPU." for name, r in found.records.items() if r.workload.shared_gpu]
    return Scorecard(
        units=[unit for unit in scored if not reasons[unit.id]],
        left_out=[LeftOut(**dict(unit), reasons=reasons[unit.id]) for unit in scored if reasons[unit.id]],
        profiles=dict(table.profiles),
        deployment_basis=found.basis._asdict() if found.basis else None,
        p_groups=groups,
        gates=_gates(scored, screen),
        notes=[*table.notes, *found.notes, *shared],
    )


def _without_home(folder: Path) -> str:
    """A scorecard gets shared, and its commands are run from the same place."""
    return os.path.relpath(folder) if folder.is_absolute() and folder.is_relative_to(Path.home()) else str(folder)


def _assign_p_groups(units: list[ScoredUnit]) -> dict[str, str]:
    letters: dict[tuple[str, str | None, str | None], str] = {}
    for unit in units:
        if unit.scenes or unit.scores["P"] is not None:
            count = len(letters)
            letter = chr(ord("a") + count % 26) + (str(count // 26) if count >= 26 else "")
            unit.p_group = letters.setdefault((unit.benchmark, unit.evaluator, unit.criterion), letter)
    return {
        letter: f"{benchmark}, evaluator {evaluator or 'not stated'}"
        + (f", criterion {criterion}" if criterion else "")
        for (benchmark, evaluator, criterion), letter in letters.items()
    }


def _gates(units: list[ScoredUnit], screen: Screen) -> list[str]:
    interfaces = sorted({unit.interface or "not stated" for unit in units})
    if screen.interface:
        interface = f"Only units whose interface is {screen.interface} are kept."
    else:
        interface = f"The interface must suit the application ({', '.join(interfaces[:6])}); --interface screens by it."
    return [
        interface,
        "T counts downstream training on H200 only. Inherited pretraining is in no unit's cost.",
        "This table screens by budget. Ranking architectures would take matched data, interface, precision, "
        "hardware and several seeds.",
    ]
