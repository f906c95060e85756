"""The sentences that explain a comparison."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from vlaprof.common.messages import Message, message
from vlaprof.profiler.compare.causes import moved_stage
from vlaprof.profiler.compare.comparability import describe_difference
from vlaprof.profiler.compare.environment import environment_differences, what_was_not_seen
from vlaprof.profiler.compare.ratio import Ratio
from vlaprof.profiler.compare.verdict import Judgement
from vlaprof.profiler.record.figures import M, number, span
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import SourceFile
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END
from vlaprof.profiler.record.weights import WeightFile
from vlaprof.profiler.spec.rules import Rules

LARGE_MEMORY_CHANGE = 1.2
_NOTED_MEMORY_GROWTH = 1.05
_NAMES = {"p95": "L95", "p50": "the median"}
_USUAL_LAUNCHES_ADVISED = 5
_MARGIN_OF_ADVICE = 2
"""Just as many pairs as seem to be needed would settle it only every other time."""
_WIDEST_SHOWN = 25
_NO_INTERVAL = "too little data for an interval"


def describe_ratio(ratio: Ratio, more: str = "slower", less: str = "faster") -> str:
    """Such as "9% slower (3% to 16%)"."""
    change = f"{_percent(ratio.value)} {less if ratio.value < 1 else more}"
    low, high = ratio.interval
    if low is None or high is None or high > _WIDEST_SHOWN * low:
        return f"{change} ({_NO_INTERVAL})"
    if low < 1 < high:
        return f"{change} ({_percent(low)} {less} to {_percent(high)} {more})"
    if ratio.value < 1:
        return f"{change} ({_percent(high)} to {_percent(low)})"
    return f"{change} ({_percent(low)} to {_percent(high)})"


def describe_latency_ratio(ratio: Ratio) -> str:
    """A large change reads better as "30 times as fast (22 to 41)"."""
    if 0.5 < ratio.value < 2:
        return describe_ratio(ratio)
    low, high = ratio.interval
    if low and high and high > _WIDEST_SHOWN * low:
        low = high = None
    if ratio.value < 1:
        change = f"{number(1 / ratio.value)} times as fast"
        low, high = _inverse(high), _inverse(low)
    else:
        change = f"{number(ratio.value)} times as slow"
    if low is None and high is None:
        return f"{change} ({_NO_INTERVAL})"
    return f"{change} ({span((low, high))})"


def _inverse(value: float | None) -> float | None:
    return 1 / value if value else None


def _percent(ratio: float) -> str:
    change = abs(ratio - 1)
    return f"{change:.1%}" if change < 0.0995 else f"{change:.0%}"


def describe_figures(old: Record, new: Record, judgement: Judgement, rules: Rules) -> Iterator[str]:
    if "memory" in (*judgement.worse, *judgement.unsettled):
        change = describe_ratio(judgement.ratios["memory"], "larger", "smaller")
        yield f"NEW's M is {change}. That is {_describe_growth(old, new, judgement)}."
    keys = [key for key in judgement.worse if key != "memory"] + [rules.stat]
    if judgement.paired:
        keys += ["p50", "p95"]
    changes = [f"{describe_latency_ratio(judgement.ratios[key])} at {_NAMES[key]}" for key in dict.fromkeys(keys)]
    yield f"NEW is {' and '.join(changes)}, and the limit is {rules.tolerance:g}%."


def _describe_growth(old: Record, new: Record, judgement: Judgement) -> str:
    old_mib = 1024 * (old.summary.peak_memory_gib or 0)
    new_mib = 1024 * (new.summary.peak_memory_gib or 0)
    allowed_mib = (judgement.limits["memory"] - 1) * old_mib
    return f"{number(new_mib - old_mib)} MiB more, where {number(allowed_mib)} MiB are allowed"


def what_would_settle(judgement: Judgement, rules: Rules, launches: int, is_attached: bool) -> str | Message:
    key = judgement.unsettled[0]
    ratio = judgement.ratios[key]
    if key == "memory" and not judgement.paired:
        return "M changes too much from one launch to the next to tell. `vlaprof ab` adds launches until it can."
    if None in ratio.interval and not judgement.paired:
        return message("Measure both with {--requests} {least} or more.", least=LEAST_SCORED_REQUESTS)
    gap = abs(math.log(ratio.value / judgement.limits[key]))
    needed = ratio.launches_to_settle(judgement.limits[key], launches)
    if judgement.paired:
        return _what_would_settle_pairs(judgement, needed)
    if is_attached:
        return message(
            "Measure both with {--launch} COMMAND and {--launches} {count}, which starts each server that many times.",
            count=needed or max(_USUAL_LAUNCHES_ADVISED, 2 * launches),
        )
    if ratio.host_margin < gap and (needed is not None or launches <= 2):
        return message(
            "Measure both with {--launches} {count}, or in turns with `vlaprof ab`.",
            count=needed or _USUAL_LAUNCHES_ADVISED,
        )
    unsteady = "This host changes too much from one moment to the next. `vlaprof ab` measures both in turns."
    if launches >= _USUAL_LAUNCHES_ADVISED:
        return unsteady
    return message(
        "{unsteady} Failing that, use {--launches} {count} or more.", unsteady=unsteady, count=_USUAL_LAUNCHES_ADVISED
    )


def _what_would_settle_pairs(judgement: Judgement, needed: int | None) -> str | Message:
    key = judgement.unsettled[0]
    low, high = judgement.ratios[key].interval
    if low is None:
        return message("One pair gives no interval. Allow more {--launches} or a higher {--max-time}.")
    if high is None:
        return message(
            "L95 needs {least} requests on each side. Allow more {--requests} or a higher {--max-time}.",
            least=math.ceil(LEAST_FOR_UPPER_END),
        )
    if needed:
        return message(
            "More pairs may settle it. Compare them again with {--launches} {count}, and no {--max-time}.",
            count=math.ceil(_MARGIN_OF_ADVICE * needed),
        )
    too_near = "The change is too near the limit for this much noise."
    median_passes = (judgement.ratios["p50"].interval[1] or math.inf) <= judgement.limits["p50"]
    if key != "p95" or not median_passes:
        return too_near
    return message("{too_near} Try {--stat} p50, which decides sooner but can pass a worse tail.", too_near=too_near)


def describe_memory(old: Record, new: Record, judgement: Judgement, rules: Rules, is_comparable: bool) -> Iterator[str]:
    old_gib, new_gib = old.summary.peak_memory_gib, new.summary.peak_memory_gib
    is_judged = "memory" in judgement.ratios
    if (judgement.paired or rules.memory_tolerance) and not is_judged:
        yield "M could not be compared, so the verdict does not cover it."
    if not is_comparable or not old_gib or not new_gib or "memory" in (*judgement.worse, *judgement.unsettled):
        return
    if is_judged and new_gib >= _NOTED_MEMORY_GROWTH * old_gib:
        yield f"NEW's M is {_describe_growth(old, new, judgement)}."
    elif new_gib >= LARGE_MEMORY_CHANGE * old_gib:
        yield f"M grew from {M.text(old_gib)} to {M.text(new_gib)}."
    elif old_gib >= LARGE_MEMORY_CHANGE * new_gib:
        yield f"M shrank from {M.text(old_gib)} to {M.text(new_gib)}."


def describe_differences(old: Record, new: Record, conditions: dict[str, tuple[Any, Any]]) -> str:
    own = _differences_of_the_policies(old, new)
    of_the_measurement = [describe_difference(key, before, after) for key, (before, after) in conditions.items()]
    of_the_measurement += environment_differences(old, new)
    not_seen = what_was_not_seen(old, new)
    if not_seen and not of_the_measurement and not own:
        return f"They were sent the same workload. {not_seen}"
    if not_seen:
        return f"They differ in {', '.join(of_the_measurement + own)}. {not_seen}"
    if of_the_measurement:
        return f"They differ in {', '.join(of_the_measurement + own)}."
    if own:
        return f"They were measured alike, and differ in {', '.join(own)}."
    return "They were measured alike."


def _differences_of_the_policies(old: Record, new: Record) -> list[str]:
    before, after = old.policy.options, new.policy.options
    differences = [
        describe_difference(f"the option {key}", before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    if _hashes(old.weights.files) != _hashes(new.weights.files):
        differences.append("their weights")
    if old.policy.source_files and new.policy.source_files:
        has_other_code = _hashes(old.policy.source_files) != _hashes(new.policy.source_files)
    else:
        has_other_code = old.policy.file_sha256 != new.policy.file_sha256
    if has_other_code:
        differences.append("their code or configs")
    return differences


def _hashes(files: Sequence[WeightFile | SourceFile]) -> set[str | None]:
    return {file.sha256 for file in files}


def notes(old: Record, new: Record, judgement: Judgement) -> Iterator[str]:
    if old.workload.inputs_version != new.workload.inputs_version:
        yield "The two were measured by releases of vlaprof that make different observations from the same protocol."
    if judgement.paired and old.pairing and not old.pairing.together:
        yield "The two did not fit the device together, so whole launches took turns, which cancels less of the noise."
    if "p95" in judgement.worse and _is_slower_outside_the_server(old, new):
        yield "None of the server's own timings accounts for the change in L95, so look to transport and the host."


def _is_slower_outside_the_server(old: Record, new: Record) -> bool:
    has_server_timings = bool(old.samples.stage_ms.keys() & new.samples.stage_ms.keys() & {"model", "server"})
    old_ms, new_ms = old.summary.latency_p95_ms or 0, new.summary.latency_p95_ms or 0
    return has_server_timings and new_ms > 1.05 * old_ms and moved_stage(old, new) is None


def describe_checks(label: str, stored: Record, today: Record) -> Iterator[str]:
    """An older record may have warned of what its evidence does not hold, so its own checks count too."""
    checks = [*stored.checks, *today.checks]
    failed = dict.fromkeys(check.name for check in checks if check.status == "fail")
    warned = dict.fromkeys(check.name for check in checks if check.status == "warn" and check.name not in failed)
    if failed:
        yield f"{label} failed these checks: {', '.join(failed)}."
    if warned:
        yield f"{label} has warnings from these checks: {', '.join(warned)}."
    for path in today.weights.never_opened():
        yield f"{label} never opened its checkpoint {path}, so this says nothing about those weights."
