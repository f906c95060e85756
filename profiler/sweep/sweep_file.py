"""Reads a sweep's file into its cells. Paths are relative to the file."""

import itertools
import math
import re
import shlex
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import message
from vlaprof.common.privacy import Redactor
from vlaprof.profiler.spec.pair import OPTION_PREFIX
from vlaprof.profiler.spec.rules import read_rules, with_action_samples_for
from vlaprof.profiler.spec.run import Spec, read_spec
from vlaprof.profiler.sweep.cells import Cell, Sweep
from vlaprof.profiler.sweep.matrix import Axis, varied_values
from vlaprof.protocols.protocol import precision_name
from vlaprof.protocols.protocol_file import Blank, read_mapping, without_blanks

MOST_CELLS = 1000
_SYNONYMS = {"option": "options", "checkpoints": "checkpoint", "integration_steps": "steps"}
_KEYS_THAT_KEEP_INNER_BLANKS = ("options", "matrix", "variants", "reference")
_KEYS_THAT_TAKE_A_LIST = ("checkpoint", "options", "speedups")
_PLACEHOLDERS = {"checkpoint": "{checkpoint}", "steps": "{steps}", "precision": "{precision}"}
"""In `launch`, each stands for the cell's value of that setting."""
_VARIANT = "variant"
_MOST_LABELS_SHOWN = 8


def read_sweep(file: Path, out: Path | None = None) -> Sweep:
    written = read_mapping(file, keep_blanks=True)
    settings = _as_settings(written, file)
    matrix = settings.pop("matrix", {})
    out_in_the_file = settings.pop("out", "records")
    variants = settings.pop("variants", {})
    reference = settings.pop("reference", None)
    _validate_shapes(matrix, out_in_the_file, variants, file)
    # A variant may well be named `none`, which YAML would take for no reference.
    if reference is None and written.get("reference") and written["reference"] in variants:
        reference = str(written["reference"])

    max_action_error = read_rules({"max_action_error": settings.pop("max_action_error", None)}).max_action_error
    if max_action_error is not None and reference is None:
        raise InputError(f"{file}: max_action_error needs a `reference`, to hold the other cells' actions against.")

    axes = _read_axes(matrix, variants, settings, file)
    cells = _make_cells(axes, variants, settings, file)
    folder = file.absolute().parent
    if out is None:
        out = folder / expand_home(out_in_the_file or "records")
    return Sweep(
        name=file.stem,
        folder=folder,
        out=out.absolute(),
        cells=[Cell(cell.values, with_action_samples_for(cell.spec, max_action_error)) for cell in cells],
        reference=None if reference is None else _read_reference(reference, axes, file),
        max_action_error=max_action_error,
    )


def _validate_shapes(matrix: Any, out: Any, variants: Any, file: Path) -> None:
    if not isinstance(matrix, dict):
        raise InputError(f"{file}: under matrix, write each setting with its list, such as `steps: [1, 4, 10]`.")
    if not isinstance(out, str):
        raise InputError(f"{file}: out must be a folder.")
    if not isinstance(variants, dict) or not all(isinstance(each, dict | Blank) for each in variants.values()):
        raise InputError(f"{file}: under variants, write each name with its settings, such as `fast: {{steps: 2}}`.")


def _with_normal_keys(mapping: dict[str, Any], file: Path) -> dict[str, Any]:
    """A key may be written as its flag is. An option's own name, after the dot, stays as it was typed."""
    normal = {}
    for written, value in mapping.items():
        head, dot, option = str(written).partition(".")
        head = re.sub(r"[- ]", "_", head.lstrip("-").lower())
        key = _SYNONYMS.get(head, head) + dot + option
        if key in normal:
            raise InputError(f"{file}: '{key}' is given twice.")
        normal[key] = value
    return normal


def _as_settings(mapping: dict[str, Any], file: Path) -> dict[str, Any]:
    """A key that is left empty is dropped, unless it is an option."""
    settings = {}
    for key, value in _with_normal_keys(mapping, file).items():
        if key.startswith(OPTION_PREFIX):
            settings[key] = value
        elif isinstance(value, Blank):
            continue
        elif key in _KEYS_THAT_KEEP_INNER_BLANKS:
            settings[key] = value
        else:
            settings[key] = without_blanks(value)
    return settings


def _as_overrides(mapping: dict[str, Any], file: Path) -> dict[str, Any]:
    """Here `none` is kept, since it asks for the default in place of the top level's value."""
    overrides = _as_settings(mapping, file)
    for key, value in _with_normal_keys(mapping, file).items():
        if isinstance(value, Blank) and value:
            overrides[key] = value
    return overrides


def _as_map(written: Any) -> dict[str, Any]:
    return written if isinstance(written, dict) else {}


def _read_axes(
    matrix: dict[str, Any], variants: dict[str, Any], settings: dict[str, Any], file: Path
) -> dict[str, Axis]:
    varied: dict[str, list[Any]] = {}
    if variants:
        varied[_VARIANT] = list(variants)
    varied |= varied_values(_with_normal_keys(matrix, file), settings, file)
    for name in varied.get(_VARIANT, []):
        if not isinstance(name, str) or name not in variants:
            raise InputError(f"{file}: the matrix has the variant '{name}', which is not under variants.")

    cell_count = math.prod(len(values) for values in varied.values())
    if cell_count > MOST_CELLS:
        raise InputError(f"{file} has {cell_count:,} cells, and the limit is {MOST_CELLS:,}.")
    _require_a_changing_server(settings, varied, file)

    options = _as_map(settings.get("options"))
    redactor = Redactor((name, value) for name, value in options.items() if isinstance(value, str))
    return {key: Axis.of(key, values, redactor) for key, values in varied.items()}


def _require_a_changing_server(settings: dict[str, Any], varied: dict[str, list[Any]], file: Path) -> None:
    """Otherwise every cell would measure the same server, under different labels."""
    if "url" not in settings or "url" in varied or "launch" in varied:
        return
    for key, placeholder in _PLACEHOLDERS.items():
        if len(varied.get(key, [])) > 1 and placeholder not in str(settings.get("launch")):
            raise InputError(
                f"{file}: varying {key} does not change another's server. Put {placeholder} in its launch."
            )


def _make_cells(axes: dict[str, Axis], variants: dict[str, Any], settings: dict[str, Any], file: Path) -> list[Cell]:
    cells = []
    for indexes in itertools.product(*(range(len(axis.values)) for axis in axes.values())):
        values = {}
        labels = {}
        for key, index in zip(axes, indexes, strict=True):
            values[key] = axes[key].values[index]
            labels[key] = axes[key].labels[index]
        variant_name = values.pop(_VARIANT, None)
        variant = _as_overrides(_as_map(variants.get(variant_name)), file)
        in_both = variant.keys() & values.keys()
        if in_both:
            raise InputError(f"{file}: {min(in_both)} is both in a variant and in the matrix. Keep it in one of them.")
        try:
            spec = _cell_spec(settings, variant | values, file.parent)
        except InputError as error:
            raise InputError(message("{file}: {cause}", file=file, cause=error.message)) from error
        cells.append(Cell(labels, spec))
    return cells


def _cell_spec(shared: dict[str, Any], own: dict[str, Any], folder: Path) -> Spec:
    values = {}
    dotted_options = {}
    for key, value in (shared | own).items():
        if key.startswith(OPTION_PREFIX):
            dotted_options[key.removeprefix(OPTION_PREFIX)] = value
        elif isinstance(value, list) and key not in _KEYS_THAT_TAKE_A_LIST:
            raise InputError(f"{key} is a list. A list of values goes under matrix.")
        # In the matrix, `none` stands for a setting's default.
        elif not isinstance(value, Blank):
            values[key] = value
    if isinstance(values.get("protocol"), dict):
        values["protocol"] = without_blanks(values["protocol"])
    if isinstance(values.get("settings"), str):
        values["settings"] = folder / expand_home(values["settings"])

    spec = read_spec(values)
    options = spec.options
    # A cell's options add to the top level's one by one, whether they are written as a map or as KEY=VALUE.
    if "options" in shared and "options" in own and not isinstance(own["options"], Blank):
        shared_options = read_spec(values | {"options": shared["options"]}).options
        options = shared_options | spec.with_values(options=own["options"]).options
    spec = spec.with_values(options=options | dotted_options)
    if spec.launch:
        return spec.changed(launch=_fill_placeholders(spec.launch, spec))
    return spec


def _fill_placeholders(launch: str, spec: Spec) -> str:
    try:
        words = shlex.split(launch)
    except ValueError as error:
        raise InputError(message("{--launch} is not a command line: {cause}.", cause=str(error).lower())) from error
    for key, placeholder in _PLACEHOLDERS.items():
        if placeholder not in launch:
            continue
        value = getattr(spec, key)
        if not value:
            raise InputError(f"launch has {placeholder}, and the sweep has no {key}.")
        if key == "checkpoint":
            value = value[0]
        words = [word.replace(placeholder, str(value)) for word in words]
    return shlex.join(words)


def _read_reference(written: Any, axes: dict[str, Axis], file: Path) -> dict[str, str]:
    """A reference is a variant's name, or values of the matrix."""
    if isinstance(written, str):
        written = _reference_from_text(written, axes)
    if not isinstance(written, dict):
        raise _unknown_reference(written, axes, file)
    labels = {}
    for key, value in _as_overrides(written, file).items():
        if key == "precision" and isinstance(value, str):
            value = precision_name(value)
        label = axes[key].find_label(value) if key in axes else None
        if label is None:
            raise _unknown_reference(value, axes, file)
        labels[key] = label
    # Every cell would be its own reference, and so pass any limit.
    if not labels:
        raise _unknown_reference(written, axes, file)
    return labels


def _reference_from_text(text: str, axes: dict[str, Axis]) -> dict[str, str]:
    """The text is a variant's name, or a cell's label such as `steps=4 precision=fp32`."""
    is_a_variant = _VARIANT in axes and text in axes[_VARIANT].values
    if is_a_variant or "=" not in text:
        return {_VARIANT: text}
    values = {}
    for pair in text.split():
        key, _, value = pair.partition("=")
        values[key] = value
    return values


def _unknown_reference(value: Any, axes: dict[str, Axis], file: Path) -> InputError:
    choices = "; ".join(f"{key}: {', '.join(axis.labels[:_MOST_LABELS_SHOWN])}" for key, axis in axes.items())
    return InputError(f"{file}: the reference '{value}' is in no cell. The cells have {choices or 'no values'}.")
