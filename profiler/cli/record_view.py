"""A record as the terminal shows it."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report import breakdown_words, figure_words, words
from vlaprof.profiler.report.terminal import plain
from vlaprof.profiler.report.workload_words import robot_trials
from vlaprof.protocols.breakdown import Breakdown

_STYLES = {"warn": "yellow", "fail": "red", "pass": "green"}


def render_record(record: Record, with_fault: bool = True, label: str | None = None) -> RenderableType:
    stages = figure_words.stages(record)
    if record.breakdown:
        # The breakdown says more than the stages do, so only the heading and the round trip stay.
        stages = stages[:2]
    tables = [
        _figures(record),
        _table(stages),
        _table(robot_trials(record)),
        _remarks(record),
        _findings(record, with_fault),
    ]

    heading = plain(label or record.name, "bold") + plain(f" on {words.device(record)}", "not bold")
    blocks: list[RenderableType] = [heading, plain(words.workload(record))]
    for table in tables:
        if table.row_count:
            blocks += [Text(), table]
    if record.breakdown:
        blocks += _breakdown(record.breakdown)
    return Group(*blocks)


def _figures(record: Record) -> Table:
    symbol = Column(style="bold", no_wrap=True)
    value = Column(justify="right", style="bold", no_wrap=True)
    table = Table.grid(symbol, value, Column(overflow="fold"), padding=(0, 2))
    for figure in figure_words.figures(record):
        note_style = "bold red" if figure.is_withheld_today else ""
        table.add_row(figure.symbol, figure.value, plain(str(figure.note), note_style))
    return table


def _table(rows: list[list[str]]) -> Table:
    """The first row is the heading. The first column has names, and the others have figures."""
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    if not rows:
        return table
    name_heading, *figure_headings = rows[0]
    table.add_column(name_heading, overflow="fold")
    for heading in figure_headings:
        table.add_column(heading, justify="right", overflow="fold", no_wrap=True)
    for row in rows[1:]:
        table.add_row(*map(plain, row))
    return table


def _remarks(record: Record) -> Table:
    table = Table.grid()
    for remark in words.remarks(record):
        table.add_row(plain(remark))
    return table


def _findings(record: Record, with_fault: bool) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for finding in words.findings(record, with_fault):
        table.add_row(Text(finding.status, _STYLES[finding.status]), plain(str(finding.text)))
    return table


def _breakdown(breakdown: Breakdown) -> Iterator[RenderableType]:
    yield Text()
    yield _table(breakdown_words.parts(breakdown))
    yield Text()
    for remark in breakdown_words.remarks(breakdown):
        yield plain(remark)
    for step in breakdown.next_steps:
        yield Text.assemble(("Next: ", "bold"), plain(step))
    if breakdown.trace:
        yield plain(f"Trace, for Perfetto: {breakdown.trace}")
