"""A unit: a checkpoint with its training recipe, execution interface and evaluator."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.profiler.record.scoring import Anchors, Scoring, load_scoring

MOST_UNITS = 2000
SCENES = ("clean", "randomized")
DIMENSIONS = ("P", "T", "D", "V", "R")
PROFILES = {
    "balanced": (0.30, 0.20, 0.20, 0.15, 0.15),
    "training": (0.30, 0.35, 0.10, 0.10, 0.15),
    "deployment": (0.30, 0.10, 0.35, 0.10, 0.15),
}
Text = Annotated[str, Field(min_length=1, max_length=200)]
Flag = Annotated[int, Field(ge=0, le=1)]


class Unit(Model):
    """A value of None means that it is not measured, or not stated."""

    id: Text
    label: Text | None = None
    family: Text | None = None
    origin: Text | None = None
    interface: Text | None = None
    benchmark: Text | None = None
    results: Annotated[str, Field(max_length=4000)] | None = None
    """A file for `vlaprof success`, in place of the counts."""
    evaluator: Text | None = None
    criterion: Text | None = None
    clean_successes: int | None = Field(default=None, ge=0)
    clean_episodes: int | None = Field(default=None, ge=1, le=10**9)
    randomized_successes: int | None = Field(default=None, ge=0)
    randomized_episodes: int | None = Field(default=None, ge=1, le=10**9)
    h200_hours: float | None = Field(default=None, gt=0)
    # The upper limit refuses a size that was given in bytes.
    weights_gb: float | None = Field(default=None, gt=0, le=100_000)
    value_flags: list[Flag] | None = Field(default=None, min_length=4, max_length=4)
    evidence_flags: list[Flag] | None = Field(default=None, min_length=5, max_length=5)

    def counts(self, scene: str) -> tuple[int | None, int | None]:
        """The scene's successes and episodes."""
        return getattr(self, f"{scene}_successes"), getattr(self, f"{scene}_episodes")


@dataclass(frozen=True)
class Table:
    units: list[Unit]
    profiles: Mapping[str, tuple[float, ...]] = field(default_factory=lambda: PROFILES)
    training: Anchors = field(default_factory=lambda: Anchors(best=64, worst=1024, weight=1))
    scoring: Scoring = field(default_factory=load_scoring)
    notes: tuple[str, ...] = ()
    folder: Path = Path()
    """What the files that it names are relative to."""


@dataclass(frozen=True)
class Row:
    place: str
    """Where it is in its file, such as `row 3`."""
    values: dict[str, Any]


def make_units(rows: Iterable[Row], source: str) -> list[Unit]:
    units: list[Unit] = []
    place_of_id: dict[str, str] = {}
    for row in rows:
        where = f"{source}, {row.place}"
        unit = _make_unit(where, {key: value for key, value in row.values.items() if value is not None})
        if unit.id in place_of_id:
            raise InputError(f"{where}, column id: '{unit.id}' is already in {place_of_id[unit.id]}.")
        place_of_id[unit.id] = row.place
        units.append(unit)
        if len(units) > MOST_UNITS:
            raise InputError(f"{where}: the limit is {MOST_UNITS:,} units.")
    return units


def _make_unit(place: str, values: dict[str, Any]) -> Unit:
    try:
        unit = Unit(**values)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing":
            problem = "it is empty"
        else:
            problem = f"{str(first['input'])[:40]}: {first['msg'].lower()}"
        raise InputError(f"{place}, column {first['loc'][0]}: {problem}.") from error
    if unit.results and not unit.benchmark:
        raise InputError(f"{place}, column benchmark: name it, since P compares only within one benchmark.")
    for scene in SCENES:
        successes, episodes = unit.counts(scene)
        if unit.results and episodes:
            raise InputError(f"{place}, column results: give either a file of results or the counts.")
        if successes is not None and episodes is None:
            raise InputError(f"{place}, column {scene}_episodes: it is empty, and there are {successes} successes.")
        if successes is not None and episodes is not None and successes > episodes:
            raise InputError(f"{place}, column {scene}_successes: {successes} is more than the {episodes} episodes.")
    return unit


def check_profile(name: str, weights: Iterable[Any]) -> tuple[float, ...]:
    try:
        checked = tuple(float(weight) for weight in weights)
    except (ValueError, TypeError):
        checked = ()
    if len(checked) != len(DIMENSIONS) or not all(weight >= 0 for weight in checked) or abs(sum(checked) - 1) > 1e-6:
        raise InputError(
            f"The profile '{name}' needs five weights that add up to 1, for P, T, D, V and R: "
            "--profile mine=0.3,0.1,0.4,0.1,0.1"
        )
    return checked
