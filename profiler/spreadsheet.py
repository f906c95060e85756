"""A table as a spreadsheet saves it: with any usual separator, and perhaps a title above its header."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from vlaprof.common.errors import InputError

_SEPARATORS = (",", ";", "\t", "|")
_MOST_TITLE_ROWS = 30


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise InputError(f"{path} is larger than {most_bytes // 2**20} MiB, the limit for such a file.")
        if b"\0" in content[:100]:
            raise UnicodeError
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8; in Excel that is CSV UTF-8.") from error


def column_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def raw_rows(text: str, separator: str, source: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {error}.") from error


def find_header(text: str, source: str, known: Collection[str], needed: Collection[str]) -> tuple[str, int]:
    """The separator and the row that give the most known columns, with one of the needed among them."""
    candidates = [
        (len(keys & set(known)), -index, separator)
        for separator in _SEPARATORS
        for index, row in enumerate(islice(raw_rows(text[: 2**16], separator, source), _MOST_TITLE_ROWS))
        if (keys := set(map(column_key, row))) & set(needed)
    ]
    if not candidates:
        start = " ".join(text.lstrip()[:200].partition("\n")[0].split())
        raise InputError(f"{source} has no header with the column `{'` or `'.join(needed)}`. It starts with: {start}")
    _, index, separator = max(candidates, key=lambda candidate: candidate[:2])
    return separator, -index
