"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from vlaprof import __version__
from vlaprof.profiler.cli import options, terminal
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


@app.command()
def run(
    policy: options.Policy,
    checkpoint: options.Checkpoints = None,
    option: options.Options = None,
    device: options.Device = "auto",
    python: options.Python = None,
    timeout: options.Timeout = 120,
    startup_timeout: options.StartupTimeout = 600,
    protocol: options.Protocol = None,
    precision: options.Precision = None,
    steps: options.Steps = None,
    requests: options.Requests = None,
    warmup: options.Warmup = None,
    rate: options.Rate = None,
    launches: options.Launches = 1,
    shared_gpu: options.SharedGpu = False,
    max_p95_ms: options.MaxP95 = None,
    max_memory_gib: options.MaxMemory = None,
    min_d: options.MinD = None,
    name: options.Name = None,
    out: options.Out = Path("records"),
    scoring: options.Scoring = None,
    as_json: options.Json = False,
) -> None:
    """Start a pinned server for a policy, measure it, and write a record."""
    from contextlib import closing

    from vlaprof.profiler.cli.outcome import report_outcome
    from vlaprof.profiler.measure import run as job
    from vlaprof.profiler.measure.launch import Timeouts
    from vlaprof.profiler.record.budgets import limits_given
    from vlaprof.protocols.protocol_file import load_protocol

    settings = job.RunSettings(
        policy=policy,
        protocol=load_protocol(
            protocol, precision=precision, integration_steps=steps, requests=requests, warmup=warmup
        ),
        checkpoints=checkpoint or [],
        options=options.parse_options(option),
        device=device,
        python=python,
        timeouts=Timeouts(request_s=timeout, startup_s=startup_timeout),
        rate_hz=rate,
        launches=launches,
        shared_gpu=shared_gpu,
        name=name,
        out=out.expanduser(),
        scoring=scoring,
        limits=limits_given(max_p95_ms, max_memory_gib, min_d),
        command=["vlaprof", *sys.argv[1:]],
    )
    with closing(terminal.TerminalProgress()) as progress:
        outcome = job.run(settings, progress)
    report_outcome(outcome, as_json)
    raise typer.Exit(outcome.exit_code)


@app.command()
def host(
    policy: options.Policy,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="The server has no login.")] = "127.0.0.1",
    checkpoint: options.Checkpoints = None,
    option: options.Options = None,
    device: options.Device = "auto",
    python: options.Python = None,
    startup_timeout: options.StartupTimeout = 600,
    protocol: options.Protocol = None,
    precision: options.Precision = None,
    steps: options.Steps = None,
) -> None:
    """Serve a policy over the Open Inference Protocol (KServe v2), until Ctrl-C."""
    from vlaprof.profiler.measure.host import host as serve
    from vlaprof.profiler.measure.launch import Timeouts
    from vlaprof.profiler.measure.run import RunSettings
    from vlaprof.profiler.record.schema import Device
    from vlaprof.protocols.protocol_file import load_protocol
    from vlaprof.protocols.wire import INFER_PATH

    def announce(url: str, on: Device) -> None:
        terminal.say(f"Serving {policy} on {on.model} at {url}{INFER_PATH}", stderr=True)

    settings = RunSettings(
        policy=policy,
        protocol=load_protocol(protocol, precision=precision, integration_steps=steps),
        checkpoints=checkpoint or [],
        options=options.parse_options(option),
        device=device,
        python=python,
        timeouts=Timeouts(request_s=startup_timeout, startup_s=startup_timeout),
    )
    try:
        serve(settings, bind, port, announce)
    except KeyboardInterrupt:
        terminal.say("Stopped.", stderr=True)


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
        sys.exit(error.exit_code)
    except Terminated as termination:
        sys.exit(128 + termination.number)
