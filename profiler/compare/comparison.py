"""The verdict on whether NEW is worse than OLD."""

import math
from collections.abc import Iterator, Sequence
from operator import truediv
from statistics import median
from typing import Any, Literal

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.profiler.compare.actions import ActionDifference, action_difference
from vlaprof.profiler.compare.causes import PartChange, StageChange, moved_part, moved_stage
from vlaprof.profiler.compare.comparability import MEMORY_BASIS, describe_difference, read_names, require_alike
from vlaprof.profiler.compare.ratio import LAUNCH_ALLOWANCE, Ratio, paired_ratio, unpaired_ratio
from vlaprof.profiler.record.figures import L95, D, M, W, number, span
from vlaprof.profiler.record.readings import Samples, WeightFile
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Interval, SourceFile
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec import Rules

Verdict = Literal["regression", "no_regression", "cannot_tell"]
EXIT_CODES: dict[Verdict, int] = {"no_regression": 0, "regression": 1, "cannot_tell": 4}
_NAMES = {"p95": "L95", "p50": "the median", "memory": "M"}
_MOST_LAUNCHES_ADVISED = 60
_WIDEST_SHOWN = 25
LARGE_MEMORY_CHANGE = 1.2


class Change(Model):
    old: float | None
    new: float | None
    change: float | None
    missing: str | None = None


class Side(Model):
    id: str
    name: str
    requests: int
    launches: int


class Comparison(Model):
    verdict: Verdict
    explanation: str
    tolerance: float
    stat: Literal["p95", "p50"]
    """The statistic that decides."""
    paired: bool
    """Whether the two took turns, as `ab` has them do. The ratios are then the geometric means of the pairs' own."""
    worse: list[str]
    """What was shown to be worse than its limit: `p95`, `p50`, `memory` or `actions`."""
    latency_p95_ratio: float
    latency_p95_ratio_interval: Interval
    latency_p50_ratio: float
    latency_p50_ratio_interval: Interval
    launch_allowance: float | None
    """Given where a record has a single launch."""
    changes: dict[str, Change]
    stage: StageChange | None
    """The stage that accounts for most of L95's change, if one does."""
    part: PartChange | None
    """Where both have a breakdown: the part that accounts for most of the median's change, if one does."""
    action_difference: ActionDifference | None
    varied: dict[str, tuple[Any, Any]]
    notes: list[str]
    old: Side
    new: Side


def compare(old: Record, new: Record, rules: Rules) -> Comparison:
    varied = read_names(rules.vary, old)
    for label, record in (("OLD", old), ("NEW", new)):
        if reason := record.summary.missing.get("latency_p95_ms"):
            raise InputError(f"{label} ({record.name}) has no L95 to compare. {reason}")
    differences, actions = require_alike(old, new, varied), action_difference(old, new)
    if rules.max_action_error is not None and isinstance(actions, str):
        raise InputError(f"--max-action-error cannot be judged. {actions}")
    same, launches = old.id == new.id, [len(record.samples.launches) for record in (old, new)]
    paired = not same and old.pairing is not None and old.pairing == new.pairing and launches[0] == launches[1]
    found = dict.fromkeys(("p95", "p50"), Ratio(1, (1, 1))) if same else ratios(old.samples, new.samples, paired)
    verdict, worse = judge_ratios(found, rules, paired)
    changes = {key: _change(key, old, new, varied) for key in (L95.key, M.key, W.key, D.key)}
    is_far_off = (
        isinstance(actions, ActionDifference)
        and rules.max_action_error is not None
        and actions.exceeds(rules.max_action_error)
    )
    sentences = [
        *_describe_ratios(found, rules, "regression" if is_far_off else verdict, worse, min(launches), paired),
        *_describe_memory(changes[M.key], worse),
    ]
    if isinstance(actions, ActionDifference) and rules.max_action_error is not None:
        exceeds = actions.exceeds(rules.max_action_error)
        verdict = "regression" if exceeds else "cannot_tell" if exceeds is None and not worse else verdict
        worse += ["actions"] * bool(exceeds)
        sentences.insert(
            0 if exceeds is not False else len(sentences), _describe_actions(actions, rules.max_action_error)
        )
    sentences.append(_describe_differences(old, new, differences))
    return Comparison(
        verdict="cannot_tell" if same else verdict,
        explanation="OLD and NEW are the same record, so this shows nothing about a change."
        if same
        else " ".join(sentences),
        tolerance=rules.tolerance / 100,
        stat=rules.stat,
        paired=paired,
        worse=worse,
        latency_p95_ratio=found["p95"].value,
        latency_p95_ratio_interval=found["p95"].interval,
        latency_p50_ratio=found["p50"].value,
        latency_p50_ratio_interval=found["p50"].interval,
        launch_allowance=LAUNCH_ALLOWANCE if not same and not paired and min(launches) == 1 else None,
        changes=changes,
        stage=moved_stage(old, new),
        part=moved_part(old, new),
        action_difference=None if isinstance(actions, str) else actions,
        varied=differences,
        notes=[*([actions] if isinstance(actions, str) else []), *_notes(old, new, "p95" in worse)],
        old=_side(old),
        new=_side(new),
    )


def ratios(old: Samples, new: Samples, paired: bool) -> dict[str, Ratio]:
    sides = [samples.by_launch(samples.request_ms) for samples in (old, new)]
    if not paired:
        return {f"p{percent}": unpaired_ratio(sides[0], sides[1], percent) for percent in (95, 50)}
    pairs = list(zip(*sides, strict=True))
    found = {
        "p95": paired_ratio([percentile(after, 95) / percentile(before, 95) for before, after in pairs]),
        # Requests for the same observation were neighbours in time, so their own ratio cancels more of the host.
        "p50": paired_ratio([median(map(truediv, after, before)) for before, after in pairs]),
    }
    peaks = [[(each.memory and each.memory.peak_bytes()) or 0 for each in side.launches] for side in (new, old)]
    bases = {each.memory_basis for side in (old, new) for each in side.launches}
    has_memory = min(map(min, peaks)) and len(bases) == 1
    return found | ({"memory": paired_ratio(list(map(truediv, *peaks)))} if has_memory else {})


def judge_ratios(found: dict[str, Ratio], rules: Rules, paired: bool) -> tuple[Verdict, list[str]]:
    """Runs that took turns are sure enough for any of the three figures to show a regression."""
    limit = 1 + rules.tolerance / 100
    worse = [key for key in (found if paired else [rules.stat]) if (found[key].interval[0] or 0) > limit]
    # A figure that looks worse must not slip through because another was settled first.
    open_keys = [rules.stat, *(key for key in found if paired and key != "p95" and found[key].value > limit)]
    is_within = all((found[key].interval[1] or math.inf) <= limit for key in open_keys)
    return "regression" if worse else "no_regression" if is_within else "cannot_tell", worse


def describe_ratio(ratio: Ratio, more: str = "slower", less: str = "faster") -> str:
    """Such as "9% slower (3% to 16%)", or "30 times as fast (22 to 41)"."""
    is_less = ratio.value < 1
    low, high = ratio.interval
    if low and high and high / low > _WIDEST_SHOWN:
        ratio = Ratio(ratio.value, (None, None))
    if max(ratio.value, 1 / ratio.value) >= 2 and more == "slower":
        ends = [end and (1 / end if is_less else end) for end in ratio.interval][:: -1 if is_less else 1]
        factor = number(max(ratio.value, 1 / ratio.value))
        known = span((ends[0], ends[1])) if any(ends) else "too little data for an interval"
        return f"{factor} times as {'fast' if is_less else 'slow'} ({known})"

    def share(value: float, with_word: bool) -> str:
        word = f" {less if value < 1 else more}" * with_word
        return f"{abs(value - 1):.{int(abs(value - 1) < 0.0995)}%}{word}"

    low, high = ratio.interval
    if low is None or high is None:
        return f"{share(ratio.value, True)} (too little data for an interval)"
    spans_one = low < 1 < high
    first, second = (high, low) if is_less and not spans_one else (low, high)
    return f"{share(ratio.value, True)} ({share(first, spans_one)} to {share(second, spans_one)})"


def _describe_ratios(
    found: dict[str, Ratio], rules: Rules, verdict: Verdict, worse: list[str], launches: int, paired: bool
) -> Iterator[str]:
    keys = list(dict.fromkeys([*(key for key in worse if key != "memory"), rules.stat, *(["p50", "p95"] * paired)]))
    latency = " and ".join(f"{describe_ratio(found[key])} at {_NAMES[key]}" for key in keys)
    if "memory" in worse:
        yield f"NEW's M is {describe_ratio(found['memory'], 'larger', 'smaller')}."
    yield f"NEW is {latency}, and the limit is {rules.tolerance:g}%."
    if verdict == "cannot_tell":
        yield _what_would_settle(found[rules.stat], 1 + rules.tolerance / 100, launches, paired, rules.stat)


def _what_would_settle(ratio: Ratio, limit: float, launches: int, paired: bool, stat: str) -> str:
    if None in ratio.interval and not paired:
        return f"Measure both with --requests {LEAST_SCORED_REQUESTS} or more."
    gap = abs(math.log(ratio.value / limit))
    needed = next((n for n in range(max(3, launches + 1), _MOST_LAUNCHES_ADVISED) if ratio.margin_with(n) < gap), None)
    if paired:
        more = (
            f"About {needed - launches} more pairs would settle it: raise --max-time, or --launches if you gave that."
            if needed
            else ""
        )
        by_median = " Try --stat p50, which decides sooner but can pass a worse tail." * (stat == "p95")
        return more or f"The change is too near the limit for this much noise.{by_median}"
    if ratio.host_margin >= gap or (needed is None and launches > 2):
        more = " Failing that, use --launches 5 or more." * (launches < 5)
        return f"This host changes too much from one moment to the next. `vlaprof ab` measures both in turns.{more}"
    return f"Measure both with --launches {needed or 5}, or in turns with `vlaprof ab`."


def _describe_memory(change: Change, worse: Sequence[str]) -> Iterator[str]:
    if change.old and change.new and change.change and "memory" not in worse:
        factor = max(change.new / change.old, change.old / change.new)
        if factor >= LARGE_MEMORY_CHANGE:
            yield f"M {'grew' if change.change > 0 else 'shrank'} from {M.text(change.old)} to {M.text(change.new)}."


def _describe_actions(actions: ActionDifference, limit: float) -> str:
    unsure = " That may be chance, since seeding does not make them repeat." * (actions.exceeds(limit) is None)
    return f"The actions differ by an RMSE of {number(actions.rmse)}, and the limit is {limit:g}.{unsure}"


def _describe_differences(old: Record, new: Record, conditions: dict[str, tuple[Any, Any]]) -> str:
    def hashes(files: Sequence[WeightFile | SourceFile]) -> set[str | None]:
        return {file.sha256 for file in files}

    before, after = old.policy.options, new.policy.options
    own = [
        describe_difference(f"the option {key}", before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    own += ["their weights"] * (hashes(old.weights.files) != hashes(new.weights.files))
    has_code = old.policy.source_files and new.policy.source_files
    code = [hashes(each.policy.source_files) if has_code else each.policy.file_sha256 for each in (old, new)]
    own += ["their code or configs"] * (code[0] != code[1])
    if conditions:
        varied = [describe_difference(key, *pair) for key, pair in conditions.items()]
        return f"They differ in {', '.join([*varied, *own])}."
    return f"They were measured alike{', and differ in ' * bool(own)}{', '.join(own)}."


def _side(record: Record) -> Side:
    samples = record.samples
    return Side(id=record.id, name=record.name, requests=len(samples.request_ms), launches=len(samples.launches))


def _change(key: str, old: Record, new: Record, varied: set[str]) -> Change:
    before, after = getattr(old.summary, key), getattr(new.summary, key)
    bases = (old.summary.memory_basis, new.summary.memory_basis)
    if before is None or after is None:
        label, record = ("OLD", old) if before is None else ("NEW", new)
        missing = f"{label}: {record.summary.missing[key]}"
    elif key in ("peak_memory_gib", "d_score") and bases[0] != bases[1] and MEMORY_BASIS not in varied:
        missing = f"The memory bases differ ({bases[0]} → {bases[1]}). To compare anyway, pass --vary {MEMORY_BASIS}."
    elif key == "d_score" and old.scoring != new.scoring:
        missing = "The records were scored with different anchors."
    else:
        return Change(old=before, new=after, change=after - before)
    return Change(old=before, new=after, change=None, missing=missing)


def _notes(old: Record, new: Record, is_slower: bool) -> Iterator[str]:
    facts = [
        {**record.versions, **record.runtime_settings, "driver": record.device.driver, "host CPU": record.host.cpu}
        for record in (old, new)
    ]
    changed = [
        f"{key} {value} → {facts[1][key]}" for key, value in facts[0].items() if facts[1].get(key, value) != value
    ]
    if changed:
        yield f"Also changed: {', '.join(changed)}."
    if old.schema_version != new.schema_version:
        yield "One record is of format 1, when generated frames did not move and at most 32 of your own were sent."
    if old.pairing and old.pairing == new.pairing and not old.pairing.together:
        yield "The two did not fit the device together, so whole launches took turns, which cancels less of the noise."
    has_stages = old.samples.stage_ms.keys() & new.samples.stage_ms.keys() & {"model", "server"}
    moved_ms = (new.summary.latency_p95_ms or 0) - (old.summary.latency_p95_ms or 0)
    if is_slower and has_stages and moved_ms > 0.05 * (old.summary.latency_p95_ms or 0) and not moved_stage(old, new):
        yield "None of the server's own timings accounts for the change in L95, so look to transport and the host."
    for label, record in (("OLD", old), ("NEW", new)):
        if warnings := [check.name for check in record.checks if check.status in ("warn", "fail")]:
            yield f"{label} has checks that did not pass: {', '.join(warnings)}."
