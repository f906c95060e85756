"""Reads results into columns: a CSV or JSON Lines table, or what lerobot-eval or vla-eval wrote."""

import json
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.profiler.spreadsheet import column_key, find_header, raw_rows, read_text, refuse_repeated_columns
from vlaprof.profiler.success.results import KNOWN_COLUMNS, Results

CALVIN_CHAIN = 5
"""The number of tasks in a chain of the CALVIN benchmark."""
_MOST_BYTES = 2**29
_Row = dict[str, Any]


@dataclass(frozen=True)
class _JsonRows:
    rows: list[_Row]
    notes: list[str] = field(default_factory=list)


def read_results(path: Path) -> Results:
    text = read_text(path, _MOST_BYTES)
    if text.lstrip().startswith(("{", "[")):
        results = _from_json(text.strip(), str(path))
    else:
        results = _from_csv(text, str(path))
    if not results.row_numbers:
        raise InputError(f"{path} has no episodes.")
    return results


def _from_csv(text: str, source: str) -> Results:
    header = find_header(text, source, known=KNOWN_COLUMNS, needed=("task", "sequence"))
    rows = raw_rows(text, header.separator, source)
    headings = next(islice(rows, header.index, None))
    keys = [column_key(heading) for heading in headings]
    refuse_repeated_columns([key for key in keys if key], source)
    width = len(headings)

    # One flat list, since a list for each of a million rows would keep the garbage collector busy.
    cells: list[str] = []
    row_numbers = []
    for row_number, row in enumerate(rows, start=header.index + 2):
        if not any(row) or row == headings:
            continue
        if len(row) != width:
            if any(row[width:]) or any("\n" in cell for cell in row):
                raise InputError(f"{source}, row {row_number}: its cells do not match the header. Check its quotes.")
            padded = row + [""] * width
            row = padded[:width]
        cells += row
        row_numbers.append(row_number)
    return Results(source, {key: cells[index::width] for index, key in enumerate(keys) if key}, row_numbers)


def _from_json(text: str, source: str) -> Results:
    try:
        found = _json_rows(text)
        columns = _as_columns(found.rows)
    except json.JSONDecodeError as error:
        raise InputError(f"{source} is neither JSON nor JSON Lines: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is neither JSON nor JSON Lines: {error}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{source} is not a result of lerobot-eval or vla-eval, or a table of rows ({error!r})."
        ) from error
    return Results(source, columns, list(range(1, len(found.rows) + 1)), found.notes)


def _json_rows(text: str) -> _JsonRows:
    first, end = json.JSONDecoder().raw_decode(text)
    if end < len(text):
        # JSON Lines are parsed in one call, which is much faster than a call for each.
        lines = [line for line in text.split("\n") if line.strip()]
        return _JsonRows(json.loads(f"[{','.join(lines)}]"))
    rows = []
    notes = []
    documents = first if isinstance(first, list) else [first]
    for document in documents:
        if "per_task" in document:
            rows += _lerobot_rows_by_task(document)
        elif "per_episode" in document:
            rows += _lerobot_rows_of_one_task(document)
        elif "tasks" in document:
            found = _vla_eval_rows(document)
            rows += found.rows
            notes += found.notes
        else:
            rows.append(document)
    return _JsonRows(rows, notes)


def _as_columns(rows: list[_Row]) -> dict[str, list[Any]]:
    """A column that holds lists or maps is left out."""
    columns = {}
    for name in set().union(*rows):
        cells = [row.get(name) for row in rows]
        if set(map(type, cells)).isdisjoint({list, dict}):
            columns[column_key(name)] = cells
    return columns


def _lerobot_rows_by_task(document: dict[str, Any]) -> list[_Row]:
    rows = []
    for task in document["per_task"]:
        seeds = [episode.get("seed") for episode in task["metrics"].get("per_episode", [])]
        for index, success in enumerate(task["metrics"]["successes"]):
            seed = seeds[index] if index < len(seeds) else None
            episode = index if seed is None else f"seed {seed}"
            rows.append({"suite": task["task_group"], "task": task["task_id"], "episode": episode, "success": success})
    return rows


def _lerobot_rows_of_one_task(document: dict[str, Any]) -> list[_Row]:
    rows = []
    for episode in document["per_episode"]:
        name = episode["episode_ix"] if episode.get("seed") is None else f"seed {episode['seed']}"
        rows.append({"task": "the task", "episode": name, "success": episode["success"]})
    return rows


def _vla_eval_rows(document: dict[str, Any]) -> _JsonRows:
    config = document.get("config") or {}
    suite = config.get("params", {}).get("suite") or document["benchmark"]
    rows = []
    errors = 0
    for task in document["tasks"]:
        shared = {"suite": suite, "task": task["task"], "time": document.get("created_at")}
        for episode in task["episodes"]:
            rows += [shared | row for row in _vla_eval_episode(document, task["task"], episode)]
            if episode.get("failure_reason"):
                errors += 1
    notes = []
    if errors:
        notes.append(f"{errors} episodes of {suite} ended in an error, and count as failures, as they do in vla-eval.")
    if document.get("partial"):
        notes.append(f"vla-eval marks its result for {suite} as partial.")
    return _JsonRows(rows, notes)


def _vla_eval_episode(document: dict[str, Any], task: str, episode: dict[str, Any]) -> list[_Row]:
    """One row, or for a chain a row for each of its tasks."""
    metrics = episode.get("metrics") or {}
    # Variants of a task may share its name, so the task's index is a part of the episode's name.
    name = f"{document.get('seed')} {episode.get('task_idx')} {episode['episode_id']}"
    if "completed_subtasks" not in document.get("metric_keys", {}):
        return [{"episode": name, "success": bool(metrics.get("success"))}]
    completed = int(metrics.get("completed_subtasks", 0))
    return [
        {"sequence": f"{task} {name}", "position": position, "success": position <= completed}
        for position in range(1, CALVIN_CHAIN + 1)
    ]
