"""How a run or an `ab` came out: on the terminal, as JSON or in Markdown."""

import json

from vlaprof.profiler.cli.comparison_view import show_comparison
from vlaprof.profiler.cli.record_view import render_record
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.record.files import read_signature, signature_path
from vlaprof.profiler.record.record import to_json
from vlaprof.profiler.report import terminal
from vlaprof.profiler.report.markdown import markdown_text
from vlaprof.profiler.report.phrases import count_of

_STARTS_OF_STACK_LINES = ("Traceback (most", "Thread 0x", "Current thread 0x", "  ")
_MOST_OUTPUT_LINES = 6


def show_outcome(ending: Ending, as_json: bool) -> None:
    assert ending.record
    if as_json:
        print(to_json(ending.record))
    else:
        terminal.show(render_record(ending.record, with_fault=False))
        terminal.say("")
    if ending.record_path:
        terminal.say(f"Record: {ending.record_path}", stderr=as_json)
        if read_signature(ending.record_path):
            terminal.say(f"Signature: {signature_path(ending.record_path)}", stderr=as_json)
    if ending.error:
        _say_error(str(ending.error))
    _show_last_output(ending)
    if ending.fault is None:
        return
    timed = ending.record.summary.timed_requests
    if ending.record_path and timed:
        kept = count_of(timed, "timed request")
        terminal.say(f"The run stopped early. Its record keeps what was measured until then: {kept}.", stderr=True)
    if ending.was_bad_input:
        # The error says what to mend, so it comes last, and does not send its reader to the policy's log.
        terminal.say(f"Log: {ending.log_path}", stderr=as_json)
        _say_error(str(ending.fault))
    else:
        _say_error(f"{ending.fault} Log: {ending.log_path}")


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
        for warning in side.record.policy.warnings if side.record else []:
            terminal.say(f"Warning for {label}: {warning}", "yellow", stderr=as_json or markdown)
        line = f"{label}'s record: {side.record_path or 'not saved.'}"
        if not ending.comparison:
            line += f" Log: {side.log_path}"
        terminal.say(line, stderr=as_json or markdown)
        _show_last_output(side)
    if ending.fault and ending.was_bad_input and ending.record_path:
        terminal.say("The run stopped early. Its records keep what was measured until then.", stderr=True)
    if problems:
        _say_error(problems)


def _say_error(text: str) -> None:
    terminal.say(f"Error: {text}", "red", stderr=True)


def _show_last_output(ending: Ending) -> None:
    """A traceback is left to the log, since the error has its cause and its place."""
    lines = [line for line in ending.last_output if not line.startswith(_STARTS_OF_STACK_LINES)]
    if lines:
        terminal.say("The policy's last output:", stderr=True)
    for line in lines[-_MOST_OUTPUT_LINES:]:
        terminal.say(f"    {line}", "dim", stderr=True)
