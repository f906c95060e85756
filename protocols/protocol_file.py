"""Reads the YAML files that users write, and a protocol from one of them or from a preset."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.validation import explain
from vlaprof.protocols.protocol import PRECISIONS, Protocol

MAX_FILE_BYTES = 2**20
_MOST_ALIASES = 24
_NULLS = ("", "~", "null", "none")
DEFAULT_PRESET = "robotwin"
_PRESETS = Path(__file__).with_name("presets")


class Blank(str):
    """A value that was left empty, or written as `null` or `none`. Only a policy's option keeps it as typed."""


def without_blanks(node: Any) -> Any:
    if isinstance(node, dict):
        return {str(key): without_blanks(value) for key, value in node.items() if not isinstance(value, Blank)}
    if isinstance(node, list):
        return [without_blanks(value) for value in node]
    return None if isinstance(node, Blank) else node


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the models to convert: YAML itself reads `010` as 8 and `no` as false."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Aliases of aliases multiply, so a few lines could stand for billions of entries.
        if self.check_event(yaml.AliasEvent):
            self._aliases += 1
        if self._aliases > _MOST_ALIASES:
            raise yaml.MarkedYAMLError(problem=f"it has more than {_MOST_ALIASES} aliases; write the values out")
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> Any:
        is_unquoted = node.style is None
        if is_unquoted and node.value.lower() in _NULLS:
            return Blank(node.value)
        return node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if isinstance(mapping[key.value], Blank) and re.fullmatch(r"\w+:\S+", key.value):
                raise yaml.MarkedYAMLError(
                    problem=f"put a space after the colon in '{key.value}'", problem_mark=key.start_mark
                )
        return mapping


def read_mapping(path: Path, keep_blanks: bool = False) -> dict[str, Any]:
    """The file's keys and values, without those left empty unless `keep_blanks` is set."""
    content = _read_small_file(path)
    try:
        document = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, content, error) from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. Is it the right file?") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value'.")
    return document if keep_blanks else without_blanks(document)


def _read_small_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB. Is it the right file?")
    return content


def _syntax_error(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> InputError:
    where = str(path)
    if error.problem_mark:
        where += f", line {error.problem_mark.line + 1}"
    problem = str(error.problem)
    # PyYAML reports a tab only as a character that cannot start a token.
    if "'\\t'" in problem:
        problem = "YAML allows no tab here; use spaces"
    text = f"{where}: {problem}."
    if "\N{NO-BREAK SPACE}".encode() in content:
        text += " The file has a no-break space; type an ordinary one."
    return InputError(text)


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load_protocol(source: str | dict[str, Any] | None, **overrides: Any) -> Protocol:
    """`source` is a preset's name, a file's path, or the protocol's own keys and values."""
    try:
        protocol = _read(_locate(source)) if isinstance(source, str) else Protocol.model_validate(source or {})
        protocol = protocol.with_values(**overrides)
    except ValidationError as error:
        raise InputError(f"In the protocol, {explain(error, Protocol.model_fields)}.") from error
    if protocol.precision not in (None, *PRECISIONS):
        raise InputError(f"precision is '{protocol.precision}'. Choose from {', '.join(PRECISIONS)}.")
    return protocol


def _locate(source: str) -> Path:
    if source in preset_names():
        return _PRESETS / f"{source}.yaml"
    path = expand_home(source)
    if not path.exists():
        raise InputError(f"'{source}' is neither a file nor a preset. Presets: {', '.join(preset_names())}.")
    return path


def _read(path: Path) -> Protocol:
    try:
        protocol = Protocol.model_validate({"name": path.stem, **read_mapping(path)})
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, Protocol.model_fields)}.") from error
    return _with_absolute_paths(protocol, path.parent)


def _with_absolute_paths(protocol: Protocol, folder: Path) -> Protocol:
    """A path in a protocol's file is relative to that file's folder."""
    if protocol.episodes:
        episodes = folder / expand_home(protocol.episodes)
        # Episodes that are not there may be a Hugging Face id.
        if episodes.exists():
            return protocol.with_values(episodes=str(episodes.absolute()))
    if protocol.frames is not None:
        frames = folder / expand_home(protocol.frames)
        return protocol.with_values(frames=str(frames.absolute()))
    return protocol
