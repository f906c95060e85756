"""The `optimize` command."""

import sys
from contextlib import closing
from typing import Annotated, Any

import typer

from vlaprof.common.messages import as_flag
from vlaprof.profiler.cli import options
from vlaprof.profiler.cli.setting_flags import with_settings
from vlaprof.profiler.report import terminal
from vlaprof.profiler.spec.search import NOT_FOR_OPTIMIZE, SEARCH_SETTINGS, read_search

_SEARCH = "The search"
# These mean something else here than in `run` or `ab`.
_WITH_OWN_HELP = ("max_time", "max_action_error", "requests", "launches")


def _flag(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, show_default=False, rich_help_panel=_SEARCH)


@with_settings("run", "ab", without=(*NOT_FOR_OPTIMIZE, *_WITH_OWN_HELP))
def optimize(
    max_time: Annotated[
        str | None, _flag("SECONDS", "End by then, the confirmation included (900 by default).")
    ] = None,
    max_action_error: Annotated[
        str | None, _flag("X", "The highest RMSE of the actions (by default, chosen from their spread).")
    ] = None,
    try_steps: Annotated[list[str] | None, _flag("A,B", SEARCH_SETTINGS["try_steps"].help_text(as_flag))] = None,
    requests: Annotated[str | None, _flag("N", "Timed requests in each launch of the confirmation.")] = None,
    launches: Annotated[str | None, _flag("N", "Pairs of launches in the confirmation (3 to 8 by default).")] = None,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Find the fastest settings that leave a policy's actions as they were, confirm them, and write them to a file."""
    from vlaprof.profiler.cli.optimization_view import show_optimization
    from vlaprof.profiler.jobs import worker
    from vlaprof.profiler.measure.order import Order

    settings.update(
        max_time=max_time, max_action_error=max_action_error, try_steps=try_steps, requests=requests, launches=launches
    )
    spec, rules, search = read_search(settings)
    with closing(terminal.ProgressLine()) as line:
        ending = worker.run(Order(spec=spec, rules=rules, search=search, command=["vlaprof", *sys.argv[1:]]), line)
    show_optimization(ending, as_json)
    raise typer.Exit(ending.exit_code)
