"""One name for a task, a scene, a suite or a category, however its letters were typed."""

import unicodedata
from collections import defaultdict

from vlaprof.profiler.success.results import as_label

_MOST_NAMES_SHOWN = 3


class Spellings:
    """The first spelling that is met in a column stands for the rest, in every file."""

    def __init__(self) -> None:
        self._spellings: dict[tuple[str, str], list[str]] = defaultdict(list)

    def name(self, column: str, text: str) -> str:
        label = as_label(text)
        spellings = self._spellings[column, unicodedata.normalize("NFKC", label).casefold()]
        if label not in spellings:
            spellings.append(label)
        return spellings[0]

    def notes(self) -> list[str]:
        merged = []
        for (column, _), spellings in self._spellings.items():
            if len(spellings) > 1:
                merged.append(f"the {column} " + " and ".join(f"'{spelling}'" for spelling in spellings))
        if not merged:
            return []
        listed = "; ".join(merged[:_MOST_NAMES_SHOWN])
        if len(merged) > _MOST_NAMES_SHOWN:
            listed += f"; and {len(merged) - _MOST_NAMES_SHOWN} more"
        return [f"Names that differ only in the case or width of their letters count as one: {listed}."]
