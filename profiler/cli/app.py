"""The command line. Only the command that was typed is loaded, and it imports what it needs when it runs."""

import functools
import importlib
import io
import json
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from vlaprof import __version__
from vlaprof.common.errors import VlaprofError
from vlaprof.common.privacy import Redactor
from vlaprof.profiler.cli import help_screen
from vlaprof.profiler.measure.processes.signals import Terminated, interrupt_on_termination
from vlaprof.profiler.report import terminal

_MEASURE = "Measure and serve a policy"
_READ = "Work with records"
_CHOOSE = "Choose among models and settings"
_MACHINE = "On this machine"
# Each command's module, and its heading in `--help`, which lists them in this order.
_COMMANDS = {
    "run": ("measure_commands", _MEASURE),
    "attach": ("measure_commands", _MEASURE),
    "ab": ("measure_commands", _MEASURE),
    "optimize": ("optimize_command", _MEASURE),
    "host": ("measure_commands", _MEASURE),
    "show": ("record_commands", _READ),
    "sign": ("record_commands", _READ),
    "verify": ("record_commands", _READ),
    "compare": ("compare_command", _READ),
    "report": ("record_commands", _READ),
    "schema": ("record_commands", _READ),
    "sweep": ("choice_commands", _CHOOSE),
    "success": ("choice_commands", _CHOOSE),
    "scorecard": ("choice_commands", _CHOOSE),
    "service": ("machine_commands", _MACHINE),
    "doctor": ("machine_commands", _MACHINE),
    "selftest": ("machine_commands", _MACHINE),
    "reference": ("reference_command", _MACHINE),
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"vlaprof {__version__}")
        raise typer.Exit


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


def build_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=help_screen.Commands,
        help=(
            "Measure a robot policy's weight size W, peak memory M and p95 latency L95, with a record to check. "
            "Try `vlaprof run demo`. `vlaprof COMMAND --help` lists a command's options."
        ),
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in names:
        module, heading = _COMMANDS[name]
        command = getattr(importlib.import_module(f"vlaprof.profiler.cli.{module}"), name)
        app.command(cls=help_screen.Command, rich_help_panel=heading)(_with_exit_code_of_signal(command))
    return app


def main() -> None:
    interrupt_on_termination()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    run()


def run() -> None:
    try:
        typed = [word for word in sys.argv[1:2] if word in _COMMANDS]
        build_app(typed or _COMMANDS)(prog_name="vlaprof")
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
