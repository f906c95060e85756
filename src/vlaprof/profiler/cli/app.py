"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from vlaprof import __version__
from vlaprof.profiler.cli import choosing, measuring, options, terminal
from vlaprof.profiler.cli.markdown import markdown_text
from vlaprof.profiler.measure.signals import Terminated, interrupt_on_termination
from vlaprof.protocols.errors import InputError, VlaprofError

app = typer.Typer(
    help="Measure a robot policy's weight size W, peak memory M and p95 latency L95, with a record to check.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vlaprof {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


for command in (measuring.run, measuring.attach, measuring.host, choosing.sweep, choosing.scorecard):
    app.command()(command)


@app.command()
def show(record: options.RecordPath, as_json: options.Json = False) -> None:
    """Verify a record, and print its result."""
    from vlaprof.profiler.cli.result import render
    from vlaprof.profiler.record.sealing import to_json
    from vlaprof.profiler.record.store import read_record

    verified = read_record(record)
    if as_json:
        print(to_json(verified))
    else:
        terminal.show(render(verified))


@app.command()
def verify(record: options.RecordPath, as_json: options.Json = False) -> None:
    """Check a record's id, and recompute its summary from its raw readings."""
    from vlaprof.profiler.record.store import read_record

    verified = read_record(record)
    if as_json:
        print(json.dumps({"verified": True, "id": verified.id, "status": verified.status}))
    else:
        terminal.say(f"{record} is consistent: its id matches, and its summary follows from its readings.")
        if verified.fault:
            terminal.say(f"It records an incomplete run. {verified.fault}")


@app.command()
def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The baseline's record.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The record under test.")],
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much slower L95 may be.")] = "5%",
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A difference that is the thing compared, such as steps.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: options.Json = False,
) -> None:
    """Tell whether NEW is slower than OLD. Exit 0 if not, 1 if it is, 4 if the records cannot tell."""
    from vlaprof.profiler.cli.comparison import render, to_markdown
    from vlaprof.profiler.compare import comparison
    from vlaprof.profiler.record.store import read_record

    if markdown and as_json:
        raise InputError("Choose one of --markdown and --json.")
    result = comparison.compare(read_record(old), read_record(new), options.parse_tolerance(tolerance), vary or [])
    if as_json or markdown:
        print(result.model_dump_json(indent=1) if as_json else to_markdown(result))
    else:
        terminal.show(render(result))
    raise typer.Exit(comparison.EXIT_CODES[result.verdict])


@app.command()
def report(
    records: Annotated[list[Path], typer.Argument(metavar="RECORD...", help="Records' .json files.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")] = Path("report.html"),
) -> None:
    """Verify records, and write one HTML file that opens offline."""
    from vlaprof.profiler.record.store import read_record
    from vlaprof.profiler.report.html import render_report, write_page

    write_page(out, lambda: render_report([read_record(path) for path in records]))
    terminal.say(f"Report: {out}")


@app.command()
def service(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    records: Annotated[Path, typer.Option(metavar="DIR", help="The folder of records.")] = Path("records"),
    policies: Annotated[Path | None, typer.Option(metavar="DIR", help="Jobs may run what is under it.")] = None,
    python: options.Python = None,
    device: Annotated[list[str] | None, typer.Option(help="Take jobs only on these. Repeat it for several.")] = None,
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="The name behind a proxy.")] = None,
) -> None:
    """Serve a job queue, the records, a web page and Prometheus metrics. The token is VLAPROF_SERVICE_TOKEN."""
    from vlaprof.profiler.service.app import ServiceSettings, serve

    settings = ServiceSettings(
        address=bind,
        port=port,
        records=records,
        policies=policies,
        python=python,
        devices=device or [],
        host_names=allow_host or [],
    )
    try:
        serve(settings, lambda text: terminal.say(text, stderr=True))
    except KeyboardInterrupt:
        terminal.say("Stopped.", stderr=True)


@app.command()
def doctor(python: options.Python = None, as_json: options.Json = False) -> None:
    """Show the devices, what can be measured here, and why not the rest."""
    from dataclasses import asdict

    from rich.table import Table

    from vlaprof.profiler.measure.doctor import examine

    findings = examine(python)
    if as_json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=1))
        return
    table = Table.grid("", "", "", padding=(0, 2))
    table.columns[2].overflow = "fold"
    for finding in findings:
        mark = terminal.plain("yes", "green") if finding.ok else terminal.plain("no", "yellow")
        table.add_row(mark, terminal.plain(finding.subject, "bold"), terminal.plain(finding.detail))
    terminal.show(table)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a record."""
    from vlaprof.profiler.record.schema import json_schema

    print(json.dumps(json_schema(), indent=1))


def main() -> None:
    interrupt_on_termination()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="vlaprof")
    except VlaprofError as error:
        terminal.say(f"Error: {error}", "red", stderr=True)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        elif "--markdown" in sys.argv:
            print(f"**Refused.** {markdown_text(str(error))}")
        sys.exit(error.exit_code)
    except Terminated as termination:
        sys.exit(128 + termination.number)
