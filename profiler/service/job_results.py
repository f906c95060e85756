"""What a job found and why, as the fields of a StoredJob."""

from pathlib import Path

from vlaprof.common.errors import VlaprofError
from vlaprof.common.messages import Message, SettingName, as_message, joined
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.report import optimization_words, words
from vlaprof.profiler.report.comparison_words import title
from vlaprof.profiler.service.job import State, StoredJob
from vlaprof.profiler.service.job_rescue import rescued_beside
from vlaprof.profiler.spec.labels import as_label
from vlaprof.profiler.spec.rules import Rules

_INSTEAD_OF_A_SETTING = {
    "python": (
        "A job cannot set that. It runs in the nearest .venv at or above its policy, "
        "or else in the Python that the service was started with."
    ),
    "out": "A job cannot set that. It writes to the service's records folder.",
}


def all_of(causes: list[str | Message | None]) -> Message | None:
    """With what to do, where a cause advises a setting that no job has."""
    present = [cause for cause in causes if cause]
    if not present:
        return None
    whole = joined(present)
    advice = [text for key, text in _INSTEAD_OF_A_SETTING.items() if SettingName(setting=key) in whole.parts]
    return joined([whole, *advice])


def results_of(ending: Ending, state: State, rules: Rules) -> dict[str, object]:
    results: dict[str, object] = {"exit_code": ending.exit_code}
    old_record = ending.baseline.record if ending.baseline else None
    if ending.record:
        results["record_id"] = ending.record.id
    if old_record:
        results["old_record_id"] = old_record.id
    if ending.comparison:
        results["verdict"] = ending.comparison.verdict
    if ending.optimization:
        # Even a search that was cancelled has its best so far.
        return results | _results_of_a_search(ending.optimization)
    if state != "done" or ending.record is None:
        return results
    if old_record is None:
        status, results["result"] = words.verdict(ending.record)
        results["has_warnings"] = status == "warn"
        results["record_passed"] = status != "fail"
        findings = [finding for finding in words.findings(ending.record) if finding.status != "pass"]
        # What failed comes first, since a list of jobs has room for little.
        findings.sort(key=lambda finding: finding.status != "fail")
        results["reasons"] = [as_message(text) for _, text in findings]
    elif ending.comparison:
        results["result"] = title(ending.comparison)
        # The worker's explanation names flags, and the form has labels.
        results["reasons"] = [as_message(compare(old_record, ending.record, rules, as_label).explanation)]
    else:
        results["result"] = "Could not be compared"
    return results


def _results_of_a_search(found: Optimization) -> dict[str, object]:
    bare_file_names = {key: Path(value.name) for key, value in found if isinstance(value, Path)}
    return {
        "optimization": found.changed(**bare_file_names),
        "result": optimization_words.title(found),
        "has_warnings": not found.confirmed,
        "reasons": [joined(optimization_words.explanation(found))],
    }


def records_left_by(job: StoredJob, records: Path) -> dict[str, object]:
    """For a job whose service was killed. Its worker still wrote what it had, under its logs' names."""
    rescued = rescued_beside(job.logs)
    rescued_by_name = {file.name: file for file in rescued}
    results: dict[str, object] = {"rescued_files": rescued} if rescued else {}
    has_two_sides = job.request.new is not None or job.request.optimize
    keys = ["record_id", "old_record_id"] if has_two_sides and len(job.logs) > 1 else ["record_id"]
    for key, log in zip(keys, reversed(job.logs), strict=False):
        name = f"{Path(log).stem}.json"
        try:
            results[key] = read_record(rescued_by_name.get(name, records / name)).id
        except VlaprofError:
            continue
    return results
