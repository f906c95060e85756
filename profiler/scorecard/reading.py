"""Reads a file of units: a table as a spreadsheet saves it, or RoboSeed's own assessment."""

import csv
import difflib
import io
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.profiler.scorecard.assessment import read_assessment
from vlaprof.profiler.scorecard.numbers import NumberReader
from vlaprof.profiler.scorecard.units import MOST_UNITS, Row, Table, Unit, make_units
from vlaprof.profiler.spreadsheet import (
    Header,
    column_key,
    find_header,
    raw_rows,
    read_text,
    refuse_repeated_columns,
    tidied,
)

MAX_FILE_BYTES = 8 * 2**20
# A spreadsheet may add empty rows.
_MOST_ROWS = 10 * MOST_UNITS
_MOST_UNUSED_COLUMNS_SHOWN = 10
_NOT_MEASURED = re.compile(r"[-–—−]*|n/?a|#n/a|null|none|nan", re.IGNORECASE)
_HOURS_OF_A_GPU = re.compile(r"[a-z]+\d+_hours")
# A table that is pasted from a chat may come with this row.
_CODE_FENCE = ["```"]


def read_table(path: Path) -> Table:
    text = read_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        table = read_assessment(text, str(path))
    else:
        table = read_spreadsheet(text, str(path))
    if not table.units:
        raise InputError(f"{path} has no units.")
    return replace(table, folder=path.parent)


def read_spreadsheet(text: str, source: str) -> Table:
    header = find_header(text, source, known=Unit.model_fields, needed=["id"])
    lines = []
    for cells in islice(raw_rows(text, header.separator, source), _MOST_ROWS + 1):
        lines.append([tidied(cell) for cell in cells])
    if len(lines) > _MOST_ROWS:
        raise InputError(f"{source} has over {_MOST_ROWS:,} rows, and the limit is {MOST_UNITS:,} units.")
    headings = lines[header.index]
    _require_closed_quotes(text, header.separator, len(headings), source)
    _validate_headings(headings, source)

    rows = _rows_of_units(lines, header, source)
    numbers = NumberReader(rows, header.separator, source)
    units = make_units(map(numbers.convert, rows), source)
    unused = _unused_headings(headings)
    if unused:
        return Table(units, notes=(f"Columns not used: {', '.join(unused[:_MOST_UNUSED_COLUMNS_SHOWN])}.",))
    return Table(units)


def _require_closed_quotes(text: str, separator: str, column_count: int, source: str) -> None:
    """An open quote takes the rows after it into one cell, and they would vanish."""
    # If a quote is still open at the end of the text, it takes in this added row too.
    marked = io.StringIO(f"{text}\nend", newline="")
    rows = list(csv.reader(marked, delimiter=separator, skipinitialspace=True))
    for number, row in enumerate(rows, start=1):
        if any(_holds_a_row(cell, separator, column_count) for cell in row):
            raise InputError(f"{source}, row {number}: a quote is not closed.")
    if rows[-1] != ["end"]:
        raise InputError(f"{source}, row {len(rows)}: a quote is not closed.")


def _holds_a_row(cell: str, separator: str, column_count: int) -> bool:
    has_a_line_break = "\n" in cell or "\r" in cell
    return has_a_line_break and cell.count(separator) >= max(2, column_count - 1)


def _unused_headings(headings: list[str]) -> list[str]:
    return [heading for heading in headings if column_key(heading) and column_key(heading) not in Unit.model_fields]


def _validate_headings(headings: list[str], source: str) -> None:
    """A misspelt column is refused, since ignoring it would show its figures as not measured."""
    keys = [column_key(heading) for heading in headings]
    absent = [name for name in Unit.model_fields if name not in keys]
    for heading in _unused_headings(headings):
        # A column such as a100_hours is no misspelling of h200_hours.
        if _HOURS_OF_A_GPU.fullmatch(column_key(heading)):
            continue
        close = difflib.get_close_matches(column_key(heading), absent, n=1, cutoff=0.8)
        if close:
            raise InputError(f"{source}, column {heading}: did you mean {close[0]}? Rename it.")
    refuse_repeated_columns([key for key in keys if key in Unit.model_fields], source)


def _rows_of_units(lines: list[list[str]], header: Header, source: str) -> list[Row]:
    """Each has the text of the cells that state something, by their columns."""
    headings = lines[header.index]
    keys = [column_key(heading) for heading in headings]
    rows = []
    for number, cells in enumerate(lines[header.index + 1 :], start=header.index + 2):
        if any(cells[len(keys) :]):
            raise InputError(
                f"{source}, row {number}: it has more cells than the header. Quote any '{header.separator}'."
            )
        if not any(cells) or cells in (headings, _CODE_FENCE):
            continue
        stated = {}
        for key, cell in zip(keys, cells, strict=False):
            if key in Unit.model_fields and not _NOT_MEASURED.fullmatch(cell):
                stated[key] = cell
        rows.append(Row(f"row {number}", stated))
    return rows
