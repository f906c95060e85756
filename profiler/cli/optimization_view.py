"""How an `optimize` came out, on one screen or as JSON."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from vlaprof.common.messages import joined
from vlaprof.profiler.cli.views import show_outcome
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.report import optimization_words as words
from vlaprof.profiler.report import terminal
from vlaprof.profiler.report.terminal import plain

_COLOURS = {"pass": "green", "warn": "yellow"}


def show_optimization(ending: Ending, as_json: bool) -> None:
    result = ending.optimization
    if result is None:
        # The original itself failed.
        show_outcome(ending, as_json)
        return
    assert ending.record
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        terminal.show(_render(result))
        for remark in words.remarks(result, ending.record):
            terminal.say(str(remark))
    files = {
        "The original's record": result.old_record_file,
        "The winner's record": result.new_record_file,
        "Report": result.report_file,
    }
    for label, path in files.items():
        if path:
            terminal.say(f"{label}: {path}", stderr=as_json)
    if result.settings_file:
        terminal.say(f"To use it with run or host: --settings {result.settings_file}", "bold", stderr=as_json)
    if ending.error:
        terminal.say(f"Error: {ending.error}", "red", stderr=True)


def _render(result: Optimization) -> RenderableType:
    heading = (f"{words.title(result)}. ", f"bold {_COLOURS[words.tone(result)]}")
    verdict = Text.assemble(heading, plain(str(joined(words.explanation(result)))))

    (_, *labels), *rows = words.figure_rows(result)
    figures = _table("", *(Column(label, justify="right") for label in labels))
    for row in rows:
        figures.add_row(*map(plain, row))
    if not result.trials:
        return Group(verdict, Text(), figures, Text())

    (trial, gain, rmse, _, why), *rows = words.trial_rows(result)
    trials = _table(
        Column(trial, overflow="fold"),
        Column(gain, justify="right", no_wrap=True),
        Column(rmse, justify="right", no_wrap=True),
        Column(why, overflow="fold"),
    )
    for row, each in zip(rows, result.trials, strict=True):
        style = "bold" if each.status == "kept" else ""
        trials.add_row(*(plain(text, style) for text in (*row[:3], row[4])))
    return Group(verdict, Text(), figures, Text(), trials, Text())


def _table(*columns: Column | str) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="dim")
