"""A comparison on the terminal, as JSON or in Markdown."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.report import terminal
from vlaprof.profiler.report.comparison_words import remarks, rows, title, tone
from vlaprof.profiler.report.markdown import markdown_list, markdown_table, markdown_text
from vlaprof.profiler.report.terminal import plain

_COLOURS = {"regression": "red", "no_regression": "green", "cannot_tell": "yellow"}


def show_comparison(comparison: Comparison, as_json: bool, markdown: bool) -> None:
    if as_json:
        print(comparison.model_dump_json(indent=1))
    elif markdown:
        print(comparison_markdown(comparison))
    else:
        terminal.show(render_comparison(comparison))


def render_comparison(comparison: Comparison) -> RenderableType:
    colour = _COLOURS[tone(comparison)]
    verdict = Text.assemble((f"{title(comparison)}. ", f"bold {colour}"), plain(comparison.explanation))
    old, new = Column("OLD", justify="right"), Column("NEW", justify="right")
    table = Table("", old, new, "change", box=None, pad_edge=False, header_style="dim")
    for row in rows(comparison):
        table.add_row(*map(plain, row))
    return Group(verdict, Text(), table, Text(), *map(plain, remarks(comparison)))


def comparison_markdown(comparison: Comparison) -> str:
    verdict = f"**{title(comparison)}.** {markdown_text(comparison.explanation)}"
    table = markdown_table([("", "OLD", "NEW", "Change"), *rows(comparison)])
    return "\n\n".join([verdict, table, markdown_list(remarks(comparison))])
