"""Finds the record that supplies each unit's W, M and L95."""

from collections.abc import Sequence
from dataclasses import dataclass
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
    """The user's choice of a basis, for records that span several."""

    device: str | None = None
    precision: str | None = None
    memory_basis: str | None = None

    def narrow(self, bases: set[Basis]) -> set[Basis]:
        if self.device:
            bases = _on_device(self.device.casefold(), bases)
        if self.precision:
            bases = {basis for basis in bases if basis.precision == precision_name(self.precision)}
        if self.memory_basis is not None:
            bases = {basis for basis in bases if basis.memory_basis == self.memory_basis}
        return bases


def _on_device(wanted: str, bases: set[Basis]) -> set[Basis]:
    """A whole model's name wins over a part of one, so that an L4 can be picked beside an L40."""
    exact = set()
    for basis in bases:
        model, _, _ = basis.device.casefold().rpartition(", ")
        if model == wanted:
            exact.add(basis)
    return exact or {basis for basis in bases if wanted in basis.device.casefold()}


@dataclass(frozen=True)
class Deployments:
    basis: Basis | None
    records: dict[str, Record]
    """By the unit's id, and under today's rules."""
    reasons: dict[str, str]
    """Why a unit that has records gets no D from them."""
    notes: list[str]


def find_deployments(units: Sequence[Unit], folder: Path | None, pick: Pick) -> Deployments:
    if folder is None:
        return Deployments(basis=None, records={}, reasons={}, notes=[])
    if not folder.is_dir():
        raise InputError(f"--records is {folder}, which is not a folder.")
    newest_first, damaged = read_folder(folder)
    unit_ids = {unit.id for unit in units}
    # The units are ranked against each other, so a figure that today's rules withhold must not count.
    candidates = [record.under_todays_rules() for record in newest_first if record.name in unit_ids]
    basis = _one_basis({Basis.of(record) for record in candidates if _why_unusable(record) is None}, pick)

    by_name: dict[str, list[Record]] = {}
    for record in candidates:
        by_name.setdefault(record.name, []).append(record)

    records = {}
    reasons = {}
    notes = [f"Not used: {problem}" for problem in damaged.values()]
    for unit in units:
        own = by_name.get(unit.id)
        if not own:
            continue
        newest = own[0]
        chosen = _first_usable(own, basis)
        if chosen is None:
            reasons[unit.id] = _why_unusable(newest) or f"Its record is of {Basis.of(newest)}."
            continue
        mismatch = _size_mismatch(unit, chosen)
        if mismatch:
            reasons[unit.id] = mismatch
            continue
        records[unit.id] = chosen
        if newest.weights.files and _hashes(newest) != _hashes(chosen):
            notes.append(f"{unit.id} has a newer record, of other weights, which could not be used.")
    notes += [f"{name} was measured on a shared GPU." for name, record in records.items() if record.workload.shared_gpu]
    return Deployments(basis, records, reasons, notes)


def _first_usable(records: Sequence[Record], basis: Basis | None) -> Record | None:
    for record in records:
        if _why_unusable(record) is None and Basis.of(record) == basis:
            return record
    return None


def _hashes(record: Record) -> set[str]:
    return {file.sha256 for file in record.weights.files}


def _why_unusable(record: Record) -> str | None:
    if record.workload.rate_hz:
        return "Its record was made with --rate, and D takes requests sent back to back."
    if record.summary.d_score is None:
        return f"Its record has no D. {record.summary.why_missing('d_score')}"
    return None


def _one_basis(bases: set[Basis], pick: Pick) -> Basis | None:
    if not bases:
        return None
    picked = pick.narrow(bases)
    if len(picked) == 1:
        return picked.pop()
    if picked:
        problem = "The records span several conditions, and a table's Ds must share theirs."
    else:
        problem = "No record matches."
    choices = "; ".join(sorted(map(str, picked or bases)))
    raise InputError(f"{problem} Pick with --device, --precision or --memory-basis from: {choices}.")


def _size_mismatch(unit: Unit, record: Record) -> str | None:
    """The table may give the size of the main weights alone, and may have rounded it."""
    if unit.weights_gb is None:
        return None
    last_digit_gb = 10.0 ** int(Decimal(repr(unit.weights_gb)).as_tuple().exponent)
    # Half of the last digit, but from 1% to 10% of the size.
    tolerance_gb = max(0.01 * unit.weights_gb, min(last_digit_gb / 2, 0.1 * unit.weights_gb))
    sizes_gb = [size for size in (record.summary.weights_gb, record.summary.main_weights_gb) if size]
    if any(abs(size - unit.weights_gb) <= tolerance_gb for size in sizes_gb):
        return None
    return f"The table has {unit.weights_gb:.4g} GB and its record {sizes_gb[0]:.4g} GB, so that is another checkpoint."
