"""Success rates, as pure functions of the episodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vlaprof.common.errors import InputError
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.success.chains import judge_chains
from vlaprof.profiler.success.criterion import load_criterion
from vlaprof.profiler.success.episodes import Episodes, Key, count_once, join_name
from vlaprof.profiler.success.reading import read_results
from vlaprof.profiler.success.summary import LEAST_EPISODES, LostEpisode, Rate, Success, wilson_percent

_LEAST_EPISODES_AT_ONE_A_TASK = 100


class _Task(NamedTuple):
    suite: str
    scene: str
    category: str
    task: str


_Outcomes = Counter[bool | None]


def judge_files(paths: Sequence[Path], criterion_file: Path | None = None) -> Success:
    criterion = load_criterion(criterion_file) if criterion_file else None
    tables = [read_results(path) for path in paths]
    holds_chains = tables[0].holds_chains
    if any(table.holds_chains != holds_chains for table in tables):
        raise InputError("Some of the files hold chains and others single episodes. Give them separately.")
    episodes = count_once(tables, criterion)

    found = judge_chains(episodes) if holds_chains else _judge_episodes(episodes)
    found.repeated = episodes.repeated
    found.disagreeing = len(episodes.disputed)
    found.notes += episodes.notes
    if criterion:
        reached_goal = {key: criterion.goal not in episodes.missed.get(key, ()) for key in episodes.outcomes}
        found.momentary = _rate(_count_by_task(reached_goal))
        found.lost = [
            LostEpisode(episode=join_name(key), missed=list(episodes.missed[key]))
            for key, outcome in episodes.outcomes.items()
            if reached_goal[key] and outcome is False
        ]
    return found


def _judge_episodes(episodes: Episodes) -> Success:
    counts = _count_by_task(episodes.outcomes)
    total = len(episodes.outcomes)
    least = _LEAST_EPISODES_AT_ONE_A_TASK if total == len(counts) else LEAST_EPISODES
    return Success(
        **dict(_rate(counts)),
        bounds_pct=_bounds_percent(episodes),
        functional_check=total < least,
        by=_rates_by_group(counts),
    )


def _bounds_percent(episodes: Episodes) -> tuple[float, float] | None:
    if not episodes.disputed:
        return None
    total = len(episodes.outcomes)
    undisputed_successes = sum(
        1 for key, success in episodes.outcomes.items() if success and key not in episodes.disputed
    )
    return 100 * undisputed_successes / total, 100 * (undisputed_successes + len(episodes.disputed)) / total


def _count_by_task(outcomes: Mapping[Key, bool | None]) -> dict[_Task, _Outcomes]:
    tally = Counter((key[:-1], outcome) for key, outcome in outcomes.items())
    counts: dict[_Task, _Outcomes] = defaultdict(Counter)
    for (task, outcome), count in tally.items():
        counts[_Task(*task)][outcome] = count
    return counts


def _rate(counts: Mapping[_Task, _Outcomes]) -> Rate:
    episodes = sum(outcomes.total() for outcomes in counts.values())
    if any(outcomes[None] for outcomes in counts.values()):
        return Rate(successes=None, episodes=episodes)
    successes = sum(outcomes[True] for outcomes in counts.values())
    weighted = _weigh_tasks(counts)
    macro_share = math.fsum(weight * outcomes[True] / outcomes.total() for weight, outcomes in weighted)
    effective_episodes = 1 / math.fsum(weight**2 / outcomes.total() for weight, outcomes in weighted)
    return Rate(
        successes=successes,
        episodes=episodes,
        micro_pct=100 * successes / episodes,
        wilson95=wilson_percent(successes, episodes),
        macro_pct=100 * macro_share,
        macro_wilson95=wilson_percent(macro_share * effective_episodes, effective_episodes),
    )


def _weigh_tasks(counts: Mapping[_Task, _Outcomes]) -> list[tuple[float, _Outcomes]]:
    """Scenes weigh the same, and so do the tasks of one scene. A task's categories are pooled."""
    scenes: dict[str, dict[tuple[str, str], _Outcomes]] = defaultdict(lambda: defaultdict(Counter))
    for task, outcomes in counts.items():
        scenes[task.scene][task.suite, task.task].update(outcomes)
    weighted = []
    for tasks in scenes.values():
        weight = 1 / len(scenes) / len(tasks)
        weighted += [(weight, outcomes) for outcomes in tasks.values()]
    return weighted


def _rates_by_group(counts: Mapping[_Task, _Outcomes]) -> dict[str, dict[str, Rate]]:
    has_several_suites = len({task.suite for task in counts}) > 1
    rates = {}
    for group in _Task._fields:
        members: dict[str, dict[_Task, _Outcomes]] = defaultdict(dict)
        for task, outcomes in counts.items():
            name = getattr(task, group)
            # Different suites may give their tasks the same numbers.
            if group == "task" and has_several_suites:
                name = join_name([task.suite, task.task])
            members[name][task] = outcomes
        if any(members.keys()):
            rates[group] = {name or "unstated": _rate(members[name]) for name in sorted(members, key=natural_order)}
    return rates
