"""The options that commands share."""

import math
from pathlib import Path
from typing import Annotated

import typer

from vlaprof.protocols.errors import InputError

_WORKLOAD, _BUDGETS, _OUTPUT = "Workload", "Budgets (exit 1 unless met)", "Output"


def positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and 0 < value <= 1e6):
        raise typer.BadParameter("it must be above 0 and at most 1,000,000.")
    return value


def _rate(value: float | None) -> float | None:
    if value is not None and not 0.001 <= value <= 100_000:
        raise typer.BadParameter("it must be from 0.001 to 100,000.")
    return value


def score(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 100:
        raise typer.BadParameter("it must be from 0 to 100.")
    return value


Policy = Annotated[
    str,
    typer.Argument(
        metavar="POLICY",
        help="demo, FILE.py or FILE.py:FUNCTION, or a LeRobot checkpoint's folder or Hugging Face id.",
    ),
]
Checkpoints = Annotated[
    list[str] | None,
    typer.Option("--checkpoint", metavar="PATH", help="Weights, for the policy and for W. Repeat it for a base model."),
]
Options = Annotated[list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help="Passed to the policy.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda:N or a GPU's UUID.")]
Python = Annotated[str | None, typer.Option(metavar="PATH", help="The policy's own interpreter or environment.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", callback=positive, help="For one timed request.")]
StartupTimeout = Annotated[
    float, typer.Option(metavar="SECONDS", callback=positive, help="For loading, and for the first request.")
]

Protocol = Annotated[
    str | None,
    typer.Option(
        metavar="FILE|PRESET",
        help="A YAML file, or a preset such as robotwin, abot-m0 or openpi-droid.",
        rich_help_panel=_WORKLOAD,
    ),
]
Precision = Annotated[str | None, typer.Option(help="fp32, bf16 or fp16.", rich_help_panel=_WORKLOAD)]
Steps = Annotated[int | None, typer.Option(help="Integration (denoising) steps.", rich_help_panel=_WORKLOAD)]
Requests = Annotated[
    int | None,
    typer.Option(help="Timed requests: 500 by default, 200 or more for D.", rich_help_panel=_WORKLOAD),
]
Warmup = Annotated[
    int | None,
    typer.Option(help="The least number of warm-up requests: 20 by default.", rich_help_panel=_WORKLOAD),
]

Rate = Annotated[
    float | None,
    typer.Option(metavar="HZ", callback=_rate, help="Send on a schedule, not back to back.", rich_help_panel=_WORKLOAD),
]
Launches = Annotated[
    int, typer.Option(min=1, max=100, help="Repeat in this many fresh server processes.", rich_help_panel=_WORKLOAD)
]
SharedGpu = Annotated[bool, typer.Option("--shared-gpu", help="Measure although others keep the GPU busy.")]

MaxP95 = Annotated[float | None, typer.Option(callback=positive, help="The most L95.", rich_help_panel=_BUDGETS)]
MaxMemory = Annotated[float | None, typer.Option(callback=positive, help="The most M.", rich_help_panel=_BUDGETS)]
MinD = Annotated[float | None, typer.Option(callback=score, help="The least D.", rich_help_panel=_BUDGETS)]

Name = Annotated[str | None, typer.Option(help="The record's name.", rich_help_panel=_OUTPUT)]
Out = Annotated[Path, typer.Option(metavar="DIR", help="For the record and the log.", rich_help_panel=_OUTPUT)]
Scoring = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Your own anchors and weights for D.", rich_help_panel=_OUTPUT),
]
PrometheusFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE.prom", help="Also write the result for node_exporter.", rich_help_panel=_OUTPUT),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.", rich_help_panel=_OUTPUT)]
RecordPath = Annotated[Path, typer.Argument(metavar="RECORD", help="A record's .json file.")]


def parse_options(pairs: list[str] | None) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not key.strip() or not equals:
            raise InputError(f"--option takes KEY=VALUE, and was given '{pair}'.")
        if options.setdefault(key.strip(), value) != value:
            raise InputError(f"--option {key} is given twice, with different values. Keep one.")
    return options


def parse_tolerance(text: str) -> float:
    """As a share. A bare 0.05 could mean 5% or a twentieth of one, so it is refused."""
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent <= 1000:
        raise InputError(f"--tolerance is '{text}'. Give a percentage, such as 5%.")
    if 0 < percent < 1 and "%" not in text:
        raise InputError(f"--tolerance {text} is ambiguous. Write {percent * 100:g}% or {percent:g}%.")
    return percent / 100
