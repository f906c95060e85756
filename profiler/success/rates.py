"""Success rates, as pure functions of the episodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from vlaprof.common.errors import InputError
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.success.criterion import load_criterion
from vlaprof.profiler.success.episodes import GROUPS, Episodes, Key, count_once
from vlaprof.profiler.success.reading import read_results

_Z = 1.959963984540054
_LEAST_EPISODES, _LEAST_SINGLE_EPISODES = 30, 100
_Counts = Mapping[tuple[str, ...], Counter[bool | None]]
"""The outcomes for each suite, scene, category and task."""


class Rate(BaseModel):
    """The nulls are for repeats that disagree, with no time to decide between them."""

    successes: int | None
    episodes: int
    micro_pct: float | None = None
    """Over all the episodes."""
    wilson95: tuple[float, float] | None = None
    macro_pct: float | None = None
    """The mean over the tasks in each scene, and then over the scenes."""
    macro_wilson95: tuple[float, float] | None = None
    """For the number of episodes that so unequal a weighting is worth."""


class Chain(BaseModel):
    sequences: int
    at_least_pct: list[float] | None
    at_least_wilson95: list[tuple[float, float]] | None
    mean_length: float | None
    mean_length_bounds: tuple[float, float] | None


class LostEpisode(BaseModel):
    episode: str
    missed: list[str]


class Success(Rate):
    bounds_pct: tuple[float, float] | None = None
    """With every repeat that disagrees counted as a failure, and as a success."""
    repeated: int = 0
    disagreeing: int = 0
    functional_check: bool = False
    """Too few episodes for the figures to be called a rate."""
    by: dict[str, dict[str, Rate]] = {}
    chain: Chain | None = None
    momentary: Rate | None = None
    """Under a criterion: by its first requirement alone, at any step."""
    lost: list[LostEpisode] = []
    """The momentary successes that are no strict ones."""
    notes: list[str] = []


def wilson_percent(successes: float, episodes: float) -> tuple[float, float]:
    share, prior = successes / episodes, _Z**2 / episodes
    centre, reach = share + prior / 2, _Z * math.sqrt(max(0, share * (1 - share)) / episodes + prior / episodes / 4)
    return max(0.0, 100 * (centre - reach) / (1 + prior)), min(100.0, 100 * (centre + reach) / (1 + prior))


def judge_files(paths: Sequence[Path], criterion_file: Path | None = None) -> Success:
    criterion = load_criterion(criterion_file) if criterion_file else None
    tables = [read_results(path) for path in paths]
    if len(kinds := {"sequence" in table.columns for table in tables}) > 1:
        raise InputError("Some of the files hold chains and others single episodes. Give them separately.")
    episodes = count_once(tables, criterion)
    found = _of_chains(episodes) if kinds.pop() else _of_episodes(episodes)
    found.repeated, found.disagreeing = episodes.repeated, len(episodes.disputed)
    found.notes += [note for table in tables for note in table.notes]
    if criterion:
        goal = next(iter(criterion.require))
        reached = {key: goal not in episodes.missed.get(key, ()) for key in episodes.outcomes}
        found.momentary = _rate(_counted(reached))
        lost = (key for key, outcome in episodes.outcomes.items() if reached[key] and outcome is False)
        found.lost = [LostEpisode(episode=_name(key), missed=list(episodes.missed[key])) for key in lost]
    return found


def _name(parts: Sequence[str]) -> str:
    return " / ".join(filter(None, parts))


def _counted(outcomes: Mapping[Key, bool | None]) -> _Counts:
    counts: dict[tuple[str, ...], Counter[bool | None]] = defaultdict(Counter)
    for (task, outcome), count in Counter((key[:4], outcome) for key, outcome in outcomes.items()).items():
        counts[task][outcome] = count
    return counts


def _rate(counts: _Counts) -> Rate:
    scenes: dict[str, dict[tuple[str, str], list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for (suite, scene, _, task), each in counts.items():
        tally = scenes[scene][suite, task]
        tally[0], tally[1] = tally[0] + each[True], tally[1] + each.total()
    tasks = [(1 / len(scenes) / len(scene), *tally) for scene in scenes.values() for tally in scene.values()]
    successes, episodes = (int(sum(task[place] for task in tasks)) for place in (1, 2))
    if any(each[None] for each in counts.values()):
        return Rate(successes=None, episodes=episodes)
    macro = math.fsum(weight * won / count for weight, won, count in tasks)
    worth = 1 / math.fsum(weight**2 / count for weight, _, count in tasks)
    return Rate(
        successes=successes,
        episodes=episodes,
        micro_pct=100 * successes / episodes,
        wilson95=wilson_percent(successes, episodes),
        macro_pct=100 * macro,
        macro_wilson95=wilson_percent(macro * worth, worth),
    )


def _of_episodes(episodes: Episodes) -> Success:
    counts, total = _counted(episodes.outcomes), len(episodes.outcomes)
    found = Success(**dict(_rate(counts)), by=dict(_by_group(counts)))
    found.functional_check = total < (_LEAST_SINGLE_EPISODES if total == len(counts) else _LEAST_EPISODES)
    if disputed := episodes.disputed:
        sure = sum(each[True] for each in counts.values()) - sum(bool(episodes.outcomes[key]) for key in disputed)
        found.bounds_pct = 100 * sure / total, 100 * (sure + len(disputed)) / total
    return found


def _by_group(counts: _Counts) -> Iterator[tuple[str, dict[str, Rate]]]:
    has_suites = len({key[0] for key in counts}) > 1
    for place, group in enumerate(GROUPS):
        members: dict[str, dict[tuple[str, ...], Counter[bool | None]]] = defaultdict(dict)
        for key, each in counts.items():
            # Suites number their tasks alike.
            members[_name((key[0], key[3])) if group == "task" and has_suites else key[place]][key] = each
        if any(members):
            yield group, {name or "unstated": _rate(members[name]) for name in sorted(members, key=natural_order)}


def _of_chains(episodes: Episodes) -> Success:
    chains: dict[tuple[str, ...], dict[int, Key]] = defaultdict(dict)
    for key in episodes.outcomes:
        chains[key[:4]][int(key[4])] = key
    first, last = (end(position for chain in chains.values() for position in chain) for end in (min, max))
    if first not in (0, 1) or last > 1000:
        raise InputError(f"The positions run from {first} to {last}, and must count the tasks of a chain from 0 or 1.")

    def lengths(outcomes: Mapping[Key, bool | None]) -> list[int]:
        positions = range(first, last + 2)
        return [
            next(at - first for at in positions if at not in chain or not outcomes[chain[at]])
            for chain in chains.values()
        ]

    done, longest = lengths(episodes.outcomes), last - first + 1
    unfinished = [
        name
        for (name, chain), count in zip(chains.items(), done, strict=True)
        if count < longest and first + count not in chain
    ]
    if gap := next((name for name in unfinished if len(chains[name]) <= max(chains[name]) - first), None):
        raise InputError(f"The sequence {_name(gap)} skips a position.")
    is_decided = None not in episodes.outcomes.values()
    reached = [sum(count >= least for count in done) for least in range(1, longest + 1)]
    low, high = (fmean(lengths(episodes.outcomes | dict.fromkeys(episodes.disputed, value))) for value in (False, True))
    return Success(
        successes=sum(done) if is_decided else None,
        episodes=sum(min(count + 1, longest) for count in done) - len(unfinished),
        functional_check=len(chains) < _LEAST_EPISODES,
        chain=Chain(
            sequences=len(chains),
            at_least_pct=[100 * count / len(chains) for count in reached] if is_decided else None,
            at_least_wilson95=[wilson_percent(count, len(chains)) for count in reached] if is_decided else None,
            mean_length=fmean(done) if is_decided else None,
            mean_length_bounds=(low, high) if episodes.disputed else None,
        ),
        notes=[f"{len(unfinished)} chains stop before a failure or the end, and count as far as they got."]
        * bool(unfinished),
    )
