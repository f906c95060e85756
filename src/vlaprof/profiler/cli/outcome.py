"""Prints how a run ended."""

from vlaprof.profiler.cli import terminal
from vlaprof.profiler.cli.result import render
from vlaprof.profiler.measure.job import Outcome
from vlaprof.profiler.record.sealing import to_json


def report_outcome(outcome: Outcome, as_json: bool) -> None:
    record, slot = outcome.record, outcome.slot
    if as_json:
        print(to_json(record))
    else:
        terminal.show(render(record, with_fault=False))
        terminal.say("")
    if outcome.write_error:
        terminal.say(f"Error: {outcome.write_error}", "red", stderr=True)
    else:
        terminal.say(f"Record: {slot.record_path}", stderr=as_json)
    if record.fault:
        terminal.say(f"Error: {record.fault} Log: {slot.log_path}", "red", stderr=True)
