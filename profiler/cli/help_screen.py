"""What `--help` prints. Typer's own screens show Python's types, and differ from one release to the next."""

import shutil
import textwrap
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

_NAME_COLUMNS = 26
_WIDEST_COLUMNS = 110
_NARROWEST_COLUMNS = 60

_Sections = dict[str, list[tuple[str, str]]]
"""Under each heading, what can be typed and what it does."""


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        needed = [each for each in self.params if each.required or isinstance(each, TyperArgument)]
        return [*map(_as_typed, needed), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        formatter.write(_screen(self.help or "", _sections(self.get_params(ctx))))


class Commands(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        sections: _Sections = {}
        for name, command in self.commands.items():
            assert isinstance(command, Command)
            sections.setdefault(str(command.rich_help_panel), []).append((name, command.help or ""))
        self.format_usage(ctx, formatter)
        formatter.write(_screen(self.help or "", sections | _sections(self.get_params(ctx))))


def _sections(parameters: list[Any]) -> _Sections:
    sections: _Sections = {"Arguments": [], "Options": []}
    for parameter in parameters:
        heading = "Arguments" if isinstance(parameter, TyperArgument) else "Options"
        # A panel that nobody named is a placeholder in some releases.
        if isinstance(parameter.rich_help_panel, str):
            heading = parameter.rich_help_panel
        sections.setdefault(heading, []).append((_as_typed(parameter), _explanation(parameter)))
    return {heading: rows for heading, rows in sections.items() if rows}


def _as_typed(parameter: Any) -> str:
    if isinstance(parameter, TyperArgument):
        return str(parameter.metavar)
    flags = ", ".join(sorted(parameter.opts, key=len))
    if parameter.is_flag:
        return flags
    return f"{flags} {parameter.metavar}"


def _explanation(parameter: TyperArgument | TyperOption) -> str:
    return with_default(parameter.help or "", parameter.default)


def with_default(help_text: str, default: object) -> str:
    if not default:
        return help_text
    return f"{help_text.removesuffix('.')} ({default} by default)."


def _screen(summary: str, sections: _Sections) -> str:
    lines = ["", *_wrapped(summary, indent=0)]
    name_columns = max(len(name) for rows in sections.values() for name, _ in rows if len(name) <= _NAME_COLUMNS)
    for heading, rows in sections.items():
        lines += ["", f"{heading}:"]
        for name, explanation in rows:
            lines += _row(name, explanation, name_columns)
    return "\n".join(lines)


def _row(name: str, explanation: str, name_columns: int) -> list[str]:
    """A long name has a line of its own, so that it does not squeeze every explanation."""
    lines = _wrapped(explanation, indent=name_columns + 4)
    if len(name) > name_columns or not lines:
        return [f"  {name}", *lines]
    return [f"  {name:{name_columns}}  {lines[0].lstrip()}", *lines[1:]]


def _wrapped(text: str, indent: int) -> list[str]:
    """A flag or a value is never split, so that it can be copied."""
    columns = min(max(shutil.get_terminal_size().columns, _NARROWEST_COLUMNS), _WIDEST_COLUMNS)
    lines = textwrap.wrap(text, columns - indent, break_on_hyphens=False, break_long_words=False)
    return [" " * indent + line for line in lines]
