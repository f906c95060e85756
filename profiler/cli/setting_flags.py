"""The flags that are made from the spec's settings."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from vlaprof.common.messages import as_flag
from vlaprof.profiler.cli.help_screen import with_default
from vlaprof.profiler.spec.labels import ALL_SETTINGS
from vlaprof.profiler.spec.rules import Rules
from vlaprof.profiler.spec.run import SETTINGS, Spec

_ARGUMENTS = ("policy", "url")
_REQUIRED = ("policy", "url", "api")

Device = Annotated[str, typer.Option(metavar="DEVICE", help=SETTINGS["device"].help_text(as_flag))]
Python = Annotated[str | None, typer.Option(metavar="PATH", help=SETTINGS["python"].help_text(as_flag))]
Scoring = Annotated[
    Path | None, typer.Option(metavar="FILE", help=SETTINGS["scoring"].help_text(as_flag), rich_help_panel="Output")
]


def with_settings(
    *commands: str, without: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a function a flag for each setting of the command. It gets them as text, for the spec to check."""

    def add(function: Callable[..., None]) -> Callable[..., None]:
        own = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        fitting = [key for key, setting in ALL_SETTINGS.items() if set(commands) & set(setting.commands)]
        derived = [_parameter(key) for key in fitting if key not in without]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*derived, *own)]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {each.name: each.annotation for each in parameters}
        return function

    return add


def _parameter(key: str) -> inspect.Parameter:
    setting = ALL_SETTINGS[key]
    default = (Spec.model_fields | Rules.model_fields)[key].default
    help_text = with_default(setting.help_text(as_flag), default)

    kind: Any = str | None
    if default is False:
        kind = bool | None
    elif isinstance(default, list | dict):
        kind = list[str] | None

    metavar = None if default is False else setting.metavar
    if key in _ARGUMENTS:
        info = typer.Argument(help=help_text, metavar=metavar, show_default=False)
    else:
        info = typer.Option(
            as_flag(key), help=help_text, metavar=metavar, show_default=False, rich_help_panel=setting.panel
        )

    # The spec has the real defaults, so a flag that is left out says nothing.
    left_out: Any = None
    if key in _REQUIRED:
        left_out = inspect.Parameter.empty
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=left_out, annotation=Annotated[kind, info])
