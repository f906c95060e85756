"""The commands that start or reach a server."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vlaprof.profiler.cli import options, terminal
from vlaprof.profiler.measure.progress import Progress

if TYPE_CHECKING:
    from vlaprof.profiler.measure.job import Outcome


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
    prometheus_file: options.PrometheusFile = None,
    as_json: options.Json = False,
) -> None:
    """Start a pinned server for a policy, measure it, and write a record."""
    given = dict(locals())
    from vlaprof.profiler.measure.run import run as measure
    from vlaprof.profiler.measure.settings import RunSettings

    _finish(partial(measure, RunSettings(policy=policy, python=python, **_shared(given))), prometheus_file, as_json)


def attach(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, such as ws://127.0.0.1:8000.")],
    api: Annotated[str, typer.Option(help="openpi, lingbot, starvla, openwam, gr00t, openvla, vla-eval or triton.")],
    launch: Annotated[str | None, typer.Option(metavar="COMMAND", help="Start the server, and stop it after.")] = None,
    pid: Annotated[int | None, typer.Option(min=1, max=2**31 - 1, help="The running server's process, for M.")] = None,
    checkpoint: options.Checkpoints = None,
    option: options.Options = None,
    device: options.Device = "auto",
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
    prometheus_file: options.PrometheusFile = None,
    as_json: options.Json = False,
) -> None:
    """Measure another project's policy server. A token comes from VLAPROF_TOKEN."""
    given = dict(locals())
    from vlaprof.profiler.measure.attach import attach as measure
    from vlaprof.profiler.measure.settings import AttachSettings

    _finish(
        partial(measure, AttachSettings(url=url, api=api, launch=launch, pid=pid, **_shared(given))),
        prometheus_file,
        as_json,
    )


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
    from vlaprof.profiler.measure.settings import RunSettings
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
        startup_timeout_s=startup_timeout,
    )
    try:
        serve(settings, bind, port, announce)
    except KeyboardInterrupt:
        terminal.say("Stopped.", stderr=True)


def _shared(given: dict[str, Any]) -> dict[str, Any]:
    """The settings that `run` and `attach` have in common, from either one's arguments."""
    from vlaprof.profiler.measure.settings import CELL_VARIABLE
    from vlaprof.profiler.record.budgets import limits_given
    from vlaprof.protocols.protocol_file import load_protocol

    overrides = {key: given[key] for key in ("precision", "requests", "warmup")}
    return {
        **{key: given[key] for key in ("device", "launches", "shared_gpu", "name", "scoring")},
        "protocol": load_protocol(given["protocol"], integration_steps=given["steps"], **overrides),
        "checkpoints": given["checkpoint"] or [],
        "options": options.parse_options(given["option"]),
        "timeout_s": given["timeout"],
        "startup_timeout_s": given["startup_timeout"],
        "rate_hz": given["rate"],
        "out": given["out"].expanduser(),
        "limits": limits_given(given["max_p95_ms"], given["max_memory_gib"], given["min_d"]),
        "cell": os.environ.get(CELL_VARIABLE),
        "command": ["vlaprof", *sys.argv[1:]],
    }


def _finish(measure: Callable[[Progress], "Outcome"], prometheus_file: Path | None, as_json: bool) -> None:
    from vlaprof.profiler.cli.outcome import report_outcome
    from vlaprof.profiler.metrics import textfile

    if prometheus_file:
        textfile.check_writable(prometheus_file)
    with closing(terminal.TerminalProgress()) as progress:
        outcome = measure(progress)
    report_outcome(outcome, as_json)
    if prometheus_file:
        textfile.write(prometheus_file, outcome.record)
    raise typer.Exit(outcome.exit_code)
