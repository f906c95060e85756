"""The commands that start or reach a server. Their flags are the spec's settings."""

import inspect
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_flag
from vlaprof.profiler.cli import options
from vlaprof.profiler.report import terminal
from vlaprof.profiler.spec.labels import ALL_SETTINGS
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.rules import Rules
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec
from vlaprof.protocols.control import ServedApi

_ARGUMENTS = ("policy", "url")
_REQUIRED = ("policy", "url", "api")
_NOT_FOR_AB = [key for key, setting in SETTINGS.items() if setting.in_ab == "never"]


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
    help_text = setting.help_text(as_flag)
    if default:
        help_text = f"{help_text.removesuffix('.')} ({default} by default)."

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


@with_settings("run")
def run(as_json: options.Json = False, **settings: Any) -> None:
    """Start a server for a policy, measure it, and write a record."""
    _measure(settings, as_json)


@with_settings("attach")
def attach(as_json: options.Json = False, **settings: Any) -> None:
    """Measure another project's policy server. If it needs a token, set VLAPROF_TOKEN."""
    _measure(settings, as_json)


@with_settings("run", "ab", without=("policy", *_NOT_FOR_AB))
def ab(
    old_policy: Annotated[str, typer.Argument(metavar="OLD", help="The baseline, named as for run.")],
    new_policy: Annotated[
        str | None, typer.Argument(metavar="[NEW]", help="The policy under test (OLD by default).")
    ] = None,
    old: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting, or options.NAME, for OLD alone.")
    ] = None,
    new: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="The same for NEW, such as steps=4.")
    ] = None,
    markdown: options.Markdown = False,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Measure two policies in turns, and tell whether NEW is worse. Exit 0 if not, 1 if it is, 4 if it cannot tell."""
    from vlaprof.profiler.cli.views import show_pair
    from vlaprof.profiler.jobs import worker
    from vlaprof.profiler.measure.order import Order

    options.require_one_format(json=as_json, markdown=markdown)
    old_pairs = [_read_own_setting(typed) for typed in old or []]
    new_pairs = [_read_own_setting(typed) for typed in new or []]
    old_spec, new_spec, rules = read_pair(
        settings, _own_settings(old_policy, old_pairs), _own_settings(new_policy or old_policy, new_pairs)
    )
    command = ["vlaprof", *sys.argv[1:]]
    shared_pairs = [("options", typed) for typed in settings["options"] or []]
    order = Order(
        spec=new_spec,
        command=command,
        typed_options=_options_among([*shared_pairs, *old_pairs, *new_pairs]),
        baseline=Order(spec=old_spec, command=command),
        rules=rules,
    )
    with closing(terminal.ProgressLine()) as line:
        ending = worker.run(order, line)
    show_pair(ending, as_json, markdown)
    raise typer.Exit(ending.exit_code)


def _read_own_setting(typed: str) -> tuple[str, str]:
    key, equals, value = typed.partition("=")
    if not equals:
        raise InputError(f"--old and --new take KEY=VALUE, such as steps=4, and were given '{key}'.")
    setting, dot, option_name = key.strip().removeprefix("--").partition(".")
    if setting == "option":
        setting = "options"
    return setting + dot + option_name, value


def _own_settings(policy: str, pairs: list[tuple[str, str]]) -> dict[str, Any]:
    settings: dict[str, Any] = {"policy": policy}
    for key, value in pairs:
        if key in ("checkpoint", "options"):
            settings.setdefault(key, []).append(value)
        else:
            settings[key] = value
    return settings


def _options_among(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    found = []
    for key, value in pairs:
        if key == "options":
            name, _, text = value.partition("=")
            found.append((name.strip(), text))
        elif key.startswith("options."):
            found.append((key.removeprefix("options."), value))
    return found


@with_settings("host")
def host(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")] = 8000,
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. The server has no login.")
    ] = "127.0.0.1",
    served_api: Annotated[
        str, typer.Option("--api", metavar="kserve|openpi", help="With openpi, also serve openpi's WebSocket clients.")
    ] = "kserve",
    baseline: Annotated[
        Path | None, typer.Option(metavar="RECORD", help="Export this record's L95, to hold the live p95 against.")
    ] = None,
    **settings: Any,
) -> None:
    """Serve a policy to robots, over the Open Inference Protocol (KServe v2) or as openpi does, until Ctrl-C."""
    from vlaprof.profiler.measure import hosting
    from vlaprof.profiler.record.store import read_record

    known: dict[str, ServedApi] = {name: name for name in get_args(ServedApi)}
    api = known.get(served_api.strip().lower())
    if api is None:
        raise InputError(f"--api is '{served_api}'. Choose from {', '.join(known)}.")
    record = read_record(baseline) if baseline else None
    try:
        hosting.host(read_spec(settings), api, bind, port, record, lambda line: terminal.say(line, stderr=True))
    except KeyboardInterrupt:
        terminal.say("Stopped.", stderr=True)


def _measure(settings: dict[str, Any], as_json: bool) -> None:
    from vlaprof.profiler.cli.views import show_outcome
    from vlaprof.profiler.jobs import worker
    from vlaprof.profiler.measure.order import Order

    with closing(terminal.ProgressLine()) as line:
        ending = worker.run(Order(spec=read_spec(settings), command=["vlaprof", *sys.argv[1:]]), line)
    show_outcome(ending, as_json)
    raise typer.Exit(ending.exit_code)
