"""From rows to episodes, each counted once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from vlaprof.common.errors import InputError
from vlaprof.profiler.success.criterion import Criterion
from vlaprof.profiler.success.results import KNOWN_COLUMNS, Results, as_boolean, as_integer, as_label
from vlaprof.profiler.success.spellings import Spellings
from vlaprof.profiler.success.times import Times

# A file may have millions of rows, and plain tuples are the cheapest to make and to keep.
Key = tuple[str, str, str, str, str]
"""The suite, scene, category, task and episode. In a chain, the last two are the sequence and the position."""
_Attempt = tuple[str, bool, tuple[str, ...]]
"""The time as it was written, whether the attempt succeeded, and the requirements that it missed."""

_MOST_LABELS = 20


@dataclass(frozen=True)
class Episodes:
    outcomes: dict[Key, bool | None]
    """None where repeats disagree and no time decides."""
    repeated: int
    disputed: set[Key]
    """The episodes whose repeats disagree, whether or not a time decides."""
    missed: dict[Key, tuple[str, ...]]
    """Under a criterion, the requirements that each failed episode missed."""
    notes: list[str]


def join_name(parts: Sequence[str]) -> str:
    return " / ".join(part for part in parts if part)


def count_once(tables: Sequence[Results], criterion: Criterion | None) -> Episodes:
    first: dict[Key, _Attempt] = {}
    repeats: dict[Key, list[_Attempt]] = {}
    notes = []
    spellings = Spellings()
    for table in tables:
        keys = _read_keys(table, spellings)
        notes += table.notes + _hints_about_repeats(table, keys)
        for key, attempt in _attempts(table, keys, criterion):
            if key in first:
                repeats.setdefault(key, [first[key]]).append(attempt)
            else:
                first[key] = attempt

    outcomes: dict[Key, bool | None] = {key: success for key, (_, success, _) in first.items()}
    missed = {key: names for key, (_, _, names) in first.items() if names}
    disputed = set()
    for key, attempts in repeats.items():
        if _disagree(attempts):
            disputed.add(key)
        deciding = _deciding_attempts(attempts, Times(tables))
        _, success, missed[key] = deciding[-1]
        outcomes[key] = None if _disagree(deciding) else success
    return Episodes(outcomes, len(repeats), disputed, missed, notes + spellings.notes())


def _disagree(attempts: list[_Attempt]) -> bool:
    return len({success for _, success, _ in attempts}) > 1


def _deciding_attempts(attempts: list[_Attempt], order: Times) -> list[_Attempt]:
    """The newest, if the attempts differ and each has a time. Otherwise all of them."""
    results = {(success, missed) for _, success, missed in attempts}
    times = [time for time, _, _ in attempts]
    if len(results) == 1 or not all(times):
        return attempts
    moments = order.moments(times)
    newest = max(moments)
    return [attempt for attempt, moment in zip(attempts, moments, strict=True) if moment == newest]


def _read_keys(table: Results, spellings: Spellings) -> list[Key]:
    suites = table.read("suite", partial(spellings.name, "suite"), default="")
    scenes = table.read("scene", partial(spellings.name, "scene"), default="")
    if table.holds_chains:
        sequences = _with_seeds(table, table.read("sequence", as_label))
        positions = table.read("position", lambda text: str(as_integer(text)))
        # The tasks of one chain may be of different categories.
        no_categories = [""] * len(sequences)
        return list(zip(suites, scenes, no_categories, sequences, positions, strict=True))

    categories = table.read("category", partial(spellings.name, "category"), default="")
    tasks = table.read("task", partial(spellings.name, "task"))
    episodes = table.read("episode", as_label) if "episode" in table.columns else [""] * len(tasks)
    keys = list(zip(suites, scenes, categories, tasks, _with_seeds(table, episodes), strict=True))
    if table.columns.keys().isdisjoint({"episode", "time", "step"}) and _has_repeats(keys):
        raise InputError(f"{table.source} has several rows for a task. Add an `episode` column that tells them apart.")
    return keys


def _with_seeds(table: Results, names: list[str]) -> list[str]:
    if "seed" not in table.columns:
        return names
    seeds = table.read("seed", as_label, default="")
    return [f"{name} seed {seed}" if seed else name for name, seed in zip(names, seeds, strict=True)]


def _has_repeats(values: Sequence[object]) -> bool:
    return len(set(values)) < len(values)


def _hints_about_repeats(table: Results, keys: list[Key]) -> list[str]:
    """Points out each column that we do not use, and that would tell all the repeated rows apart."""
    if "step" in table.columns or not _has_repeats(keys):
        return []
    hints = []
    for name, cells in table.columns.items():
        is_a_label = name not in KNOWN_COLUMNS and len(set(cells)) <= _MOST_LABELS
        if is_a_label and not _has_repeats(list(zip(keys, cells, strict=True))):
            hints.append(
                f"The repeated rows differ in `{name}`. If they are different episodes, make that a part of `episode`; "
                "if they are of different policies, give each a file of its own."
            )
    return hints


def _attempts(table: Results, keys: list[Key], criterion: Criterion | None) -> Iterable[tuple[Key, _Attempt]]:
    times = table.read("time", str, default="")
    if "step" in table.columns:
        if criterion is None:
            raise InputError(
                f"The rows of {table.source} are steps. Say what makes an episode a success with --criterion."
            )
        return _attempts_from_steps(table, keys, times, criterion)
    if criterion:
        raise InputError(f"A criterion judges steps, and {table.source} has no column `step`.")
    successes = table.read("success", as_boolean)
    attempts = [(time, success, ()) for time, success in zip(times, successes, strict=True)]
    return zip(keys, attempts, strict=True)


def _attempts_from_steps(
    table: Results, keys: list[Key], times: list[str], criterion: Criterion
) -> Iterator[tuple[Key, _Attempt]]:
    steps = table.read("step", as_integer)
    met = criterion.met(table)
    if criterion.hold_steps > 1 and _skips_every_next_step(set(steps)):
        raise InputError(f"{table.source} has no consecutive steps, so it cannot show hold_steps. Log every step.")

    rows_of_episode: dict[Key, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows_of_episode[key].append(row)
    for key, rows in rows_of_episode.items():
        for run in _split_into_runs(rows, steps, times, Times([table])):
            run.sort(key=steps.__getitem__)
            missed = criterion.missed([(steps[row], met[row]) for row in run])
            yield key, (times[run[-1]], not missed, tuple(missed))


def _skips_every_next_step(steps: set[int]) -> bool:
    return len(steps) > 1 and not any(step + 1 in steps for step in steps)


def _split_into_runs(rows: list[int], steps: list[int], times: list[str], order: Times) -> list[list[int]]:
    """The rows of each run of one episode. A step that comes again belongs to a later run."""
    if not _has_repeats([steps[row] for row in rows]):
        return [rows]
    if all(times[row] for row in rows):
        moments = order.moments([times[row] for row in rows])
        rows = [row for _, row in sorted(zip(moments, rows, strict=True))]
    runs: dict[int, list[int]] = defaultdict(list)
    earliest_run_of_step = Counter[int]()
    current_run = 0
    for row in rows:
        current_run = max(current_run, earliest_run_of_step[steps[row]])
        earliest_run_of_step[steps[row]] = current_run + 1
        runs[current_run].append(row)
    return list(runs.values())
