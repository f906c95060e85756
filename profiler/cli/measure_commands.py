"""The commands that start or reach a server. Their flags are the spec's settings."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import typer

from vlaprof.common.errors import InputError
from vlaprof.profiler.cli import options
from vlaprof.profiler.report import terminal
from vlaprof.profiler.spec import RULE_SETTINGS, SETTINGS, Rules, Spec, flag, read_pair, read_spec

_ARGUMENTS, _REQUIRED = ("policy", "url"), ("policy", "url", "api")


def with_settings(
    *commands: str, without: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a function a flag for each setting of the command. It gets them as text, for the spec to check."""

    def add(function: Callable[..., None]) -> Callable[..., None]:
        own = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        fitting = (key for key, each in (SETTINGS | RULE_SETTINGS).items() if set(commands) & set(each.commands))
        derived = [_parameter(key) for key in fitting if key not in without]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*derived, *own)]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {each.name: each.annotation for each in parameters}
        return function

    return add


def _parameter(key: str) -> inspect.Parameter:
    setting, default = (SETTINGS | RULE_SETTINGS)[key], (Spec.model_fields | Rules.model_fields)[key].default
    kind = bool if default is False else list[str] | None if isinstance(default, list | dict) else str | None
    shown = f"{setting.help.removesuffix('.')} ({default} by default)." if default else setting.help
    described: Any = {"help": shown, "metavar": None if kind is bool else setting.metavar, "show_default": False}
    info = (
        typer.Argument(**described)
        if key in _ARGUMENTS
        else typer.Option(flag(key), rich_help_panel=setting.panel, **described)
    )
    value = inspect.Parameter.empty if key in _REQUIRED else False if kind is bool else None
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=Annotated[kind, info])


@with_settings("run")
def run(as_json: options.Json = False, **settings: Any) -> None:
    """Start a server for a policy, measure it, and write a record."""
    _measure(settings, as_json)


@with_settings("attach")
def attach(as_json: options.Json = False, **settings: Any) -> None:
    """Measure another project's policy server. If it needs a token, set VLAPROF_TOKEN."""
    _measure(settings, as_json)


@with_settings("run", "ab", without=("policy", "robots", "prometheus_file", "max_p95_ms", "max_memory_gib", "min_d"))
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
    from vlaprof.profiler.jobs.worker import carry_out
    from vlaprof.profiler.measure.measurement import Order

    options.require_one_format(json=as_json, markdown=markdown)
    sides = _own_settings(old_policy, old), _own_settings(new_policy or old_policy, new)
    before, after, rules = read_pair(settings, *sides)
    command = ["vlaprof", *sys.argv[1:]]
    with closing(terminal.ProgressLine()) as line:
        ending = carry_out(
            Order(spec=after, command=command, baseline=Order(spec=before, command=command), rules=rules), line
        )
    show_pair(ending, as_json, markdown)
    raise typer.Exit(ending.exit_code)


def _own_settings(policy: str, pairs: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {"policy": policy}
    for key, equals, value in (pair.partition("=") for pair in pairs or []):
        if not equals:
            raise InputError(f"--old and --new take KEY=VALUE, such as steps=4, and were given '{key}'.")
        name = key.strip().removeprefix("--")
        name = re.sub(r"^option\b", "options", name)
        settings[name] = [*settings.get(name, []), value] if name in ("checkpoint", "options") else value
    return settings


@with_settings("host")
def host(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")] = 8000,
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. The server has no login.")
    ] = "127.0.0.1",
    **settings: Any,
) -> None:
    """Serve a policy over the Open Inference Protocol (KServe v2), until Ctrl-C."""
    from vlaprof.profiler.measure.own_server import host as serve
    from vlaprof.profiler.record.schema import Device
    from vlaprof.protocols.wire import INFER_PATH

    def announce(url: str, on: Device) -> None:
        terminal.say(f"Serving {settings['policy']} on {on.model} at {url}{INFER_PATH}", stderr=True)

    try:
        serve(read_spec(settings), bind, port, announce)
    except KeyboardInterrupt:
        terminal.say("Stopped.", stderr=True)


def _measure(settings: dict[str, Any], as_json: bool) -> None:
    from vlaprof.profiler.cli.views import show_outcome
    from vlaprof.profiler.jobs.worker import carry_out
    from vlaprof.profiler.measure.measurement import Order

    with closing(terminal.ProgressLine()) as line:
        outcome = carry_out(Order(spec=read_spec(settings), command=["vlaprof", *sys.argv[1:]]), line)
    show_outcome(outcome, as_json)
    raise typer.Exit(outcome.exit_code)
