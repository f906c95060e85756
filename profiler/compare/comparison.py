"""Holds NEW's record against OLD's, both under today's rules."""

from dataclasses import replace
from typing import Any, Literal

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, Spelling, as_flag, joined, message
from vlaprof.common.model import Model
from vlaprof.profiler.compare import explanation
from vlaprof.profiler.compare.action_words import describe_against_limit
from vlaprof.profiler.compare.actions import ActionDifference, action_difference
from vlaprof.profiler.compare.causes import PartChange, StageChange, moved_part, moved_stage
from vlaprof.profiler.compare.comparability import MEMORY_BASIS, accepted_differences, require_alike
from vlaprof.profiler.compare.labels import labels
from vlaprof.profiler.compare.ratio import LAUNCH_ALLOWANCE
from vlaprof.profiler.compare.verdict import Judgement, Verdict, judge_figures
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.figures import L95, D, Headline, M, W
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Interval, KeepsUp
from vlaprof.profiler.spec.rules import Rules

EXIT_CODES: dict[Verdict, int] = {"no_regression": 0, "regression": 1, "cannot_tell": 4}
LOAD_PEAK = replace(M, key="load_peak_gib", symbol="Load peak")
COMPARED_FIGURES = {figure.key: figure for figure in (L95, M, LOAD_PEAK, W, D)}


class Change(Model):
    old: float | None
    new: float | None
    change: float | None
    missing: str | None = None


class Side(Model):
    id: str
    name: str
    label: str
    """The name, with what tells it from the other side if that has the same one."""
    requests: int
    launches: int
    keeps_up: KeepsUp | None = None


class Comparison(Model):
    verdict: Verdict
    explanation: str
    tolerance: float
    memory_tolerance_gib: float | None
    """How much M may grow. Null where the verdict does not cover M."""
    stat: Literal["p95", "p50"]
    """The statistic that decides."""
    paired: bool
    """Whether the two took turns, as `ab` has them do. The intervals then come from the pairs' own ratios."""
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


def compare(stored_old: Record, stored_new: Record, rules: Rules, spelling: Spelling = as_flag) -> Comparison:
    """`spelling` is how the reader of its sentences knows the settings."""
    old, new = stored_old.under_todays_rules(), stored_new.under_todays_rules()
    varied = accepted_differences(rules.vary, old, new)
    _require_a_latency("OLD", old)
    _require_a_latency("NEW", new)
    differences = require_alike(old, new, varied)

    notes = []
    actions = action_difference(old, new)
    if isinstance(actions, str):
        if rules.max_action_error is not None:
            raise InputError(message("{--max-action-error} cannot be judged. {reason}", reason=actions))
        notes.append(actions)
    known_actions = None if isinstance(actions, str) else actions

    judgement = judge_figures(old, new, rules)
    verdict, worse = _with_the_actions(judgement, known_actions, rules)
    changes = {key: _change(figure, old, new, varied, spelling) for key, figure in COMPARED_FIGURES.items()}
    launches = min(len(old.samples.launches), len(new.samples.launches))
    is_the_same_record = old.id == new.id

    sentences: list[str | Message] = [*explanation.describe_figures(old, new, judgement, rules)]
    if judgement.verdict == "cannot_tell" and "actions" not in worse:
        is_attached = "server" in (old.policy.kind, new.policy.kind)
        sentences.append(explanation.what_would_settle(judgement, rules, launches, is_attached))
    sentences += explanation.describe_memory(old, new, judgement, rules, changes[M.key].missing is None)
    if load_peak_grew(changes):
        load = changes[LOAD_PEAK.key]
        sentences.append(f"The load peak grew from {M.text(load.old)} to {M.text(load.new)}, and is not judged.")
    sentences = _with_a_sentence_on_the_actions(sentences, known_actions, rules)
    sentences.append(explanation.describe_differences(old, new, differences))
    if is_the_same_record:
        sentences = ["OLD and NEW are the same record, so this shows nothing about a change."]
    notes += explanation.notes(old, new, judgement)
    notes += explanation.describe_checks("OLD", stored_old, old)
    notes += explanation.describe_checks("NEW", stored_new, new)

    needs_the_allowance = launches == 1 and not judgement.paired and not is_the_same_record
    old_label, new_label = labels([old, new])
    return Comparison(
        verdict=verdict,
        explanation=joined(sentences).spelled(spelling),
        tolerance=rules.tolerance / 100,
        memory_tolerance_gib=_memory_tolerance_gib(old, judgement),
        stat=rules.stat,
        paired=judgement.paired,
        worse=worse,
        latency_p95_ratio=judgement.ratios["p95"].value,
        latency_p95_ratio_interval=judgement.ratios["p95"].interval,
        latency_p50_ratio=judgement.ratios["p50"].value,
        latency_p50_ratio_interval=judgement.ratios["p50"].interval,
        launch_allowance=LAUNCH_ALLOWANCE if needs_the_allowance else None,
        changes=changes,
        stage=moved_stage(old, new),
        part=moved_part(old, new),
        action_difference=known_actions,
        varied=differences,
        notes=notes,
        old=_side(old, old_label),
        new=_side(new, new_label),
    )


def load_peak_grew(changes: dict[str, Change]) -> bool:
    """So far that NEW may not load where OLD ran, and by more than the growth of M shows."""
    load, memory = changes[LOAD_PEAK.key], changes[M.key]
    if load.change is None or load.old is None or load.new is None:
        return False
    return load.new > explanation.LARGE_MEMORY_CHANGE * max(load.old, memory.old or 0, memory.new or 0)


def _require_a_latency(label: str, record: Record) -> None:
    if record.summary.latency_p95_ms is None:
        reason = record.summary.why_missing(L95.key)
        raise InputError(
            message("{label} ({name}) has no L95 to compare. {reason}", label=label, name=record.name, reason=reason)
        )


def _with_the_actions(
    judgement: Judgement, actions: ActionDifference | None, rules: Rules
) -> tuple[Verdict, list[str]]:
    """The verdict, and all that is worse."""
    if actions is None or rules.max_action_error is None:
        return judgement.verdict, judgement.worse
    exceeds = actions.exceeds(rules.max_action_error)
    if exceeds:
        return "regression", [*judgement.worse, "actions"]
    if exceeds is None and not judgement.worse:
        return "cannot_tell", []
    return judgement.verdict, judgement.worse


def _with_a_sentence_on_the_actions(
    sentences: list[str | Message], actions: ActionDifference | None, rules: Rules
) -> list[str | Message]:
    """It comes first unless the actions are within their limit."""
    if actions is None or rules.max_action_error is None:
        return sentences
    sentence = describe_against_limit(actions, rules.max_action_error)
    if actions.exceeds(rules.max_action_error) is False:
        return [*sentences, sentence]
    return [sentence, *sentences]


def _memory_tolerance_gib(old: Record, judgement: Judgement) -> float | None:
    if "memory" not in judgement.limits or old.summary.peak_memory_gib is None:
        return None
    return (judgement.limits["memory"] - 1) * old.summary.peak_memory_gib


def _side(record: Record, label: str) -> Side:
    samples = record.samples
    return Side(
        id=record.id,
        name=record.name,
        label=label,
        requests=len(samples.request_ms),
        launches=len(samples.launches),
        keeps_up=keeps_up(record, record.summary),
    )


def _change(figure: Headline, old: Record, new: Record, varied: set[str], spelling: Spelling) -> Change:
    before, after = figure.value(old.summary), figure.value(new.summary)
    old_basis, new_basis = old.summary.memory_basis, new.summary.memory_basis
    if before is None:
        missing = message("OLD: {reason}", reason=old.summary.why_missing(figure.key))
    elif after is None:
        missing = message("NEW: {reason}", reason=new.summary.why_missing(figure.key))
    elif figure in (M, LOAD_PEAK, D) and old_basis != new_basis and MEMORY_BASIS not in varied:
        missing = message(
            "The memory bases differ ({old} → {new}). To compare anyway, pass {--vary} {key}.",
            old=old_basis,
            new=new_basis,
            key=MEMORY_BASIS,
        )
    elif figure is D and old.scoring != new.scoring:
        missing = message("The records were scored with different anchors.")
    else:
        return Change(old=before, new=after, change=after - before)
    return Change(old=before, new=after, change=None, missing=missing.spelled(spelling))
