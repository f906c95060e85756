"""The flags that commands share, apart from a run's settings."""

import math
from pathlib import Path
from typing import Annotated

import typer

from vlaprof.common.errors import InputError


def positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and 0 < value <= 1e6):
        raise typer.BadParameter("it must be above 0 and at most 1,000,000.")
    return value


def score(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 100:
        raise typer.BadParameter("it must be from 0 to 100.")
    return value


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.", rich_help_panel="Output")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown.", rich_help_panel="Output")]
Signers = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Say who signed each record, by this OpenSSH allowed-signers file.")
]
RecordPaths = Annotated[list[Path], typer.Argument(metavar="RECORD...", help="Records' .json files.")]
RecordPath = Annotated[Path, typer.Argument(metavar="RECORD", help="A record's .json file.")]


def require_one_format(**asked: bool) -> None:
    flags = [f"--{name}" for name, is_asked in asked.items() if is_asked]
    if len(flags) > 1:
        raise InputError(f"Choose one of {' and '.join(flags)}.")
