"""Reads results into columns: a CSV or JSON Lines table, or what lerobot-eval or vla-eval wrote."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.profiler.spreadsheet import column_key, find_header, raw_rows, read_text

Value = TypeVar("Value")
_MOST_BYTES = 2**29
KNOWN_COLUMNS = (
    "task",
    "episode",
    "success",
    "suite",
    "scene",
    "category",
    "time",
    "sequence",
    "position",
    "step",
    "seed",
)
_TRUTHS = dict.fromkeys(("true", "1", "1.0", "1,0", "1.00", "yes", "y", "success", "pass"), True) | dict.fromkeys(
    ("false", "0", "0.0", "0,0", "0.00", "no", "n", "failure", "fail"), False
)
CALVIN_CHAIN = 5


@dataclass
class Results:
    source: str
    columns: dict[str, list[Any]]
    numbers: list[int]
    """Of each row in its file."""
    notes: list[str] = field(default_factory=list)

    def read(self, name: str, parse: Callable[[str], Value], default: str | None = None) -> list[Value]:
        """Each distinct cell is parsed once. Without a default, the column must be there."""
        if name not in self.columns and default is None:
            raise InputError(f"{self.source} has no column `{name}`{suggest(name, self.columns)}.")
        cells, parsed = self.columns.get(name) or [default] * len(self.numbers), {}
        for cell in dict.fromkeys(cells):
            text = "" if cell is None else " ".join(str(cell).replace("\u200b", "").split())
            try:
                if not text and default is None:
                    raise ValueError
                parsed[cell] = parse(text)
            except (ValueError, KeyError) as error:
                kind = "true or false, or 1 or 0" if isinstance(error, KeyError) else "a number"
                problem = f"'{text[:40]}' is not {kind}" if text else "it is empty"
                raise InputError(
                    f"{self.source}, row {self.numbers[cells.index(cell)]}, column {name}: {problem}."
                ) from error
        return [parsed[cell] for cell in cells]


def truth(text: str) -> bool:
    return _TRUTHS[text.lower()]


def amount(text: str) -> float:
    return float(text.replace(",", "."))


def whole(text: str) -> int:
    return int(label(text))


def label(text: str) -> str:
    """A spreadsheet or pandas may write 7 as 7.0."""
    return text[:-2] if text.endswith((".0", ",0")) and text[:-2].isdecimal() else text


def read_results(path: Path) -> Results:
    text = read_text(path, _MOST_BYTES)
    results = _from_json(text, str(path)) if text.lstrip()[:1] in ("{", "[") else _from_csv(text, str(path))
    if not results.numbers:
        raise InputError(f"{path} has no episodes.")
    return results


def _from_csv(text: str, source: str) -> Results:
    separator, header_index = find_header(text, source, KNOWN_COLUMNS, ("task", "sequence"))
    rows = raw_rows(text, separator, source)
    header = next(islice(rows, header_index, None))
    keys, width, numbers = [column_key(heading) for heading in header], len(header), []
    if twice := next((key for key in keys if key and keys.count(key) > 1), None):
        raise InputError(f"{source}, column {twice}: it is there twice.")
    cells: list[str] = []
    for number, row in enumerate(rows, start=header_index + 2):
        if not any(row) or row == header:
            continue
        if len(row) != width:
            if any(row[width:]) or any("\n" in cell for cell in row):
                raise InputError(f"{source}, row {number}: its cells do not match the header. Check its quotes.")
            row = (row + [""] * width)[:width]
        cells += row
        numbers.append(number)
    return Results(source, {key: cells[place::width] for place, key in enumerate(keys) if key}, numbers)


def _from_json(text: str, source: str) -> Results:
    notes: list[str] = []
    try:
        first, end = json.JSONDecoder().raw_decode(text := text.strip())
        if end < len(text):
            rows = json.loads(f"[{','.join(filter(str.strip, text.split(chr(10))))}]")
        else:
            rows = [row for each in (first if isinstance(first, list) else [first]) for row in _rows_of(each, notes)]
        names = {name: column_key(name) for name in set().union(*rows)}
        cells = {name: [row.get(name) for row in rows] for name in names}
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is neither JSON nor JSON Lines: {str(error).partition(': line')[0]}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{source} is not a result of lerobot-eval or vla-eval, or a table of rows ({error!r})."
        ) from error
    columns = {names[name]: each for name, each in cells.items() if not {list, dict} & set(map(type, each))}
    return Results(source, columns, list(range(1, len(rows) + 1)), notes)


def _rows_of(document: dict[str, Any], notes: list[str]) -> Iterator[dict[str, Any]]:
    if "per_task" in document:
        for task in document["per_task"]:
            seeds = [each.get("seed") for each in task["metrics"].get("per_episode", [])]
            for index, success in enumerate(task["metrics"]["successes"]):
                episode = f"seed {seeds[index]}" if seeds and seeds[index] is not None else index
                yield {"suite": task["task_group"], "task": task["task_id"], "episode": episode, "success": success}
    elif "per_episode" in document:
        for each in document["per_episode"]:
            episode = each["episode_ix"] if each.get("seed") is None else f"seed {each['seed']}"
            yield {"task": "the task", "episode": episode, "success": each["success"]}
    elif "tasks" in document:
        yield from _vla_eval_rows(document, notes)
    else:
        yield document


def _vla_eval_rows(document: dict[str, Any], notes: list[str]) -> Iterator[dict[str, Any]]:
    suite = (document.get("config") or {}).get("params", {}).get("suite") or document["benchmark"]
    episodes = [(task["task"], episode) for task in document["tasks"] for episode in task["episodes"]]
    if errors := sum(bool(episode.get("failure_reason")) for _, episode in episodes):
        notes.append(f"{errors} episodes of {suite} ended in an error, and count as failures, as they do in vla-eval.")
    if document.get("partial"):
        notes.append(f"vla-eval marks its result for {suite} as partial.")
    for task, episode in episodes:
        metrics = episode.get("metrics") or {}
        # Variants of a task may share its name.
        name = " ".join(str(each) for each in (document.get("seed"), episode.get("task_idx"), episode["episode_id"]))
        row = {"suite": suite, "task": task, "time": document.get("created_at")}
        if "completed_subtasks" not in document.get("metric_keys", {}):
            yield row | {"episode": name, "success": bool(metrics.get("success"))}
            continue
        done = int(metrics.get("completed_subtasks", 0))
        for position in range(1, CALVIN_CHAIN + 1):
            yield row | {"sequence": f"{task} {name}", "position": position, "success": position <= done}
