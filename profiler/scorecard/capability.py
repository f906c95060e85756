"""A unit's capability P: from its counts for RoboTwin's two scenes, or from a file of episodes' results."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel

from vlaprof.common.folders import expand_home
from vlaprof.profiler.scorecard.intervals import Bounds, Term, interval_of_sum
from vlaprof.profiler.scorecard.units import SCENES, Unit
from vlaprof.profiler.success.rates import judge_files
from vlaprof.profiler.success.reading import CALVIN_CHAIN
from vlaprof.profiler.success.summary import Rate, Success, wilson_percent

ROBOTWIN = "RoboTwin"


class Scene(BaseModel):
    success: int
    episodes: int
    pct: float
    wilson95: tuple[float, float]


@dataclass(frozen=True)
class Capability:
    scenes: dict[str, Scene] = field(default_factory=dict)
    percent: float | None = None
    interval: Bounds | None = None
    """At 95% confidence."""
    coverage: float = 0
    """The share of what P needs that is measured."""
    owed: str = ""
    """What must still be measured, if there is no P."""
    note: str | None = None


def capability_of(unit: Unit, folder: Path) -> Capability:
    if not unit.results:
        return _of_two_scenes(_counted_scenes(unit))
    criterion_file = None
    if unit.criterion and unit.criterion.endswith((".yaml", ".yml")):
        criterion_file = folder / unit.criterion
    found = judge_files([folder / expand_home(unit.results)], criterion_file)
    benchmark = (unit.benchmark or "").casefold()

    if found.functional_check:
        return Capability(owed=f"More episodes: the {found.episodes} in its results are a functional check.")
    if found.successes is None:
        return Capability(owed="A `time` for its results, whose repeated episodes disagree.")
    if found.chain and found.chain.at_least_pct and found.chain.at_least_wilson95:
        return _of_chains(found.chain.at_least_pct, found.chain.at_least_wilson95, benchmark)

    rates = found.by.get("scene") or {"all": found}
    scenes = {name.title(): _scene_of(rate) for name, rate in rates.items()}
    if benchmark.startswith(ROBOTWIN.casefold()):
        return replace(_of_two_scenes(scenes), note=_note_on(found))
    return Capability(scenes, percent=found.macro_pct, interval=found.macro_wilson95, coverage=1, note=_note_on(found))


def _counted_scenes(unit: Unit) -> dict[str, Scene]:
    scenes = {}
    for name in SCENES:
        successes, episodes = unit.counts(name)
        if successes is not None and episodes:
            scenes[name.title()] = Scene(
                success=successes,
                episodes=episodes,
                pct=100 * successes / episodes,
                wilson95=wilson_percent(successes, episodes),
            )
    return scenes


def _scene_of(rate: Rate) -> Scene:
    # Where the whole has a rate, no repeats are undecided, and so each scene has one too.
    assert rate.successes is not None and rate.macro_pct is not None and rate.macro_wilson95 is not None
    return Scene(success=rate.successes, episodes=rate.episodes, pct=rate.macro_pct, wilson95=rate.macro_wilson95)


def _of_two_scenes(scenes: dict[str, Scene]) -> Capability:
    names = [name.title() for name in SCENES]
    lacking = [name for name in names if name not in scenes]
    if lacking:
        return Capability(scenes, coverage=1 - len(lacking) / len(names), owed=f"{' and '.join(lacking)} episodes.")
    percent = math.fsum(scenes[name].pct for name in names) / len(names)
    interval = interval_of_sum([Term(1 / len(names), scenes[name].pct, scenes[name].wilson95) for name in names])
    return Capability(scenes, percent=percent, interval=interval, coverage=1)


def _of_chains(at_least_pct: list[float], intervals: list[Bounds], benchmark: str) -> Capability:
    """P is the mean length of the chains, as a percentage of a whole one."""
    if "calvin" in benchmark:
        full_length = max(CALVIN_CHAIN, len(at_least_pct))
    elif at_least_pct[-1] > 0:
        full_length = len(at_least_pct)
    else:
        return Capability(owed="A chain that got to its end, to show how many tasks one has.")
    # The shares come from the same chains and move together, so their errors add up in full.
    low, high = (math.fsum(ends) / full_length for ends in zip(*intervals, strict=True))
    return Capability(percent=math.fsum(at_least_pct) / full_length, interval=(low, high), coverage=1)


def _note_on(found: Success) -> str | None:
    notes = []
    if found.disagreeing:
        notes.append(f"{found.disagreeing:,} repeated episodes disagree, and the newest counts.")
    notes += found.notes
    return " ".join(notes) or None
