"""Brings a record of an older shape to today's, in memory. Its file and its stored figures stay as they are.

The sentences and names here are those that a release wrote, so they never change.
"""

import copy
from typing import Any

from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.profiler.record.schema import Limit

Document = dict[str, Any]

_ALREADY_LOADED = "The server had loaded before the run began. Start it with --launch."
_LIMITS = {
    "the load generator could not keep up": Limit.LOAD_GENERATOR,
    "the rate is not kept": Limit.RATE,
    "actions come too late for the cadence": Limit.CADENCE,
}


def upgraded(stored: Document) -> Document:
    """`schema_version` keeps its stored value. A malformed document may raise any of Python's errors for that."""
    version = stored["schema_version"]
    if version >= 3:
        return stored
    document = copy.deepcopy(stored)
    # Until format 3, each format had rules of its own.
    document["rules_version"] = version
    if version == 1:
        _from_format_1(document)
    _from_format_2(document)
    return document


def _from_format_1(document: Document) -> None:
    """Format 1 kept some observations only as the outcomes of its checks."""
    checks = {check["name"]: check for check in document["checks"]}
    passed = {name for name, check in checks.items() if check["status"] == "pass"}
    launches = document["samples"]["launches"]
    is_our_server = document["policy"]["kind"] != "server"
    has_memory = any(launch["memory"] and launch["memory"]["method"] for launch in launches)
    document["server"] = {"process_seen": is_our_server or has_memory}
    document["workload"]["inputs_version"] = 1
    for launch in launches:
        launch["steady_after_warmup"] = "warmup" in passed
        for check in checks.values():
            if "latency_p95_ms" in check["withholds"]:
                launch["replies"] = {"origin": "queue"}
            if "peak_memory_gib" in check["withholds"] and launch["memory"]:
                launch["memory"]["absent"] = check["detail"]
    _set_reason(document["summary"], "memory_needed_gib", because(Finding.LOADING_NOT_COUNTED))


def _from_format_2(document: Document) -> None:
    """Format 2 had sentences where there are now codes."""
    _give_a_code(document["weights"])
    samples = document["samples"]
    _give_a_code(samples.get("actions"))
    for launch in samples["launches"]:
        _give_a_code(launch.get("load_memory"))
        _give_a_code(launch.get("memory"))
    if document["summary"]["missing"].get("memory_needed_gib") == _ALREADY_LOADED:
        _set_reason(document["summary"], "memory_needed_gib", because(Absence.ALREADY_LOADED))
    search = document.get("robot_search")
    for trial in search["trials"] if search else []:
        if trial["problem"]:
            trial["limited_by"] = _LIMITS.get(trial["problem"], Limit.LATENCY_BUDGET)


def _give_a_code(readings: Document | None) -> None:
    if not readings or not readings.get("absent"):
        return
    if readings["absent"] == _ALREADY_LOADED:
        readings["absent_reason"] = because(Absence.ALREADY_LOADED)
    else:
        readings["absent_reason"] = because(Absence.AS_WRITTEN, text=readings["absent"])


def _set_reason(summary: Document, key: str, reason: Reason) -> None:
    summary["missing"].setdefault(key, str(reason))
    summary.setdefault("reasons", {})[key] = reason
