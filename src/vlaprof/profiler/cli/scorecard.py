"""The scorecard in the terminal, and in Markdown."""

from vlaprof.profiler.cli import terminal
from vlaprof.profiler.cli.markdown import markdown_code, markdown_table, markdown_text
from vlaprof.profiler.scorecard import layout
from vlaprof.profiler.scorecard.card import Scorecard

_NONE_LEFT = "No unit passes the screen."


def print_scorecard(card: Scorecard) -> None:
    terminal.say("Before any score", "bold")
    for number, gate in enumerate(card.gates, start=1):
        terminal.show(terminal.plain(f"{number}. {gate}"))
    if card.left_out:
        terminal.heading("Left out")
    for name, reasons in layout.left_out(card):
        terminal.say(f"{name}: {reasons}")
    terminal.heading(layout.basis(card) if card.units else _NONE_LEFT)
    for rows in (layout.scores(card), layout.success_rates(card)):
        if len(rows) > 1:
            terminal.show_rows(rows)
            terminal.say("")
    for remark in layout.remarks(card):
        terminal.show(terminal.plain(remark))
    if owed := layout.owed(card):
        terminal.heading("What is owed")
    for name, missing, command in owed:
        terminal.say(f"{name}: {missing}")
        if command:
            terminal.say(f"    {command}", "dim")


def to_markdown(card: Scorecard) -> str:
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
