"""The `compare` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vlaprof.profiler.cli import options
from vlaprof.profiler.cli.setting_flags import with_settings
from vlaprof.profiler.spec.rules import read_rules


@with_settings("compare")
def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The baseline's record.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The record under test.")],
    markdown: options.Markdown = False,
    as_json: options.Json = False,
    **rules: Any,
) -> None:
    """Tell whether NEW is slower than OLD. Exit 0 if not, 1 if it is, 4 if the records cannot tell."""
    from vlaprof.profiler.cli.comparison_view import show_comparison
    from vlaprof.profiler.compare import comparison
    from vlaprof.profiler.record.store import read_record

    options.require_one_format(json=as_json, markdown=markdown)
    result = comparison.compare(read_record(old), read_record(new), read_rules(rules))
    show_comparison(result, as_json, markdown)
    raise typer.Exit(comparison.EXIT_CODES[result.verdict])
