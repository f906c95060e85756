"""What `doctor` and `selftest` found, as the terminal shows it."""

from collections.abc import Sequence

from rich.table import Column, Table

from vlaprof.profiler.drivers.selftest import Case, SelfTest
from vlaprof.profiler.measure.doctor import Finding
from vlaprof.profiler.report import terminal
from vlaprof.profiler.report.terminal import plain


def show_findings(findings: Sequence[Finding]) -> None:
    table = Table.grid(Column(), Column(), Column(overflow="fold"), padding=(0, 2))
    for finding in findings:
        mark = plain("yes", "green") if finding.ok else plain("no", "yellow")
        table.add_row(mark, plain(finding.subject, "bold"), plain(finding.detail))
    terminal.show(table)


def show_selftest(result: SelfTest) -> None:
    tried = [case for case in result.cases if case.status != "skipped"]
    passed = [case for case in tried if case.status == "pass"]
    terminal.say(f"Self-test on {result.device.model} ({result.device.kind})", "bold")
    terminal.show_rows([["", "truth", "measured", "error", ""], *map(_row, tried)])
    terminal.say("")
    for case in result.cases:
        if case.status == "fail":
            terminal.say(f"{case.name} failed. {case.detail}")
        elif case.status == "skipped":
            terminal.say(f"{case.name} was skipped. {case.detail}")
    terminal.say(f"{len(passed)} of {len(tried)} cases passed.", "green" if passed == tried else "red")


def _row(case: Case) -> list[str]:
    error = "–"
    if case.truth is not None and case.measured is not None:
        # Adding 0.0 turns a negative zero into zero.
        difference = round(case.measured - case.truth, 6) + 0.0
        error = f"{difference:+,.2f} {case.unit}"
    return [case.name, _amount(case.truth, case.unit), _amount(case.measured, case.unit), error, case.status]


def _amount(value: float | None, unit: str) -> str:
    return "–" if value is None else f"{value:,.2f} {unit}"
