"""A unit's capability P: from its counts for RoboTwin's two scenes, or from a file of episodes' results."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from vlaprof.common.folders import expand_home
from vlaprof.profiler.scorecard.units import SCENES, Unit
from vlaprof.profiler.success.rates import judge_files, wilson_percent
from vlaprof.profiler.success.reading import CALVIN_CHAIN

ROBOTWIN = "RoboTwin"


class Scene(BaseModel):
    success: int
    episodes: int
    pct: float
    wilson95: tuple[float, float]


@dataclass(frozen=True)
class Capability:
    scenes: dict[str, Scene]
    percent: float | None
    coverage: float
    owed: str
    note: str | None = None


def capability_of(unit: Unit, folder: Path) -> Capability:
    if not unit.results:
        counts = {name.title(): unit.counts(name) for name in SCENES}
        return _of_two_scenes(
            {
                name: Scene(success=won, episodes=count, pct=100 * won / count, wilson95=wilson_percent(won, count))
                for name, (won, count) in counts.items()
                if won is not None and count
            }
        )
    is_file = (unit.criterion or "").endswith((".yaml", ".yml"))
    found = judge_files([folder / expand_home(unit.results)], folder / str(unit.criterion) if is_file else None)
    if found.functional_check:
        return Capability({}, None, 0, f"More episodes: the {found.episodes} in its results are a functional check.")
    if found.successes is None:
        return Capability({}, None, 0, "A `time` for its results, whose repeated episodes disagree.")
    if found.chain:
        shares = found.chain.at_least_pct or []
        # Where no chain got to its end, the results do not show how long one is.
        length = CALVIN_CHAIN if "calvin" in (unit.benchmark or "").casefold() else len(shares) * bool(shares[-1])
        if not length:
            return Capability({}, None, 0, "A chain that got to its end, to show how many tasks one has.")
        return Capability({}, math.fsum(shares) / max(length, len(shares)), 1, "")
    scenes = {
        name.title(): Scene(
            success=rate.successes or 0,
            episodes=rate.episodes,
            pct=rate.macro_pct or 0,
            wilson95=rate.macro_wilson95 or (0, 0),
        )
        for name, rate in (found.by.get("scene") or {"all": found}).items()
    }
    is_robotwin = (unit.benchmark or "").casefold().startswith(ROBOTWIN.casefold())
    whole = _of_two_scenes(scenes) if is_robotwin else Capability(scenes, found.macro_pct, 1, "")
    repeats = f"{found.disagreeing:,} repeated episodes disagree, and the newest counts." * bool(found.disagreeing)
    return replace(whole, note=" ".join(filter(None, [repeats, *found.notes])) or None)


def _of_two_scenes(scenes: dict[str, Scene]) -> Capability:
    names = [name.title() for name in SCENES]
    lacking = [name for name in names if name not in scenes]
    percent = None if lacking else math.fsum(scenes[name].pct for name in names) / 2
    return Capability(scenes, percent, 1 - len(lacking) / 2, f"{' and '.join(lacking)} episodes.")
