"""A comparison in words, for the terminal, Markdown and HTML alike."""

import math
from collections.abc import Iterator

from vlaprof.profiler.compare.action_words import describe_noise, describe_observations, describe_the_worst
from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.compare.comparison import COMPARED_FIGURES, Change, Comparison, Side, load_peak_grew
from vlaprof.profiler.compare.explanation import LARGE_MEMORY_CHANGE, describe_latency_ratio
from vlaprof.profiler.compare.ratio import Ratio
from vlaprof.profiler.compare.verdict import Verdict
from vlaprof.profiler.record.figures import L95, Headline, M, number
from vlaprof.profiler.report.cadence_words import describe_keeping_up
from vlaprof.profiler.report.phrases import count_of

TITLES = {"regression": "Regression", "no_regression": "No regression", "cannot_tell": "Cannot tell"}
_MOST_DIMENSIONS_SHOWN = 16
_LEAST_SHARE_SHOWN = 1e-3


def memory_grew(comparison: Comparison) -> bool:
    if comparison.memory_tolerance_gib is not None:
        return "memory" in comparison.worse
    memory = comparison.changes[M.key]
    if not memory.change or not memory.old or not memory.new:
        return False
    return memory.new >= LARGE_MEMORY_CHANGE * memory.old


def _what_grew_unjudged(comparison: Comparison) -> str | None:
    if comparison.verdict != "no_regression":
        return None
    if memory_grew(comparison):
        return "M"
    return "the load peak" if load_peak_grew(comparison.changes) else None


def tone(comparison: Comparison) -> Verdict:
    """Only latency decides between runs made at different times, but much more memory must not look green."""
    return "cannot_tell" if _what_grew_unjudged(comparison) else comparison.verdict


def title(comparison: Comparison) -> str:
    grown = _what_grew_unjudged(comparison)
    if grown:
        return f"No regression in latency, but {grown} grew"
    return TITLES[comparison.verdict]


def rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    """For each figure: its symbol, OLD's value, NEW's value and the change."""
    for key, figure in comparison.changes.items():
        headline = COMPARED_FIGURES[key]
        change = _describe_latency_change(comparison) if headline is L95 else _describe_change(headline, figure)
        yield headline.symbol, headline.text(figure.old), headline.text(figure.new), change


def _describe_latency_change(comparison: Comparison) -> str:
    return describe_latency_ratio(Ratio(comparison.latency_p95_ratio, comparison.latency_p95_ratio_interval))


def _describe_change(headline: Headline, figure: Change) -> str:
    if figure.change is None:
        return str(figure.missing)
    if figure.change == 0:
        return "none"
    if abs(figure.change) < _LEAST_SHARE_SHOWN * (figure.old or 0):
        return "under 0.1%"
    # A tiny figure is otherwise written in full, and a difference has no such precision.
    change = figure.change if abs(figure.change) >= 1 else float(f"{figure.change:.3g}")
    sign = "+" if change > 0 else ""
    return f"{sign}{headline.text(change)}"


def remarks(comparison: Comparison) -> Iterator[str]:
    yield _describe_sides(comparison)
    stage = comparison.stage
    if stage and _latency_surely_changed(comparison):
        before, after = number(stage.old_p95_ms), number(stage.new_p95_ms)
        yield f"The stage that moved most is {stage.name}, from {before} to {after} ms at p95."
    part = comparison.part
    if part:
        yield f"The part that moved most is {part.path}, from {number(part.old_ms)} to {number(part.new_ms)} ms."
    if comparison.action_difference:
        yield describe_actions(comparison.action_difference)
    if comparison.launch_allowance:
        share = comparison.launch_allowance
        if comparison.old.launches != comparison.new.launches:
            # The allowance is for two single launches, and here only one side has a single launch.
            share /= math.sqrt(2)
        yield f"The interval allows {share:.0%} for the difference between launches, which a single one cannot show."
    for label, side in (("OLD", comparison.old), ("NEW", comparison.new)):
        if side.keeps_up:
            yield f"Whether {label} keeps up {describe_keeping_up(side.keeps_up)}."
    yield from comparison.notes


def _latency_surely_changed(comparison: Comparison) -> bool:
    low, high = comparison.latency_p95_ratio_interval
    is_slower = low is not None and low > 1
    is_faster = high is not None and high < 1
    return is_slower or is_faster


def _describe_sides(comparison: Comparison) -> str:
    text = f"OLD is {_describe_side(comparison.old)}. NEW is {_describe_side(comparison.new)}."
    if comparison.paired:
        text += " They took turns. Each L95 is of all its requests, and the intervals come from the pairs of launches."
    return text


def _describe_side(side: Side) -> str:
    launches = count_of(side.launches, "launch", "launches")
    return f"{side.label}, with {count_of(side.requests, 'request')} in {launches}"


def describe_actions(actions: ActionDifference) -> str:
    observations = describe_observations(actions)
    if not actions.max:
        return f"The two gave the same actions for {observations}."
    sentences = [
        f"On {observations} the actions differ by an RMSE of {number(actions.rmse)}, and by {number(actions.max)} "
        f"at most, while OLD's have a standard deviation of {number(actions.spread)}.",
        describe_the_worst(actions),
    ]
    if actions.noise_differs:
        sentences.append(describe_noise(actions))
    elif actions.resampling_rmse:
        sentences.append(f"Another seed alone moves OLD's by {number(actions.resampling_rmse)}.")
    by_dimension = [number(rmse) for rmse in actions.rmse_by_dimension[:_MOST_DIMENSIONS_SHOWN]]
    if len(actions.rmse_by_dimension) > _MOST_DIMENSIONS_SHOWN:
        by_dimension.append("...")
    sentences.append(f"By dimension: {', '.join(by_dimension)}. This is not task success.")
    return " ".join(sentences)
