"""Reads the numbers of a table of units, as the spreadsheets of any country write them."""

import re
import unicodedata
from collections.abc import Sequence

from vlaprof.common.errors import InputError
from vlaprof.profiler.scorecard.units import Row

_COUNT_COLUMNS = ("clean_successes", "clean_episodes", "randomized_successes", "randomized_episodes")
_AMOUNT_COLUMNS = ("h200_hours", "weights_gb")
_FLAGS_IN_COLUMN = {"value_flags": 4, "evidence_flags": 5}
_OTHER_MARK = {".": ",", ",": "."}
# In 7,766 the mark may be the decimal one, or may separate thousands.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_SPACE_BETWEEN_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))")
_ZERO_DECIMALS = re.compile(r"(?<=\d{2})[.,]0{1,2}$|(?<=\d{4})[.,]0+$")


class NumberReader:
    """Learns the decimal mark from a table's unambiguous numbers, and reads the ambiguous ones by it."""

    def __init__(self, rows: Sequence[Row], separator: str, source: str) -> None:
        self._source = source
        self._marks_of_column = {column: _decimal_marks(rows, column) for column in (*_COUNT_COLUMNS, *_AMOUNT_COLUMNS)}
        self._marks_of_file: set[str] = set().union(*self._marks_of_column.values())
        if not self._marks_of_file and separator == ",":
            self._marks_of_file = {"."}

    def convert(self, row: Row) -> Row:
        values = {}
        for column, text in row.values.items():
            try:
                values[column] = self._convert_cell(column, text)
            except ValueError as error:
                raise InputError(f"{self._source}, {row.place}, column {column}: '{text[:40]}' {error}.") from error
        return Row(row.place, values)

    def _convert_cell(self, column: str, text: str) -> str | float | list[int]:
        if column in _FLAGS_IN_COLUMN:
            return _read_flags(text, _FLAGS_IN_COLUMN[column])
        if column not in self._marks_of_column:
            return text
        # A leading apostrophe tells a spreadsheet that the cell is text.
        text = _SPACE_BETWEEN_THOUSANDS.sub("", unicodedata.normalize("NFKC", text).lstrip("'"))
        ambiguous = _AMBIGUOUS.fullmatch(text)
        if not ambiguous:
            decimal_mark = _decimal_mark(text) or "."
        elif column in _COUNT_COLUMNS:
            decimal_mark = self._decimal_mark_of_count(ambiguous["mark"])
        else:
            decimal_mark = self._decimal_mark_of_amount(column, text, ambiguous["mark"])
        return _read_number(text, decimal_mark)

    def _decimal_mark_of_count(self, mark: str) -> str:
        if len(self._marks_of_file) == 1:
            (decimal_mark,) = self._marks_of_file
            return decimal_mark
        # A count is whole, so its mark separates thousands.
        return _OTHER_MARK[mark]

    def _decimal_mark_of_amount(self, column: str, text: str, mark: str) -> str:
        own_marks = self._marks_of_column[column]
        if len(own_marks) == 1:
            (decimal_mark,) = own_marks
            return decimal_mark
        # A column may be pasted from elsewhere, so the other columns cannot show that its mark separates thousands.
        if not own_marks and mark in self._marks_of_file:
            return mark
        raise ValueError(
            f"could be {text.replace(mark, '')} or {text.replace(mark, '.')}. Add a digit, or drop the mark"
        )


def _decimal_marks(rows: Sequence[Row], column: str) -> set[str]:
    """The decimal marks that a column's numbers leave no doubt about."""
    marks = set()
    for row in rows:
        text = row.values.get(column, "")
        ambiguous = _AMBIGUOUS.fullmatch(text)
        if not ambiguous:
            mark = _decimal_mark(text)
            if mark:
                marks.add(mark)
        # A count is whole, so the mark in 4,038 separates thousands. In 5,000 it may come before three zero decimals.
        elif column in _COUNT_COLUMNS and not text.endswith("000"):
            marks.add(_OTHER_MARK[ambiguous["mark"]])
    return marks


def _decimal_mark(text: str) -> str | None:
    """The last mark is the decimal one, unless it repeats."""
    marks = [character for character in text if character in _OTHER_MARK]
    if not marks:
        return None
    last = marks[-1]
    return _OTHER_MARK[last] if marks.count(last) > 1 else last


def _read_number(text: str, decimal_mark: str) -> float:
    thousands_mark = _OTHER_MARK[decimal_mark]
    whole_part = rf"(\d{{1,3}}({re.escape(thousands_mark)}\d{{3}})+|\d*)"
    fraction = rf"({re.escape(decimal_mark)}\d*)?"
    exponent = r"([eE][-+]?\d+)?"
    if not re.fullmatch(rf"[-+]?{whole_part}{fraction}{exponent}", text):
        raise ValueError("is not a number")
    try:
        return float(text.replace(thousands_mark, "").replace(decimal_mark, "."))
    except ValueError:
        raise ValueError("is not a number") from None


def _read_flags(text: str, count: int) -> list[int]:
    """A spreadsheet takes flags such as 0101 for a number: it drops leading zeros, and may add marks or decimals."""
    digits = re.sub(r"[ .,'\u2019]", "", _ZERO_DECIMALS.sub("", text))
    if not re.fullmatch(rf"[01]{{1,{count}}}", digits):
        raise ValueError(f"is not {count} digits of 0 or 1")
    return [int(digit) for digit in digits.zfill(count)]
