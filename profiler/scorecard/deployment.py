"""Finds the record that supplies each unit's W, M and L95."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from vlaprof.common.errors import InputError
from vlaprof.profiler.compare.comparability import platform_of
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import read_folder
from vlaprof.profiler.scorecard.units import Unit
from vlaprof.protocols.protocol import precision_name


class Basis(NamedTuple):
    """What every D of one table shares."""

    device: str
    precision: str
    memory_basis: str

    @classmethod
    def of(cls, record: Record) -> "Basis":
        return cls(**platform_of(record))

    def __str__(self) -> str:
        return f"{self.device}, precision {self.precision}, memory basis {self.memory_basis}"


@dataclass(frozen=True)
class Pick:
    device: str | None = None
    precision: str | None = None
    memory_basis: str | None = None

    def narrow(self, bases: set[Basis]) -> set[Basis]:
        if self.device:
            wanted = self.device.casefold()
            exact = {basis for basis in bases if basis.device.casefold().rpartition(", ")[0] == wanted}
            bases = exact or {basis for basis in bases if wanted in basis.device.casefold()}
        precision = precision_name(self.precision) if self.precision else None
        return {b for b in bases if precision in (None, b.precision) and self.memory_basis in (None, b.memory_basis)}


@dataclass
class Deployments:
    basis: Basis | None = None
    records: dict[str, Record] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a unit that has records gets no D from them."""
    notes: list[str] = field(default_factory=list)


def find_deployments(units: Sequence[Unit], folder: Path | None, pick: Pick) -> Deployments:
    found = Deployments()
    named = _read_named(folder, {unit.id for unit in units}, found.notes) if folder else []
    usable = [record for record in named if not _unusable(record)]
    found.basis = _one_basis({Basis.of(record) for record in usable}, pick)
    for unit in units:
        own = [record for record in named if record.name == unit.id]
        newest = next((each for each in own if not _unusable(each) and Basis.of(each) == found.basis), None)
        if newest and not _disagreement(unit, newest):
            found.records[unit.id] = newest
            if own[0].weights.files and _hashes(own[0]) != _hashes(newest):
                found.notes.append(f"{unit.id} has a newer record, of other weights, which could not be used.")
        elif newest:
            found.reasons[unit.id] = _disagreement(unit, newest)
        elif own:
            found.reasons[unit.id] = _unusable(own[0]) or f"Its record is of {Basis.of(own[0])}."
    return found


def _read_named(folder: Path, names: set[str], notes: list[str]) -> list[Record]:
    """Newest first."""
    if not folder.is_dir():
        raise InputError(f"--records is {folder}, which is not a folder.")
    records, damaged = read_folder(folder)
    notes += [f"Not used: {problem}" for problem in damaged.values()]
    return [record for record in records if record.name in names]


def _hashes(record: Record) -> set[str]:
    return {file.sha256 for file in record.weights.files}


def _unusable(record: Record) -> str:
    if record.workload.rate_hz:
        return "Its record was made with --rate, and D takes requests sent back to back."
    return f"Its record has no D. {record.summary.missing['d_score']}" if record.summary.d_score is None else ""


def _one_basis(bases: set[Basis], pick: Pick) -> Basis | None:
    picked = pick.narrow(bases)
    if len(picked) > 1 or (bases and not picked):
        problem = (
            "The records span several conditions, and a table's Ds must share theirs."
            if picked
            else "No record matches."
        )
        choices = "; ".join(sorted(map(str, picked or bases)))
        raise InputError(f"{problem} Pick with --device, --precision or --memory-basis from: {choices}.")
    return next(iter(picked), None)


def _disagreement(unit: Unit, record: Record) -> str:
    """The table may give the main artifact alone, and may have rounded it."""
    if unit.weights_gb is None:
        return ""
    rounding_gb = 0.5 * 10.0 ** int(Decimal(repr(unit.weights_gb)).as_tuple().exponent)
    tolerance_gb = max(0.01 * unit.weights_gb, min(rounding_gb, 0.1 * unit.weights_gb))
    sizes_gb = [size for size in (record.summary.weights_gb, record.summary.main_weights_gb) if size]
    if any(abs(size - unit.weights_gb) <= tolerance_gb for size in sizes_gb):
        return ""
    return f"The table has {unit.weights_gb:.4g} GB and its record {sizes_gb[0]:.4g} GB, so that is another checkpoint."
