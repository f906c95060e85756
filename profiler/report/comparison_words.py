"""A comparison in words, for the terminal, Markdown and HTML alike."""

from collections.abc import Iterator

from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.compare.comparison import Comparison, Side
from vlaprof.profiler.compare.explanation import LARGE_MEMORY_CHANGE, describe_latency_ratio
from vlaprof.profiler.compare.ratio import Ratio
from vlaprof.profiler.compare.verdict import Verdict
from vlaprof.profiler.record.figures import HEADLINES, L95, M, number

TITLES = {"regression": "Regression", "no_regression": "No regression", "cannot_tell": "Cannot tell"}
_MOST_DIMENSIONS_SHOWN = 16


def memory_grew(comparison: Comparison) -> bool:
    memory = comparison.changes[M.key]
    is_large = bool(memory.change and memory.old and memory.new and memory.new >= LARGE_MEMORY_CHANGE * memory.old)
    return is_large or "memory" in comparison.worse


def tone(comparison: Comparison) -> Verdict:
    """Only latency decides between runs made at different times, but a much larger M must not look green."""
    return "cannot_tell" if comparison.verdict == "no_regression" and memory_grew(comparison) else comparison.verdict


def title(comparison: Comparison) -> str:
    return TITLES[comparison.verdict] + " in latency, but M grew" * (tone(comparison) != comparison.verdict)


def rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    for key, figure in comparison.changes.items():
        headline = HEADLINES[key]
        if headline is L95:
            change = describe_latency_ratio(Ratio(comparison.latency_p95_ratio, comparison.latency_p95_ratio_interval))
            change = f"pair by pair, {change}" if comparison.paired else change
        elif figure.change is None:
            change = str(figure.missing)
        else:
            change = f"{'+' * (figure.change > 0)}{headline.text(figure.change)}" if figure.change else "none"
            change = "under 0.1%" if 0 < abs(figure.change) < 1e-3 * (figure.old or 0) else change
        yield headline.symbol, headline.text(figure.old), headline.text(figure.new), change


def remarks(comparison: Comparison) -> Iterator[str]:
    turns = (
        " They took turns. The change is the mean over the pairs, and each L95 is of all its requests."
        * comparison.paired
    )
    yield f"OLD is {_describe(comparison.old)}. NEW is {_describe(comparison.new)}.{turns}"
    low, high = comparison.latency_p95_ratio_interval
    if (stage := comparison.stage) and not (low or 0) <= 1 <= (high or 1):
        before, after = number(stage.old_p95_ms), number(stage.new_p95_ms)
        yield f"The stage that moved most is {stage.name}, from {before} to {after} ms at p95."
    if part := comparison.part:
        yield f"The part that moved most is {part.path}, from {number(part.old_ms)} to {number(part.new_ms)} ms."
    if comparison.action_difference:
        yield describe_actions(comparison.action_difference)
    if allowance := comparison.launch_allowance:
        both = comparison.old.launches == comparison.new.launches
        share = allowance if both else allowance / 2**0.5
        yield f"The interval allows {share:.0%} for the difference between launches, which a single one cannot show."
    yield from comparison.notes


def describe_actions(actions: ActionDifference) -> str:
    if not actions.max:
        return "The two gave the same actions for the same observations."
    by_dimension = ", ".join(map(number, actions.rmse_by_dimension[:_MOST_DIMENSIONS_SHOWN]))
    more = ", ..." * (len(actions.rmse_by_dimension) > _MOST_DIMENSIONS_SHOWN)
    chance = " Seeding does not make them repeat, so some of the difference is chance." * (not actions.repeatable)
    return (
        f"On the same observations the actions differ by an RMSE of {number(actions.rmse)}, and by "
        f"{number(actions.max)} at most; another seed alone moves OLD's by {number(actions.resampling_rmse)}.{chance} "
        f"By dimension: {by_dimension}{more}. This is not task success."
    )


def _describe(side: Side) -> str:
    return f"{side.name} ({side.requests} requests, {side.launches} launch{'es' * (side.launches > 1)})"
