"""A comparison for the terminal, and for a pull request."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from vlaprof.profiler.cli.markdown import markdown_table, markdown_text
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
    lines = [f"**{TITLES[comparison.verdict]}.** {markdown_text(comparison.explanation)}", ""]
    lines.append(markdown_table([("", "OLD", "NEW", "Change"), *rows(comparison)]))
    return "\n".join([*lines, "", *(f"- {markdown_text(remark)}" for remark in remarks(comparison))])
