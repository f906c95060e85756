"""Markdown."""

import re
from collections.abc import Sequence

from vlaprof.profiler.cli.terminal import plain


def markdown_text(text: str) -> str:
    """A name must not become markup, a link, or a mention that notifies someone."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!]", r"\\\g<0>", plain(text).plain)
    return re.sub(r"[@#]|:(?=/|\w+:)|www(?=\.)", "\\g<0>\u2060", escaped)


def markdown_code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {plain(text).plain} {fence}"


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    heading, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])
