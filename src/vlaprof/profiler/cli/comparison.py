"""A comparison for the terminal, and for a pull request."""

import re

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from vlaprof.profiler.cli.terminal import plain
from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.report.comparison_words import TITLES, remarks, rows

_COLOURS = {"regression": "red", "no_regression": "green", "cannot_tell": "yellow"}


def render(comparison: Comparison) -> RenderableType:
    title, colour = TITLES[comparison.verdict], _COLOURS[comparison.verdict]
    table = Table("", "OLD", "NEW", "change", box=None, pad_edge=False, header_style="dim")
    table.columns[1].justify = table.columns[2].justify = "right"
    for row in rows(comparison):
        table.add_row(*map(plain, row))
    verdict = Text.assemble((f"{title}. ", f"bold {colour}"), comparison.explanation)
    return Group(verdict, Text(), table, Text(), *map(plain, remarks(comparison)))


def to_markdown(comparison: Comparison) -> str:
    lines = [f"**{TITLES[comparison.verdict]}.** {_escaped(comparison.explanation)}", ""]
    lines += ["| | OLD | NEW | Change |", "|---|--:|--:|---|"]
    lines += [f"| {' | '.join(map(_escaped, row))} |" for row in rows(comparison)]
    return "\n".join([*lines, "", *(f"- {_escaped(remark)}" for remark in remarks(comparison))])


def _escaped(text: str) -> str:
    """A name must not become markup, a link, or a mention that notifies someone."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!]", r"\\\g<0>", plain(text).plain)
    return re.sub(r"[@#]|:(?=/|\w+:)|www(?=\.)", "\\g<0>\u2060", escaped)
