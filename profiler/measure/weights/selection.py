"""The files that were chosen to count towards W, and those that were not."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from vlaprof.profiler.record.reasons import Reason

# Files of unclear use matter from this size, and from 1% of the weights.
LARGE_BYTES = 2**20


@dataclass(frozen=True)
class Selection:
    counted: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    """Each file that was left out, with the cause in words for the record's reader."""
    absent_reason: Reason | None = None
    """Why the counted files may not be all the weights."""

    def merged_with(self, other: "Selection") -> "Selection":
        return Selection(
            counted=self.counted + other.counted,
            skipped=self.skipped | other.skipped,
            absent_reason=self.absent_reason or other.absent_reason,
        )

    def doubted(self, reason: Reason) -> "Selection":
        """A copy that gives no W. An earlier reason stays."""
        return replace(self, absent_reason=self.absent_reason or reason)

    def skipping(self, files: Iterable[Path], cause: str) -> "Selection":
        """A copy in which these files no longer count."""
        skipped = dict.fromkeys(files, cause)
        counted = [file for file in self.counted if file not in skipped]
        return Selection(counted, self.skipped | skipped, self.absent_reason)


def puts_w_in_doubt(unclear_bytes: int, weights_bytes: int) -> bool:
    """Whether files of unclear use are large enough to matter beside the weights."""
    return unclear_bytes >= max(LARGE_BYTES, weights_bytes / 100)
