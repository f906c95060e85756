"""Reads a file of units: a table as a spreadsheet saves it, or RoboSeed's own assessment."""

import csv
import difflib
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.validation import explain
from vlaprof.profiler.record.scoring import FIGURES, Anchors, Scoring
from vlaprof.profiler.scorecard.units import MOST_UNITS, SCENES, Table, Unit, check_profile, make_units
from vlaprof.profiler.spreadsheet import column_key, find_header, raw_rows, read_text

MAX_FILE_BYTES = 8 * 2**20
_ANCHOR_KEYS = dict(zip(FIGURES, ("checkpoint_gb", "inference_peak_gib", "policy_p95_ms"), strict=True))
_UNIT_KEYS = {"method": "family", "gpu_hours": "h200_hours", "checkpoint_gb": "weights_gb"}
_SAME_KEYS = ("id", "label", "origin", "interface", "evaluator", "criterion", "value_flags", "evidence_flags")
# A spreadsheet may add empty rows.
_MOST_ROWS = 10 * MOST_UNITS
_NOT_MEASURED = re.compile(r"[-–—−]*|n/?a|#n/a|null|none|nan", re.IGNORECASE)
_COUNTS = ("clean_successes", "clean_episodes", "randomized_successes", "randomized_episodes")
_AMOUNTS = ("h200_hours", "weights_gb")
_FLAG_COUNTS = {"value_flags": 4, "evidence_flags": 5}
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_WHOLE_FILE = ""
_OTHER_MARK = {".": ",", ",": "."}


def read_table(path: Path) -> Table:
    text = read_text(path, MAX_FILE_BYTES)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    table = _read_assessment(text, str(path)) if is_json else read_spreadsheet(text, str(path))
    if not table.units:
        raise InputError(f"{path} has no units.")
    return replace(table, folder=path.parent)


def _read_assessment(text: str, source: str) -> Table:
    """RoboSeed's own file. Its inputs, profiles and anchors are read, and its outputs computed anew."""
    try:
        document = json.loads(text)
        rows = [(f"{source}, unit {number}", _inputs(unit)) for number, unit in enumerate(document["units"], start=1)]
        stock, anchors = Table([]), document.get("anchors", {})

        def anchored(key: str, default: Anchors) -> Anchors:
            best, worst = anchors.get(key, (default.best, default.worst))
            return Anchors(best=best, worst=worst, weight=default.weight)

        parts = {figure: anchored(key, stock.scoring.anchors(figure)) for figure, key in _ANCHOR_KEYS.items()}
        return Table(
            make_units(rows),
            {name: check_profile(name, weights) for name, weights in document.get("profiles", stock.profiles).items()},
            anchored("training_gpu_hours", stock.training),
            Scoring.model_validate({"version": f"roboseed-{document.get('policy_version', '1.1')}", **parts}),
        )
    except ValidationError as error:
        raise InputError(f"{source}, anchors: {explain(error)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{source} is not RoboSeed's assessment.json ({type(error).__name__}: {error}).") from error


def _inputs(unit: dict[str, Any]) -> dict[str, Any]:
    values = {key: unit.get(key) for key in _SAME_KEYS} | {ours: unit.get(key) for key, ours in _UNIT_KEYS.items()}
    for scene in SCENES:
        counts = (unit.get("scenes") or {}).get(scene.title()) or {}
        values |= {f"{scene}_successes": counts.get("success"), f"{scene}_episodes": counts.get("episodes")}
    return {key: None if value in ("", "-", "–") else value for key, value in values.items()}


def read_spreadsheet(text: str, source: str) -> Table:
    separator, header_index = find_header(text, source, Unit.model_fields, ["id"])
    rows = list(islice(_rows(text, separator, source), _MOST_ROWS + 1))
    if len(rows) > _MOST_ROWS:
        raise InputError(f"{source} has over {_MOST_ROWS:,} rows, and the limit is {MOST_UNITS:,} units.")
    _require_closed_quotes(text, separator, len(rows[header_index]), source)
    columns, notes = _columns(rows[header_index], source)
    cells = {}
    for number, row in enumerate(rows[header_index + 1 :], start=header_index + 2):
        if any(row[len(columns) :]):
            raise InputError(f"{source}, row {number}: it has more cells than the header. Quote any '{separator}'.")
        if any(row) and row != rows[header_index] and row != ["```"]:
            pairs = zip(columns, row, strict=False)
            cells[f"{source}, row {number}"] = {k: v for k, v in pairs if k and not _NOT_MEASURED.fullmatch(v)}
    stated = list(cells.values())
    marks = {column: _decimal_marks(stated, [column]) for column in _AMOUNTS}
    marks[_WHOLE_FILE] = _decimal_marks(stated, [*_COUNTS, *_AMOUNTS]) or ({"."} if separator == "," else set())
    return Table(make_units((place, _values(place, row, marks)) for place, row in cells.items()), notes=notes)


def _rows(text: str, separator: str, source: str) -> Iterator[list[str]]:
    return ([" ".join(cell.replace("\u200b", "").split()) for cell in row] for row in raw_rows(text, separator, source))


def _require_closed_quotes(text: str, separator: str, columns: int, source: str) -> None:
    """An open quote takes the rows after it into one cell, and they would vanish."""
    rows = list(csv.reader(io.StringIO(f"{text}\nend", newline=""), delimiter=separator, skipinitialspace=True))
    for number, row in enumerate(rows, start=1):
        holds_a_row = any(re.search("[\r\n]", cell) and cell.count(separator) >= max(2, columns - 1) for cell in row)
        if holds_a_row or (row is rows[-1] and row != ["end"]):
            raise InputError(f"{source}, row {number}: a quote is not closed.")


def _columns(header: list[str], source: str) -> tuple[list[str | None], tuple[str, ...]]:
    keys = [column_key(heading) for heading in header]
    absent = [name for name in Unit.model_fields if name not in keys]
    unknown = [heading for heading, key in zip(header, keys, strict=True) if key and key not in Unit.model_fields]
    for heading in unknown:
        # Ignoring a misspelt column would show its figures as not measured. Other cards' hours are no slip.
        if re.fullmatch(r"[a-z]+\d+_hours", column_key(heading)):
            continue
        if close := difflib.get_close_matches(column_key(heading), absent, n=1, cutoff=0.8):
            raise InputError(f"{source}, column {heading}: did you mean {close[0]}? Rename it.")
    if twice := next((key for key in keys if key in Unit.model_fields and keys.count(key) > 1), None):
        raise InputError(f"{source}, column {twice}: it is there twice.")
    notes = (f"Columns not used: {', '.join(unknown[:10])}.",) if unknown else ()
    return [key if key in Unit.model_fields else None for key in keys], notes


def _decimal_marks(rows: list[dict[str, str]], columns: list[str]) -> set[str]:
    """The marks that the unambiguous numbers of these columns use."""
    marks = set()
    for row in rows:
        for column in row.keys() & columns:
            if grouped := _EITHER_WAY.fullmatch(row[column]):
                marks |= {_OTHER_MARK[grouped[1]]} if column in _COUNTS and not row[column].endswith("000") else set()
            elif mark := _plain_mark(row[column]):
                marks.add(mark)
    return marks


def _plain_mark(text: str) -> str | None:
    """The last mark is the decimal one, unless it repeats."""
    found: list[str] = re.findall(r"[.,]", text)
    return None if not found else _OTHER_MARK[found[-1]] if found.count(found[-1]) > 1 else found[-1]


def _values(place: str, row: dict[str, str], marks: dict[str, set[str]]) -> dict[str, Any]:
    values: dict[str, Any] = dict(row)
    for column, text in row.items():
        try:
            if column in _FLAG_COUNTS:
                values[column] = _flags(text, _FLAG_COUNTS[column])
            elif column in (*_COUNTS, *_AMOUNTS):
                # Only an amount's own column can show that its mark separates thousands: columns get pasted in.
                known = marks[_WHOLE_FILE] if column in _COUNTS else marks[column] or marks[_WHOLE_FILE] & set(text)
                values[column] = _number(text, known, is_count=column in _COUNTS)
        except ValueError as error:
            raise InputError(f"{place}, column {column}: '{text[:40]}' {error}.") from error
    return values


def _number(text: str, marks: set[str], is_count: bool) -> float:
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))", "", unicodedata.normalize("NFKC", text).lstrip("'"))
    mark = _plain_mark(text) or "."
    if _EITHER_WAY.fullmatch(text):
        if len(marks) != 1 and not is_count:
            raise ValueError(
                f"could be {text.replace(mark, '')} or {text.replace(mark, '.')}. Add a digit, or drop the mark"
            )
        mark = next(iter(marks)) if len(marks) == 1 else _OTHER_MARK[mark]
    group = re.escape(_OTHER_MARK[mark])
    if not re.fullmatch(rf"[-+]?(\d{{1,3}}({group}\d{{3}})+|\d*)({re.escape(mark)}\d*)?([eE][-+]?\d+)?", text):
        raise ValueError("is not a number")
    try:
        return float(text.replace(_OTHER_MARK[mark], "").replace(mark, "."))
    except ValueError:
        raise ValueError("is not a number") from None


def _flags(text: str, count: int) -> list[int]:
    """A spreadsheet takes them for a number: it drops leading zeros, and may add marks or decimals."""
    digits = re.sub(r"[ .,'\u2019]", "", re.sub(r"(?<=\d{2})[.,]0{1,2}$|(?<=\d{4})[.,]0+$", "", text))
    if not re.fullmatch(rf"[01]{{1,{count}}}", digits):
        raise ValueError(f"is not {count} digits of 0 or 1")
    return [int(digit) for digit in digits.zfill(count)]
