"""A table as a spreadsheet saves it: with any usual separator, and perhaps a title above its header."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vlaprof.common.errors import InputError

_SEPARATORS = (",", ";", "\t", "|")
_INVISIBLE_MARKS = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_MOST_TITLE_ROWS = 30
_MOST_CHARACTERS_SEARCHED = 2**16


@dataclass(frozen=True)
class Header:
    separator: str
    index: int
    """How many rows are above it."""


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise InputError(f"{path} is larger than {most_bytes // 2**20} MiB, the limit for such a file.")
        # UTF-16 has zero bytes, and may otherwise pass for UTF-8.
        if b"\0" in content[:100]:
            raise UnicodeError
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8; in Excel that is CSV UTF-8.") from error


def column_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", heading).lower()).strip("_")


def tidied(cell: str) -> str:
    """The cell's text in one Unicode form, with single spaces, and without the invisible marks that pasting brings."""
    visible = _INVISIBLE_MARKS.sub("", cell)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def refuse_repeated_columns(keys: Sequence[str], source: str) -> None:
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{source}, column {key}: it is there twice.")


def raw_rows(text: str, separator: str, source: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {error}.") from error


def find_header(text: str, source: str, known: Collection[str], needed: Collection[str]) -> Header:
    """The row with the most known columns, among those that have one of the needed. Of equals, the highest wins."""
    known_counts = {}
    for separator in _SEPARATORS:
        rows = raw_rows(text[:_MOST_CHARACTERS_SEARCHED], separator, source)
        for index, row in enumerate(islice(rows, _MOST_TITLE_ROWS)):
            keys = {column_key(cell) for cell in row}
            if keys.intersection(needed):
                known_counts[Header(separator, index)] = len(keys.intersection(known))
    if not known_counts:
        first_line, _, _ = text.lstrip()[:200].partition("\n")
        start = " ".join(first_line.split())
        raise InputError(f"{source} has no header with the column `{'` or `'.join(needed)}`. It starts with: {start}")
    return max(known_counts, key=lambda header: (known_counts[header], -header.index))
