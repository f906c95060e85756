"""Markdown."""

import re

from vlaprof.profiler.cli.terminal import plain


def markdown_text(text: str) -> str:
    """A name must not become markup, a link, or a mention that notifies someone."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!]", r"\\\g<0>", plain(text).plain)
    return re.sub(r"[@#]|:(?=/|\w+:)|www(?=\.)", "\\g<0>\u2060", escaped)
