"""Writes to the terminal. Whatever came from a user or a policy stays text."""

import re
import time
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from vlaprof.profiler.measure.progress import Step

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SHORTEST_SILENCE_S, _LONGEST_SILENCE_S = 15.0, 120.0
_REDRAW_INTERVAL_S = 0.2


def plain(text: str, style: str = "") -> Text:
    """Control characters are written out as escapes, so that they cannot act on the terminal."""
    return Text(_CONTROL.sub(_as_an_escape, text), style)


def _as_an_escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False)


def say(text: str, style: str = "", stderr: bool = False) -> None:
    """On one line, so that a path or a command in it can be copied."""
    console(stderr).print(plain(text, style), soft_wrap=True)


def show(renderable: RenderableType) -> None:
    """Without the spaces that pad a table's lines, which would follow it into a pull request."""
    output = console()
    with output.capture() as captured:
        output.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def heading(text: str) -> None:
    say("")
    say(text, "bold")


def show_rows(rows: Sequence[Sequence[str]]) -> None:
    """A table whose first row is its heading. It is never narrowed, since that would cut a name or a figure."""
    cells = [[plain(text).plain for text in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row_number, row in enumerate(cells):
        say(_aligned(row, widths), "dim" if row_number == 0 else "")


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    """The first column is aligned to the left, and the others to the right."""
    padded = []
    for column, (text, width) in enumerate(zip(row, widths, strict=True)):
        padding = " " * (width - cell_len(text))
        padded.append(text + padding if column == 0 else padding + text)
    return "  ".join(padded).rstrip()


class ProgressLine:
    """One line that is redrawn on a terminal. Elsewhere, each milestone once, and ever rarer signs of life."""

    def __init__(self, now_s: Callable[[], float] = time.monotonic) -> None:
        self._console = console(stderr=True)
        self._now_s = now_s
        self._began_s = now_s()
        self._drawn_s: float | None = None
        self._milestones: set[str] = set()

    def __call__(self, step: Step) -> None:
        if not self._is_worth_showing(step):
            return
        if step.milestone:
            self._milestones.add(step.milestone)
        self._erase()
        self._drawn_s = self._now_s()
        if step.kind == "note":
            say(str(step), "yellow", stderr=True)
        elif self._console.is_terminal:
            self._console.print(plain(str(step), "dim"), end="", no_wrap=True, overflow="ellipsis")
        else:
            say(str(step), stderr=True)

    def close(self) -> None:
        if self._drawn_s is not None:
            self._erase()

    def _is_worth_showing(self, step: Step) -> bool:
        if step.kind == "log":
            return False
        if step.kind == "note" or self._drawn_s is None:
            return True
        silence_s = self._now_s() - self._drawn_s
        if self._console.is_terminal:
            return step.kind == "phase" or silence_s >= _REDRAW_INTERVAL_S
        if step.milestone and step.milestone not in self._milestones:
            return True
        elapsed_s = self._drawn_s - self._began_s
        return silence_s >= min(_LONGEST_SILENCE_S, max(_SHORTEST_SILENCE_S, elapsed_s / 2))

    def _erase(self) -> None:
        if self._console.is_terminal:
            self._console.file.write("\r\x1b[K")
            self._console.file.flush()
