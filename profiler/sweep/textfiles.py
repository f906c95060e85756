"""A sweep's `prometheus_file`, which has a series for every cell that names it."""

from collections.abc import Sequence
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.metrics import check_textfile, write_textfile
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import read_folder
from vlaprof.profiler.sweep.cells import Cell, Outcome, Sweep


def check_textfiles(sweep: Sweep) -> None:
    for file in {_file_of(cell, sweep) for cell in sweep.cells}:
        if file:
            check_textfile(file)


def write_textfiles(sweep: Sweep, outcomes: Sequence[Outcome]) -> None:
    by_file: dict[Path, list[Outcome]] = {}
    for outcome in outcomes:
        file = _file_of(outcome.cell, sweep)
        if file:
            by_file.setdefault(file, []).append(outcome)
    for file, of_the_file in by_file.items():
        try:
            write_textfile(file, _latest_results(sweep, of_the_file))
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}.") from error


def _file_of(cell: Cell, sweep: Sweep) -> Path | None:
    if cell.spec.prometheus_file is None:
        return None
    return (sweep.folder / expand_home(cell.spec.prometheus_file)).resolve()


def _latest_results(sweep: Sweep, outcomes: Sequence[Outcome]) -> list[Record]:
    """A cell that failed keeps its last complete result, whose timestamp then shows its age."""
    earlier: list[Record] = []
    if any(outcome.fault for outcome in outcomes):
        earlier, _ = read_folder(sweep.out)
    results = []
    for outcome in outcomes:
        spec = outcome.cell.spec
        name = spec.redactor().publish(outcome.record_name)
        record = _last_complete(earlier, name) if outcome.fault else outcome.record
        if record:
            # A record from an earlier run has that run's name and budgets.
            results.append(record.changed(name=name, budgets=judge(limits_of(spec), record.summary)))
    return results


def _last_complete(newest_first: Sequence[Record], name: str) -> Record | None:
    for record in newest_first:
        if record.name == name and record.status == "complete":
            return record.under_todays_rules()
    return None
