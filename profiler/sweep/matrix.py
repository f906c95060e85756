"""The axes of a sweep's matrix: the values of each setting that varies, and their labels."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.privacy import Redactor
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.spec.pair import OPTION_PREFIX
from vlaprof.protocols.protocol import precision_name
from vlaprof.protocols.protocol_file import Blank

_KEYS_WITH_PATTERNS = ("policy", "checkpoint", "protocol")
# A pattern such as `run/*` also matches the notes and logs that lie beside the checkpoints.
_IGNORED_SUFFIXES = (".txt", ".md", ".log", ".json", ".jsonl", ".csv", ".png")


@dataclass(frozen=True)
class Axis:
    values: list[Any]
    labels: list[str]
    """One for each value. They go into names and pages, so they hold no secret."""

    @classmethod
    def of(cls, key: str, values: list[Any], redactor: Redactor) -> "Axis":
        texts = [_published(key, value, redactor) for value in values]
        return cls(values, _without_shared_folders(_numbered_if_alike(texts)))

    def find_label(self, value_or_label: Any) -> str | None:
        if value_or_label in self.values:
            return self.labels[self.values.index(value_or_label)]
        if isinstance(value_or_label, Blank):
            for value, label in zip(self.values, self.labels, strict=True):
                if isinstance(value, Blank):
                    return label
        if value_or_label in self.labels:
            return str(value_or_label)
        return None


def varied_values(matrix: dict[str, Any], settings: dict[str, Any], file: Path) -> dict[str, list[Any]]:
    """The values of each key of the matrix, and of each other setting that is a pattern of paths."""
    varied = {}
    for key, written in matrix.items():
        if key == "options" and isinstance(written, dict):
            for name, of_the_option in written.items():
                varied[OPTION_PREFIX + name] = _read_values(OPTION_PREFIX + name, of_the_option, file)
        else:
            varied[key] = _read_values(key, written, file)
    for key in _KEYS_WITH_PATTERNS:
        if key not in varied and _is_pattern(settings.get(key), file):
            varied[key] = _read_values(key, settings[key], file)
    return varied


def _read_values(key: str, written: Any, file: Path) -> list[Any]:
    listed = written if isinstance(written, list) else [written]
    # An option may have the empty text among its values.
    has_a_gap = not key.startswith(OPTION_PREFIX) and any(_is_left_empty(value) for value in listed)
    if not listed or _is_left_empty(written) or has_a_gap:
        raise InputError(
            f"{file}: the matrix has an empty value for {key}. List its values in brackets, as in [1, 2], or remove it."
        )
    values: list[Any] = []
    for value in listed:
        if key in _KEYS_WITH_PATTERNS and _is_pattern(value, file):
            values += _matching_paths(value, file)
        elif key == "precision" and isinstance(value, str) and not isinstance(value, Blank):
            values.append(precision_name(value))
        else:
            values.append(value)
    distinct: dict[str, Any] = {}
    for value in values:
        # `none`, `null` and `~` all ask for the default, except of an option.
        is_the_default = isinstance(value, Blank) and not key.startswith(OPTION_PREFIX)
        distinct.setdefault("none" if is_the_default else str(value), value)
    return list(distinct.values())


def _is_left_empty(value: Any) -> bool:
    return isinstance(value, Blank) and value == ""


def _is_pattern(value: Any, file: Path) -> bool:
    if not isinstance(value, str) or not re.search(r"[*?\[]", value):
        return False
    return not (file.parent / value).exists()


def _matching_paths(pattern: str, file: Path) -> list[str]:
    """In the order of their numbers. A link such as `last` is left out if its target matches too."""
    folder = file.absolute().parent
    names = []
    for name in glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True):  # noqa: PTH111, PTH207
        if (folder / name).exists() and not name.lower().endswith(_IGNORED_SUFFIXES):
            names.append(name)
    if not names:
        raise InputError(f"{file}: nothing matches '{pattern}' in {folder}.")
    names.sort(key=natural_order)

    name_of_target = {(folder / name).resolve(): name for name in names}
    for name in names:
        if (folder / name).resolve() == folder / name:
            name_of_target[folder / name] = name
    kept = set(name_of_target.values())
    return [name for name in names if name in kept]


def _published(key: str, value: Any, redactor: Redactor) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={_published(name, item, redactor)}" for name, item in value.items()) or "{}"
    text = str(value)
    if isinstance(value, list) and value:
        text = " + ".join(map(str, value))
    # With its key, since the key is what marks a value as a secret.
    (published,) = redactor.publish({key: text}).values()
    return str(published)


def _numbered_if_alike(texts: list[str]) -> list[str]:
    """Different secrets all read the same once they are hidden."""
    numbered = []
    for number, text in enumerate(texts, start=1):
        if texts.count(text) > 1:
            numbered.append(f"{text} {number}")
        else:
            numbered.append(text)
    return numbered


def _without_shared_folders(texts: list[str]) -> list[str]:
    """Paths lose the parts that they all start with and end with. A single path keeps its last part."""
    paths = [text.split("/") for text in texts]
    while _can_drop_part(paths, 0):
        paths = [parts[1:] for parts in paths]
    while _can_drop_part(paths, -1):
        paths = [parts[:-1] for parts in paths]
    return ["/".join(parts) for parts in paths]


def _can_drop_part(paths: list[list[str]], index: int) -> bool:
    return all(len(parts) > 1 and parts[index] == paths[0][index] for parts in paths)
