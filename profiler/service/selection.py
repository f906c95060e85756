"""Which records a list shows, and in what order."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from vlaprof.common.sorting import natural_order
from vlaprof.profiler.record.budgets import judge
from vlaprof.profiler.report.digest import Digest

SortKey = Literal["created", "name", "weights_gb", "peak_memory_gib", "load_peak_gib", "latency_p95_ms", "d_score"]


class Selection(BaseModel):
    q: str = Field(default="", description="Words that must all be in the name, checkpoint, options or workload.")
    name: str = ""
    device: str = Field(default="", description="The device's model, as the list gives it.")
    status: Literal["", "complete", "incomplete"] = ""
    max_p95_ms: float | None = Field(default=None, allow_inf_nan=False, description="Only those that meet this budget.")
    max_memory_gib: float | None = Field(default=None, allow_inf_nan=False)
    min_d: float | None = Field(default=None, allow_inf_nan=False)
    sort: SortKey = "created"
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(default=100, ge=1, le=10_000)
    offset: int = Field(default=0, ge=0)

    def matching(self, digests: list[Digest]) -> list[Digest]:
        words = self.q.casefold().split()
        limits: dict[Any, float] = self.model_dump(include={"max_p95_ms", "max_memory_gib", "min_d"}, exclude_none=True)

        def matches(digest: Digest) -> bool:
            return (
                self.name in ("", digest.name)
                and self.device in ("", digest.device)
                and self.status in ("", digest.status)
                and all(word in _searched_text(digest) for word in words)
                and all(budget.met for budget in judge(limits, digest.summary_today))
            )

        return [digest for digest in digests if matches(digest)]

    def page_by_device(self, digests: list[Digest]) -> list[Digest]:
        """Figures are ranked within each model of device."""
        ordered = self._sorted(digests)
        if self.sort not in ("created", "name"):
            ordered.sort(key=lambda digest: digest.device)
        return ordered[self.offset : self.offset + self.limit]

    def page_by_conditions(self, digests: list[Digest]) -> list[Digest]:
        """Comparable records stay together, and each group stands where its first record would."""
        ordered = self._sorted(digests)
        group_places: dict[str, int] = {}
        for digest in ordered:
            group_places.setdefault(digest.conditions, len(group_places))
        ordered.sort(key=lambda digest: group_places[digest.conditions])
        return ordered[self.offset : self.offset + self.limit]

    def _sorted(self, digests: list[Digest]) -> list[Digest]:
        """Absent figures come last, in either order."""
        present = [digest for digest in digests if self._sort_value(digest) is not None]
        absent = [digest for digest in digests if self._sort_value(digest) is None]
        return sorted(present, key=self._sort_value, reverse=self.order == "desc") + absent

    def _sort_value(self, digest: Digest) -> Any:
        if self.sort == "name":
            return natural_order(digest.name.casefold())
        if self.sort == "created":
            return digest.created
        return getattr(digest.summary, self.sort)


def _searched_text(digest: Digest) -> str:
    options = [f"{key}={value}" for key, value in digest.options.items()]
    return " ".join([digest.name, digest.workload, digest.checkpoint or "", *options]).casefold()
