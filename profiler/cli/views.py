"""Results as the terminal shows them, and in Markdown."""

import json
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.record.record import Record, to_json
from vlaprof.profiler.report import breakdown_words, terminal, words
from vlaprof.profiler.report.comparison_words import remarks, rows, title, tone
from vlaprof.profiler.report.markdown import markdown_code, markdown_table, markdown_text
from vlaprof.profiler.report.terminal import plain
from vlaprof.profiler.report.workload_words import robot_trials
from vlaprof.profiler.scorecard import layout
from vlaprof.profiler.scorecard.card import Scorecard

_STYLES = {"warn": "yellow", "fail": "red", "pass": "green"}
_COLOURS = {"regression": "red", "no_regression": "green", "cannot_tell": "yellow"}
_NONE_LEFT = "No unit passes the screen."


def render_record(record: Record, with_fault: bool = True) -> RenderableType:
    heading = plain(record.name, "bold") + plain(f" on {words.device(record)}", "not bold")
    blocks = [
        _figures(record),
        _table(words.stages(record)[: 2 if record.breakdown else None]),
        _table(robot_trials(record) if record.robot_search else []),
        _remarks(record),
        _findings(record, with_fault),
    ]
    spaced = [part for block in blocks if block.row_count for part in (Text(), block)]
    return Group(heading, plain(words.workload(record)), *spaced, *_breakdown(record))


def show_comparison(comparison: Comparison, as_json: bool, markdown: bool) -> None:
    if as_json or markdown:
        print(comparison.model_dump_json(indent=1) if as_json else comparison_markdown(comparison))
    else:
        terminal.show(render_comparison(comparison))


def show_pair(ending: Ending, as_json: bool, markdown: bool) -> None:
    assert ending.baseline
    problems = " ".join(str(problem) for problem in (ending.fault, ending.error) if problem)
    if ending.comparison:
        show_comparison(ending.comparison, as_json, markdown)
    elif as_json:
        print(json.dumps({"error": problems}))
    elif markdown:
        print(f"**Not compared.** {markdown_text(problems)}")
    for label, side in (("OLD", ending.baseline), ("NEW", ending)):
        log = "" if ending.comparison else f" Log: {side.log_path}"
        terminal.say(f"{label}'s record: {side.record_path}{log}", stderr=as_json or markdown)
        _show_last_output(side)
    if problems:
        terminal.say(f"Error: {problems}", "red", stderr=True)


def show_outcome(outcome: Ending, as_json: bool) -> None:
    record = outcome.record
    assert record
    if as_json:
        print(to_json(record))
    else:
        terminal.show(render_record(record, with_fault=False))
        terminal.say("")
    if outcome.record_path:
        terminal.say(f"Record: {outcome.record_path}", stderr=as_json)
    if outcome.error:
        terminal.say(f"Error: {outcome.error}", "red", stderr=True)
    _show_last_output(outcome)
    if record.fault:
        terminal.say(f"Error: {record.fault} Log: {outcome.log_path}", "red", stderr=True)


def _show_last_output(ending: Ending) -> None:
    """A traceback is left to the log, since the error has its cause and its place."""
    lines = [line for line in ending.last_output if not line.startswith(("Traceback (most", "  "))][-6:]
    if lines:
        terminal.say("The policy's last output:", stderr=True)
    for line in lines:
        terminal.say(f"    {line}", "dim", stderr=True)


def _figures(record: Record) -> Table:
    value = Column(justify="right", style="bold", no_wrap=True)
    table = Table.grid(Column(style="bold", no_wrap=True), value, Column(overflow="fold"), padding=(0, 2))
    for figure in words.figures(record):
        table.add_row(figure.symbol, figure.value, plain(figure.note))
    return table


def _breakdown(record: Record) -> Iterator[RenderableType]:
    if found := record.breakdown:
        yield from (Text(), _table(breakdown_words.parts(found)), Text())
        yield from map(plain, breakdown_words.remarks(found))
        yield from (Text.assemble(("Next: ", "bold"), plain(step)) for step in found.next_steps)
        yield from [plain(f"Trace, for Perfetto: {found.trace}")] * bool(found.trace)


def _table(listed: list[list[str]]) -> Table:
    headings, *rows = listed or [[]]
    columns = (
        Column(heading, justify="right" if place else "left", overflow="fold", no_wrap=bool(place))
        for place, heading in enumerate(headings)
    )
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


def render_comparison(comparison: Comparison) -> RenderableType:
    colour = _COLOURS[tone(comparison)]
    table = Table("", "OLD", "NEW", "change", box=None, pad_edge=False, header_style="dim")
    table.columns[1].justify = table.columns[2].justify = "right"
    for row in rows(comparison):
        table.add_row(*map(plain, row))
    verdict = Text.assemble((f"{title(comparison)}. ", f"bold {colour}"), comparison.explanation)
    return Group(verdict, Text(), table, Text(), *map(plain, remarks(comparison)))


def comparison_markdown(comparison: Comparison) -> str:
    lines = [f"**{title(comparison)}.** {markdown_text(comparison.explanation)}", ""]
    lines.append(markdown_table([("", "OLD", "NEW", "Change"), *rows(comparison)]))
    return "\n".join([*lines, "", *(f"- {markdown_text(remark)}" for remark in remarks(comparison))])


def print_scorecard(card: Scorecard) -> None:
    terminal.say("Before any score", "bold")
    for number, gate in enumerate(card.gates, start=1):
        terminal.show(terminal.plain(f"{number}. {gate}"))
    if card.left_out:
        terminal.heading("Left out")
    for name, reasons in layout.left_out(card):
        terminal.say(f"{name}: {reasons}")
    terminal.heading(layout.basis(card) if card.units else _NONE_LEFT)
    for table in (layout.scores(card), layout.success_rates(card)):
        if len(table) > 1:
            terminal.show_rows(table)
            terminal.say("")
    for remark in layout.remarks(card):
        terminal.show(terminal.plain(remark))
    if owed := layout.owed(card):
        terminal.heading("What is owed")
    for name, missing, command in owed:
        terminal.say(f"{name}: {missing}")
        if command:
            terminal.say(f"    {command}", "dim")


def scorecard_markdown(card: Scorecard) -> str:
    blocks = ["### Before any score", "\n".join(f"1. {markdown_text(gate)}" for gate in card.gates)]
    if card.left_out:
        blocks += [
            "### Left out",
            "\n".join(f"- Unit {markdown_text(': '.join(pair))}" for pair in layout.left_out(card)),
        ]
    blocks += ["### Scores", markdown_text(layout.basis(card)) if card.units else _NONE_LEFT]
    blocks += [markdown_table(rows) for rows in (layout.scores(card), layout.success_rates(card)) if len(rows) > 1]
    blocks += map(markdown_text, layout.remarks(card))
    if owed := layout.owed(card):
        items = [
            f"- Unit {markdown_text(f'{name}: {missing}')} {markdown_code(command) if command else ''}".rstrip()
            for name, missing, command in owed
        ]
        blocks += ["### What is owed", "\n".join(items)]
    return "\n\n".join(blocks)
