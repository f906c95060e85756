"""The commands that are about this machine."""

import json
from pathlib import Path
from typing import Annotated

import typer

from vlaprof.common.errors import CheckError
from vlaprof.profiler.cli import options, setting_flags
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.report import terminal


def service(
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on; 0 takes a free one.")
    ] = 8080,
    records: Annotated[Path, typer.Option(metavar="DIR", help="The folder of records.")] = Path("records"),
    policies: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Let jobs run the policies and checkpoints in this folder.")
    ] = None,
    python: setting_flags.Python = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run jobs only on this device, such as cuda:0. Repeat it for several."),
    ] = None,
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. Any address but loopback needs a login.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also answer to this host name, as behind a proxy.")
    ] = None,
    sign_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Sign what the service measures with this SSH key.")
    ] = None,
    signers: options.Signers = None,
) -> None:
    """Serve a job queue, the records, a web page and Prometheus metrics. For a login, set VLAPROF_SERVICE_TOKEN."""
    from vlaprof.profiler.service.app import ServiceSettings, serve

    settings = ServiceSettings(
        address=bind,
        port=port,
        records=records,
        policies=policies,
        python=python,
        devices=device or [],
        host_names=allow_host or [],
        sign_key=sign_key,
        signers=signers,
    )
    try:
        serve(settings, lambda text: terminal.say(text, stderr=True))
    except KeyboardInterrupt:
        terminal.say("Stopped.", stderr=True)


def doctor(python: setting_flags.Python = None, as_json: options.Json = False) -> None:
    """Show the devices, what can be measured here, and why not the rest."""
    from dataclasses import asdict

    from vlaprof.profiler.cli.machine_views import show_findings
    from vlaprof.profiler.measure.doctor import examine

    findings = examine(python)
    if as_json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=1))
    else:
        show_findings(findings)


def selftest(
    device: setting_flags.Device = "auto",
    python: setting_flags.Python = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the result and its records, with the driver's readings.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check the measurements on this device against policies of known time and memory. Exit 1 if one is off."""
    from contextlib import closing

    from vlaprof.profiler.cli.machine_views import show_selftest
    from vlaprof.profiler.drivers.selftest import selftest as run_cases

    with closing(terminal.ProgressLine()) as line:
        result = run_cases(device, python, out, Progress(line))
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        show_selftest(result)
    if any(case.status == "fail" for case in result.cases):
        raise typer.Exit(CheckError.exit_code)
