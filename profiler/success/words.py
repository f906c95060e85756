"""Success rates as sentences and tables."""

from collections import Counter
from collections.abc import Iterator

from vlaprof.profiler.success.summary import Chain, LostEpisode, Rate, Success

Rows = list[list[str]]
_MOST_ROWS = 60
_MOST_LOST = 10


def _percent(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None or interval is None:
        return "–"
    low, high = interval
    return f"{value:.2f}% ({low:.1f} to {high:.1f})"


def sentences(found: Success) -> Iterator[str]:
    if found.successes is not None:
        if found.chain:
            yield from _on_chains(found, found.chain)
        else:
            yield from _on_episodes(found)
    if found.functional_check:
        yield "So few episodes are a functional check, not a success rate."
    if found.repeated:
        yield _on_repeats(found)
    if found.momentary and found.momentary.successes is not None:
        yield f"By the first requirement alone, at any step, {found.momentary.successes:,} succeeded."
    if found.lost:
        yield _on_lost_episodes(found.lost)
    yield from found.notes


def _on_chains(found: Success, chain: Chain) -> list[str]:
    return [
        f"The {chain.sequences:,} chains have a mean length of {chain.mean_length:.3f}.",
        f"{found.successes:,} of the {found.episodes:,} attempts succeeded, which is not the chain's rate.",
    ]


def _on_episodes(found: Success) -> list[str]:
    counted = f"{found.successes:,} of {found.episodes:,} episodes succeeded"
    if found.momentary:
        counted += " strictly"
    if found.functional_check:
        return [f"{counted}."]
    macro = _percent(found.macro_pct, found.macro_wilson95)
    return [
        f"{counted}: {_percent(found.micro_pct, found.wilson95)} at 95% confidence.",
        f"The macro average, in which every task counts alike, is {macro}.",
    ]


def _on_repeats(found: Success) -> str:
    text = f"{found.repeated:,} episodes are there more than once, and count once."
    if not found.disagreeing:
        return text
    text += f" {found.disagreeing:,} of them disagree."
    if found.successes is None:
        text += " No `time` says which is the newest."
    else:
        text += " The newest counts."
    if found.chain and found.chain.mean_length_bounds:
        low, high = found.chain.mean_length_bounds
        text += f" Whichever is right, the mean length is from {low:.3f} to {high:.3f}."
    elif found.bounds_pct:
        low, high = found.bounds_pct
        text += f" Whichever is right, the rate is from {low:.2f}% to {high:.2f}%."
    return text


def _on_lost_episodes(lost: list[LostEpisode]) -> str:
    counts = Counter[str]()
    for episode in lost:
        counts.update(episode.missed)
    listed = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())
    return f"The {len(lost):,} that were lost missed: {listed}."


def tables(found: Success) -> Iterator[Rows]:
    chain = found.chain
    if chain and chain.at_least_pct and chain.at_least_wilson95 and not found.functional_check:
        yield _chain_table(chain.at_least_pct, chain.at_least_wilson95)
    for group, rates in found.by.items():
        if len(rates) > _MOST_ROWS:
            yield [[f"--json has each of the {len(rates):,} values of `{group}`."]]
        elif len(rates) > 1:
            yield _group_table(group, rates, shows_percents=not found.functional_check)
    if found.lost:
        yield _lost_table(found.lost)


def _chain_table(percents: list[float], intervals: list[tuple[float, float]]) -> Rows:
    rows = [["Tasks in a row", "chains"]]
    for length, (percent, interval) in enumerate(zip(percents, intervals, strict=True), start=1):
        rows.append([f"at least {length}", _percent(percent, interval)])
    return rows


def _group_table(group: str, rates: dict[str, Rate], *, shows_percents: bool) -> Rows:
    shows_macro = shows_percents and group != "task"
    headings = [group, "successes"]
    if shows_percents:
        headings.append("micro")
    if shows_macro:
        headings.append("macro")
    rows = [headings]
    for name, rate in rates.items():
        successes = "–" if rate.successes is None else rate.successes
        row = [name, f"{successes} of {rate.episodes}"]
        if shows_percents:
            row.append(_percent(rate.micro_pct, rate.wilson95))
        if shows_macro:
            row.append(_percent(rate.macro_pct, rate.macro_wilson95))
        rows.append(row)
    return rows


def _lost_table(lost: list[LostEpisode]) -> Rows:
    rows = [["Lost episode", "missed"]]
    rows += [[each.episode, ", ".join(each.missed)] for each in lost[:_MOST_LOST]]
    if len(lost) > _MOST_LOST:
        rows.append([f"and {len(lost) - _MOST_LOST:,} more in --json", ""])
    return rows
