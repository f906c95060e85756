"""A scorecard as the terminal shows it, and in Markdown."""

from vlaprof.profiler.report import terminal
from vlaprof.profiler.report.markdown import markdown_code, markdown_list, markdown_table, markdown_text
from vlaprof.profiler.scorecard import layout
from vlaprof.profiler.scorecard.card import Scorecard


def print_scorecard(card: Scorecard) -> None:
    terminal.say("Before any score", "bold")
    for number, gate in enumerate(card.gates, start=1):
        terminal.show(terminal.plain(f"{number}. {gate}"))
    if card.left_out:
        terminal.heading("Left out")
    for name, reasons in layout.left_out(card):
        terminal.say(f"{name}: {reasons}")
    terminal.heading(_basis(card))
    for rows in _tables(card):
        terminal.show_rows(rows)
        terminal.say("")
    for remark in _sentences(card):
        terminal.show(terminal.plain(remark))
    owed = layout.owed(card)
    if owed:
        terminal.heading("What is owed")
    for name, missing, command in owed:
        terminal.say(f"{name}: {missing}")
        if command:
            terminal.say(f"    {command}", "dim")


def scorecard_markdown(card: Scorecard) -> str:
    blocks = ["### Before any score", markdown_list(card.gates, marker="1.")]
    if card.left_out:
        items = [f"Unit {name}: {reasons}" for name, reasons in layout.left_out(card)]
        blocks += ["### Left out", markdown_list(items)]
    blocks += ["### Scores", markdown_text(_basis(card))]
    blocks += [markdown_table(rows) for rows in _tables(card)]
    blocks += [markdown_text(remark) for remark in _sentences(card)]
    owed_lines = []
    for name, missing, command in layout.owed(card):
        line = "- " + markdown_text(f"Unit {name}: {missing}")
        if command:
            line += f" {markdown_code(command)}"
        owed_lines.append(line)
    if owed_lines:
        blocks += ["### What is owed", "\n".join(owed_lines)]
    return "\n\n".join(blocks)


def _basis(card: Scorecard) -> str:
    return layout.basis(card) if card.units else "No unit passes the screen."


def _sentences(card: Scorecard) -> list[str]:
    return [*layout.leads(card), *layout.warnings(card), *layout.remarks(card)]


def _tables(card: Scorecard) -> list[list[list[str]]]:
    """Those that have more than a heading."""
    tables = [layout.scores(card), layout.intervals(card)]
    if any(unit.record_id for unit in card.units):
        tables.append(layout.costs(card))
    tables.append(layout.success_rates(card))
    return [rows for rows in tables if len(rows) > 1]
