"""Short names for cells, which keep only what tells them apart."""

import re
from collections.abc import Collection, Sequence

from vlaprof.profiler.spec.pair import OPTION_PREFIX
from vlaprof.profiler.sweep.results import CellResult

_KEYS_WHOSE_VALUES_SPEAK = ("variant", "name", "policy", "checkpoint", "protocol", "precision", "device", "speedups")
_LONGEST_VALUE = 20


def labels_of(cells: Sequence[CellResult], key: str) -> list[str]:
    return list(dict.fromkeys(cell.values[key] for cell in cells))


def short_names(cells: Sequence[CellResult], without: Collection[str] = ()) -> list[str]:
    """One for each cell. It is empty if no setting is left that differs."""
    parts: list[list[str]] = [[] for _ in cells]
    for key in cells[0].values:
        labels = labels_of(cells, key)
        if len(labels) == 1 or key in without:
            continue
        short = dict(zip(labels, shortened(labels), strict=True))
        for cell, own_parts in zip(cells, parts, strict=True):
            value = short[cell.values[key]]
            if key in _KEYS_WHOSE_VALUES_SPEAK and value not in ("", "none"):
                own_parts.append(value)
            else:
                own_parts.append(f"{key.removeprefix(OPTION_PREFIX)}={value}")
    return [" ".join(own_parts) for own_parts in parts]


def shortened(labels: Sequence[str]) -> list[str]:
    """Long labels lose the words that all begin and end with, and then their middles, as long as they stay apart."""
    if len(labels) < 2 or max(map(len, labels)) <= _LONGEST_VALUE:
        return list(labels)
    words = [re.findall(r"[^\W_]+|.", label, re.DOTALL) for label in labels]
    start = _count_shared_at_the_start(words)
    end = _count_shared_at_the_start([each[start:][::-1] for each in words])
    cut = []
    for each in words:
        own = "".join(each[start : len(each) - end])
        cut.append(("…" if start else "") + own + ("…" if end else ""))
    without_middles = [_without_its_middle(label) for label in cut]
    return without_middles if len(set(without_middles)) == len(labels) else cut


def _count_shared_at_the_start(words: list[list[str]]) -> int:
    count = 0
    for at_one_place in zip(*words, strict=False):
        if len(set(at_one_place)) > 1:
            break
        count += 1
    return count


def _without_its_middle(label: str) -> str:
    if len(label) <= _LONGEST_VALUE:
        return label
    half = _LONGEST_VALUE // 2
    return f"{label[:half]}…{label[-half:]}"
