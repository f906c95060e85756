"""Where a run says what it is doing."""

from pathlib import Path

PROGRESS_INTERVAL_VARIABLE = "VLAPROF_PROGRESS_INTERVAL_S"
"""Set by whoever follows a run through its standard error."""


class Progress:
    """This one says nothing. It is only ever called between requests."""

    def launch(self, number: int, count: int) -> None:
        pass

    def phase(self, text: str) -> None:
        pass

    def advance(self, done: int | None = None, total: int | None = None, left_s: float | None = None) -> None:
        pass

    def say(self, text: str) -> None:
        """A passing state, which may be skipped."""

    def note(self, text: str) -> None:
        pass

    def hashing(self, file: Path) -> None:
        self.phase(f"Hashing {file.name}")
