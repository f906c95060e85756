"""Reads a sweep's file into its cells. Paths are relative to the file."""

import glob
import itertools
import math
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.privacy import Redactor
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.spec.rules import read_rules
from vlaprof.profiler.spec.run import Spec, read_spec
from vlaprof.protocols.protocol import precision_name
from vlaprof.protocols.protocol_file import Blank, read_mapping, without_blanks

MOST_CELLS = 1000
_SYNONYMS = {"option": "options", "checkpoints": "checkpoint", "integration_steps": "steps"}
_NEVER_A_CELL = (".txt", ".md", ".log", ".json", ".jsonl", ".csv", ".png")
_SUBSTITUTED = ("checkpoint", "steps", "precision")
"""In `launch`, `{steps}` stands for the cell's steps."""
_VARIANT = "variant"
_GLOBBED = ("policy", "checkpoint", "protocol")


@dataclass
class Cell:
    """One combination of the settings."""

    values: dict[str, str]
    """Its place in the matrix."""
    spec: Spec
    key: str = ""
    """Changes whenever the cell would have to be measured anew."""
    record: Record | None = None
    fault: str | None = None
    is_reused: bool = False
    saved_elsewhere: str | None = None
    """Why its record is not in the sweep's folder, and where it is."""

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items()) or "the only cell"

    def describe_result(self) -> str:
        if self.fault or not self.record:
            return f"{self.label} failed."
        figures = (f"{each.symbol} {each.text(each.value(self.record.summary))}" for each in HEADLINES.values())
        return f"{self.label}: {', '.join(figures)}."


@dataclass(frozen=True)
class Sweep:
    name: str
    folder: Path
    out: Path
    cells: list[Cell]
    reference: dict[str, str] | None = None
    """The values that mark the cell whose actions the others are held against."""
    max_action_error: float | None = None


def read_sweep(path: Path, out: Path | None = None) -> Sweep:
    folder, settings = path.absolute().parent, _normalised(read_mapping(path, keep_blanks=True), path)
    matrix, own_out = settings.pop("matrix", {}), settings.pop("out", None)
    if not isinstance(matrix, dict):
        raise InputError(f"{path}: under matrix, write each setting with its list, such as `steps: [1, 4, 10]`.")
    if not isinstance(own_out, str | None):
        raise InputError(f"{path}: out must be a folder.")
    variants, reference = settings.pop("variants", {}), settings.pop("reference", None)
    if not isinstance(variants, dict) or not all(isinstance(each, dict | Blank) for each in variants.values()):
        raise InputError(f"{path}: under variants, write each name with its settings, such as `fast: {{steps: 2}}`.")
    max_action_error = read_rules({"max_action_error": settings.pop("max_action_error", None)}).max_action_error
    if max_action_error is not None and reference is None:
        raise InputError(f"{path}: max_action_error needs a `reference`, to hold the other cells' actions against.")
    axes = {_VARIANT: list(variants)} if variants else {}
    axes |= {
        key: _values(key, listed, folder, path) for key, listed in _axes(_normalised(matrix, path, is_matrix=True))
    }
    for key in _GLOBBED:
        if key not in axes and isinstance(value := settings.get(key), str) and _is_pattern(value, folder):
            axes[key] = _values(key, value, folder, path)
    if (count := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"{path} has {count:,} cells, and the limit is {MOST_CELLS:,}.")
    _require_a_changing_server(settings, axes, path)
    labels = {key: _labels(key, values, settings) for key, values in axes.items()}
    cells = []
    for places in itertools.product(*(range(len(values)) for values in axes.values())):
        chosen = dict(zip(axes, places, strict=True))
        values = {key: axes[key][place] for key, place in chosen.items()}
        variant = _normalised(_as_map(variants.get(values.pop(_VARIANT, None))), path)
        if both := variant.keys() & values.keys():
            raise InputError(f"{path}: {min(both)} is both in a variant and in the matrix. Keep it in one of them.")
        spec = _cell_spec(settings, variant | values, path)
        cells.append(Cell({key: labels[key][place] for key, place in chosen.items()}, spec))
    out = (out or folder / expand_home(own_out or "records")).absolute()
    return Sweep(path.stem, folder, out, cells, _reference(reference, axes, labels, path), max_action_error)


def _reference(
    written: Any, axes: dict[str, list[Any]], labels: dict[str, list[str]], path: Path
) -> dict[str, str] | None:
    """A variant's name, or values of the matrix."""
    if written is None:
        return None
    if isinstance(written, str):
        is_pairs = "=" in written and written not in axes.get(_VARIANT, [])
        written = dict(pair.partition("=")[::2] for pair in written.split()) if is_pairs else {_VARIANT: written}
    found = {}
    for key, value in _normalised(written, path).items() if isinstance(written, dict) else [("", written)]:
        value = precision_name(value) if key == "precision" else value
        if value not in axes.get(key, []) and value not in labels.get(key, []):
            choices = "; ".join(f"{axis}: {', '.join(names[:8])}" for axis, names in labels.items())
            raise InputError(f"{path}: the reference '{value}' is in no cell. The cells have {choices or 'no values'}.")
        found[key] = labels[key][axes[key].index(value)] if value in axes[key] else value
    return found


def _as_map(written: Any) -> dict[str, Any]:
    return written if isinstance(written, dict) else {}


def _normalised(mapping: dict[str, Any], path: Path, is_matrix: bool = False) -> dict[str, Any]:
    """A key may be written as its flag is. One that is left empty is dropped, unless it is an option or an axis."""
    normal = {}
    for written, value in mapping.items():
        head, dot, option = str(written).partition(".")
        key = re.sub(r"[- ]", "_", head.lstrip("-").lower())
        key = _SYNONYMS.get(key, key) + dot + option
        if key in normal:
            raise InputError(f"{path}: '{key}' is given twice.")
        if is_matrix or key.startswith("options."):
            normal[key] = value
        elif not isinstance(value, Blank):
            normal[key] = value if key in ("options", "matrix", "variants", "reference") else without_blanks(value)
    return normal


def _axes(matrix: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, listed in matrix.items():
        if key == "options" and isinstance(listed, dict):
            yield from ((f"options.{name}", values) for name, values in listed.items())
        else:
            yield key, listed


def _is_pattern(value: str, folder: Path) -> bool:
    return bool(re.search(r"[*?\[]", value)) and not (folder / value).exists()


def _values(key: str, listed: Any, folder: Path, path: Path) -> list[Any]:
    values = []
    for value in listed if isinstance(listed, list) else [listed]:
        if key in _GLOBBED and isinstance(value, str) and _is_pattern(value, folder):
            values += _matches(value, folder, path)
        else:
            values.append(precision_name(value) if key == "precision" and type(value) is str else value)
    is_option = key.startswith("options.") and not (isinstance(listed, Blank) and not listed)
    if not values or (not is_option and any(isinstance(value, Blank) and not value for value in values)):
        raise InputError(
            f"{path}: the matrix has an empty value for {key}. List its values in brackets, as in [1, 2], or remove it."
        )
    return list({str(value): value for value in values}.values())


def _matches(pattern: str, folder: Path, path: Path) -> list[str]:
    """In the order of their numbers. A link such as `last` is left out if its target is there."""
    found = glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True)  # noqa: PTH111, PTH207
    found = [name for name in found if (folder / name).exists() and not name.lower().endswith(_NEVER_A_CELL)]
    if not found:
        raise InputError(f"{path}: nothing matches '{pattern}' in {folder}.")
    found.sort(key=natural_order)
    first = {
        (folder / name).resolve(): name for name in sorted(found, key=lambda n: (folder / n).resolve() == folder / n)
    }
    return [name for name in found if name in first.values()]


def _labels(key: str, values: list[Any], settings: dict[str, Any]) -> list[str]:
    """They go into names and pages, so they hold no secret. Paths lose the folders that they all start and end with."""
    redactor = Redactor(
        (name, value) for name, value in _as_map(settings.get("options")).items() if isinstance(value, str)
    )
    texts = [" + ".join(map(str, value)) if isinstance(value, list) else str(value) for value in values]
    texts = [redactor.publish({key: text}).popitem()[1] for text in texts]
    texts = [f"{text} {place}" if texts.count(text) > 1 else text for place, text in enumerate(texts, start=1)]
    parts = [text.split("/") for text in texts]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({each[end] for each in parts}) == 1 and (end == 0 or len(parts) > 1):
            for each in parts:
                del each[end]
    return ["/".join(each) for each in parts]


def _require_a_changing_server(settings: dict[str, Any], axes: dict[str, list[Any]], path: Path) -> None:
    """Otherwise every cell would measure one server, under different labels."""
    if "url" not in settings or axes.keys() & {"url", "launch"}:
        return
    for key in _SUBSTITUTED:
        if len(axes.get(key, [])) > 1 and f"{{{key}}}" not in str(settings.get("launch")):
            raise InputError(f"{path}: varying {key} does not change another's server. Put {{{key}}} in its launch.")


def _cell_spec(settings: dict[str, Any], chosen: dict[str, Any], path: Path) -> Spec:
    # In the matrix, `none` stands for a setting's default.
    values = {
        key: each
        for key, each in (settings | chosen).items()
        if key.startswith("options.") or not isinstance(each, Blank)
    }
    if all(isinstance(each.get("options"), dict) for each in (settings, chosen)):
        values["options"] = settings["options"] | chosen["options"]
    dotted = {key.partition(".")[2]: values.pop(key) for key in list(values) if key.startswith("options.")}
    if listed := next(
        (key for key, value in values.items() if isinstance(value, list) and key not in ("checkpoint", "options")), None
    ):
        raise InputError(f"{path}: {listed} is a list. A list of values goes under matrix.")
    try:
        spec = read_spec(values)
        spec = spec.with_values(options=spec.options | dotted)
        return spec.changed(launch=_substituted(spec.launch, spec)) if spec.launch else spec
    except (InputError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def _substituted(launch: str, spec: Spec) -> str:
    words = shlex.split(launch)
    for key in (key for key in _SUBSTITUTED if f"{{{key}}}" in launch):
        if not (value := getattr(spec, key)):
            raise InputError(f"launch has {{{key}}}, and the sweep has no {key}.")
        words = [word.replace(f"{{{key}}}", str(value[0] if key == "checkpoint" else value)) for word in words]
    return shlex.join(words)
