"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import functools
import io
import json
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from vlaprof import __version__
from vlaprof.common.errors import VlaprofError
from vlaprof.common.privacy import Redactor
from vlaprof.profiler.cli import (
    choice_commands,
    machine_commands,
    measure_commands,
    optimize_command,
    record_commands,
    reference_command,
)
from vlaprof.profiler.measure.processes.signals import Terminated, interrupt_on_termination
from vlaprof.profiler.report import terminal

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


def _with_exit_code_of_signal(command: Callable[..., None]) -> Callable[..., None]:
    """Typer would give any interrupt the exit code of Ctrl-C, whichever signal caused it."""

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        try:
            command(**arguments)
        except Terminated as termination:
            raise typer.Exit(128 + termination.number) from None

    return call


# `--help` lists them in this order.
_COMMANDS: tuple[Callable[..., None], ...] = (
    measure_commands.run,
    measure_commands.attach,
    measure_commands.ab,
    optimize_command.optimize,
    measure_commands.host,
    record_commands.show,
    record_commands.sign,
    record_commands.verify,
    record_commands.compare,
    record_commands.report,
    choice_commands.sweep,
    choice_commands.success,
    choice_commands.scorecard,
    machine_commands.service,
    machine_commands.doctor,
    machine_commands.selftest,
    reference_command.reference,
    record_commands.schema,
)
for command in _COMMANDS:
    app.command()(_with_exit_code_of_signal(command))


def main() -> None:
    interrupt_on_termination()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    run()


def run() -> None:
    try:
        app(prog_name="vlaprof")
    except VlaprofError as error:
        _show_error(error)
        sys.exit(error.exit_code)
    except Terminated as termination:
        sys.exit(128 + termination.number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _show_error(error: VlaprofError) -> None:
    """A script that asked for JSON or Markdown finds the error in that form too."""
    text = Redactor().hide(str(error), shortest=8)
    terminal.say(f"Error: {text}", "red", stderr=True)
    if "--json" in sys.argv:
        print(json.dumps({"error": text}))
    elif "--markdown" in sys.argv:
        from vlaprof.profiler.report.markdown import markdown_text

        print(f"**Refused.** {markdown_text(text)}")
