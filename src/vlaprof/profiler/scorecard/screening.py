"""Leaves out the units that cannot serve, before any score is looked at."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from vlaprof.profiler.scorecard.scores import ScoredUnit


class Reason(BaseModel):
    limit: str
    kind: Literal["not_measured", "too_large", "too_low", "other_interface"]
    detail: str


@dataclass(frozen=True)
class Screen:
    interface: str | None = None
    max_h200_hours: float | None = None
    min_p: float | None = None
    max_p95_ms: float | None = None
    max_memory_gib: float | None = None
    min_d: float | None = None

    def reasons(self, unit: ScoredUnit) -> Iterator[Reason]:
        if self.interface and unit.interface is None:
            yield Reason(limit="interface", kind="not_measured", detail="its interface is not stated")
        elif self.interface and _word(self.interface) != _word(unit.interface or ""):
            detail = f"its interface is {unit.interface}, not {self.interface}"
            yield Reason(limit="interface", kind="other_interface", detail=detail)
        for key, title, value in (
            ("max_h200_hours", "H200 time", unit.gpu_hours),
            ("min_p", "P", unit.scores["P"]),
            ("max_p95_ms", "L95", unit.latency_p95_ms),
            ("max_memory_gib", "M", unit.peak_memory_gib),
            ("min_d", "D", unit.scores["D"]),
        ):
            if (limit := getattr(self, key)) is None:
                continue
            if value is None:
                yield Reason(limit=key, kind="not_measured", detail=f"{title} is not measured")
            # Rounded, so that a P of exactly the limit is not lost to floating point.
            elif key.startswith("min") and round(value, 9) < limit:
                yield Reason(limit=key, kind="too_low", detail=f"{title} is too low ({value:.5g} < {limit:g})")
            elif key.startswith("max") and round(value, 9) > limit:
                yield Reason(limit=key, kind="too_large", detail=f"{title} is too large ({value:.5g} > {limit:g})")


def _word(interface: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", interface).casefold())
