"""A record on one screen."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from vlaprof.profiler.cli.terminal import plain
from vlaprof.profiler.record.schema import Record
from vlaprof.profiler.report import words

_STYLES = {"warn": "yellow", "fail": "red", "pass": "green"}


def render(record: Record, with_fault: bool = True) -> RenderableType:
    title = plain(record.name, "bold") + plain(f" on {words.device(record)}", "not bold")
    blocks = [_figures(record), _stages(record), _remarks(record), _findings(record, with_fault)]
    spaced = [part for block in blocks if block.row_count for part in (Text(), block)]
    return Group(title, plain(words.workload(record)), *spaced)


def _figures(record: Record) -> Table:
    value = Column(justify="right", style="bold", no_wrap=True)
    table = Table.grid(Column(style="bold", no_wrap=True), value, Column(overflow="fold"), padding=(0, 2))
    for figure in words.figures(record):
        table.add_row(figure.symbol, figure.value, plain(figure.note))
    return table


def _stages(record: Record) -> Table:
    headings, *rows = words.stages(record) or [[]]
    columns = (Column(heading, justify="right" if place else "left") for place, heading in enumerate(headings))
    table = Table(*columns, box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _remarks(record: Record) -> Table:
    table = Table.grid()
    for remark in words.remarks(record):
        table.add_row(plain(remark))
    return table


def _findings(record: Record, with_fault: bool) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for status, text in words.findings(record, with_fault):
        table.add_row(Text(status, _STYLES[status]), plain(text))
    return table
