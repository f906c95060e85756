"""The commands that start or reach a server. Their flags are the spec's settings."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from vlaprof.common.errors import InputError
from vlaprof.profiler.cli import options
from vlaprof.profiler.cli.setting_flags import with_settings
from vlaprof.profiler.report import terminal
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.run import SETTINGS, read_spec
from vlaprof.protocols.control import ServedApi

_NOT_FOR_AB = [key for key, setting in SETTINGS.items() if setting.in_ab == "never"]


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
    old_policy: Annotated[
        str, typer.Argument(metavar="OLD", help="The baseline policy, in any form that `run` takes.")
    ],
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
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on; 0 takes a free one.")
    ] = 8000,
    bind: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The server has no login, so take care where it listens.")
    ] = "127.0.0.1",
    served_api: Annotated[
        str, typer.Option("--api", metavar="kserve|openpi", help="openpi adds openpi's WebSocket clients to KServe's.")
    ] = "kserve",
    baseline: Annotated[
        Path | None, typer.Option(metavar="RECORD", help="Give Prometheus this record's L95, beside the live p95.")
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
