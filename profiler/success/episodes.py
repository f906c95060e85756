"""From rows to episodes, each counted once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import NamedTuple

from pydantic import TypeAdapter

from vlaprof.common.errors import InputError
from vlaprof.profiler.success.criterion import Criterion
from vlaprof.profiler.success.reading import KNOWN_COLUMNS, Results, amount, label, truth, whole

Key = tuple[str, str, str, str, str]
"""The suite, scene, category, task and episode. In a chain, the last two are the sequence and the position."""
GROUPS = ("suite", "scene", "category", "task")
_MOST_LABELS = 20
_DATE = TypeAdapter(datetime)


class Attempt(NamedTuple):
    time: str
    success: bool
    missed: tuple[str, ...] = ()


@dataclass
class Episodes:
    outcomes: dict[Key, bool | None] = field(default_factory=dict)
    """None where repeats disagree and no time decides."""
    repeated: int = 0
    disputed: set[Key] = field(default_factory=set)
    missed: dict[Key, tuple[str, ...]] = field(default_factory=dict)


def count_once(tables: Sequence[Results], criterion: Criterion | None) -> Episodes:
    first: dict[Key, tuple[str, bool, tuple[str, ...]]] = {}
    repeats: dict[Key, list[Attempt]] = {}
    for key, attempt in (pair for table in tables for pair in _attempts(table, criterion)):
        if key in first:
            repeats.setdefault(key, [Attempt(*first[key])]).append(Attempt(*attempt))
        else:
            first[key] = attempt
    found = Episodes({key: each[1] for key, each in first.items()}, len(repeats))
    found.missed = {key: each[2] for key, each in first.items() if each[2]}
    for key, attempts in repeats.items():
        if len({each.success for each in attempts}) > 1:
            found.disputed.add(key)
        if len({each[1:] for each in attempts}) > 1 and all(each.time for each in attempts):
            newest = max(_moment(each.time) for each in attempts)
            attempts = [each for each in attempts if _moment(each.time) == newest]
        found.outcomes[key] = attempts[-1].success if len({each.success for each in attempts}) == 1 else None
        found.missed[key] = attempts[-1].missed
    return found


def _attempts(table: Results, criterion: Criterion | None) -> Iterator[tuple[Key, tuple[str, bool, tuple[str, ...]]]]:
    is_chain, times = "sequence" in table.columns, table.read("time", str, "")
    if is_chain:
        names = [table.read("sequence", label), table.read("position", lambda text: str(whole(text)))]
    else:
        names = [table.read("task", label), table.read("episode", label, None if "episode" in table.columns else "")]
    if "seed" in table.columns:
        place, seeds = int(not is_chain), table.read("seed", label, "")
        names[place] = [f"{name} seed {seed}" if seed else name for name, seed in zip(names[place], seeds, strict=True)]
    groups = [
        table.read(name, label, "") if name != "category" or not is_chain else [""] * len(times) for name in GROUPS[:3]
    ]
    keys: list[Key] = list(zip(*groups, *names, strict=True))
    if not table.columns.keys() & {"episode", "sequence", "time", "step"} and len(set(keys)) < len(keys):
        raise InputError(f"{table.source} has several rows for a task. Add an `episode` column that tells them apart.")
    if "step" not in table.columns:
        _note_what_tells_repeats_apart(table, keys)
        if criterion:
            raise InputError(f"A criterion judges steps, and {table.source} has no column `step`.")
        yield from zip(keys, zip(times, table.read("success", truth), [()] * len(keys), strict=True), strict=True)
        return
    if not criterion:
        raise InputError(f"The rows of {table.source} are steps. Say what makes an episode a success with --criterion.")
    steps, met = table.read("step", whole), criterion.met(table)
    if criterion.hold_steps > 1 and len(logged := set(steps)) > 1 and not any(step + 1 in logged for step in logged):
        raise InputError(f"{table.source} has no consecutive steps, so it cannot show hold_steps. Log every step.")
    for key, rows in _runs(keys, steps, times):
        missed = criterion.missed([(steps[row], met[row]) for row in rows])
        yield key, (times[rows[-1]], not missed, tuple(missed))


def _note_what_tells_repeats_apart(table: Results, keys: list[Key]) -> None:
    if len(set(keys)) == len(keys):
        return
    for name, cells in table.columns.items():
        is_a_label = name not in KNOWN_COLUMNS and len(set(cells)) <= _MOST_LABELS
        if is_a_label and len(set(zip(keys, cells, strict=True))) == len(keys):
            table.notes.append(
                f"The repeated rows differ in `{name}`. If they are different episodes, make that a part of `episode`; "
                "if they are of different policies, give each a file of its own."
            )


def _runs(keys: list[Key], steps: list[int], times: list[str]) -> Iterator[tuple[Key, list[int]]]:
    """The rows of each run of an episode, in order. A step that comes again belongs to another run."""
    by_episode: dict[Key, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        by_episode[key].append(row)
    for key, rows in by_episode.items():
        runs: dict[int, list[int]] = {0: rows}
        if len({steps[row] for row in rows}) < len(rows):
            is_timed = all(times[row] for row in rows)
            runs, seen, number = defaultdict(list), Counter[int](), 0
            for row in sorted(rows, key=lambda row: _moment(times[row])) if is_timed else rows:
                number = max(number, seen[steps[row]])
                seen[steps[row]] = number + 1
                runs[number].append(row)
        for run in runs.values():
            yield key, sorted(run, key=steps.__getitem__)


def _moment(text: str) -> float:
    try:
        return amount(text)
    except ValueError:
        pass
    try:
        moment = _DATE.validate_python(text)
    except ValueError as error:
        raise InputError(f"The time '{text[:40]}' is neither a number nor a date such as 2026-12-31 14:05.") from error
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
