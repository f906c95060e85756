"""Filters and sorts the list of records."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from vlaprof.profiler.report.digest import Digest


class Selection(BaseModel):
    q: str = Field(default="", description="Words that must all be in the name or the workload.")
    name: str = ""
    device: str = Field(default="", description="The device's model, as the list gives it.")
    status: Literal["", "complete", "incomplete"] = ""
    sort: Literal["created", "name", "weights_gb", "peak_memory_gib", "latency_p95_ms", "d_score"] = "created"
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(default=100, ge=1, le=10_000)
    offset: int = Field(default=0, ge=0)

    def matching(self, digests: list[Digest]) -> list[Digest]:
        words = self.q.casefold().split()
        return [
            digest
            for digest in digests
            if self.name in ("", digest.name)
            and self.device in ("", digest.device)
            and self.status in ("", digest.status)
            and all(word in f"{digest.name} {digest.workload}".casefold() for word in words)
        ]

    def page(self, digests: list[Digest]) -> list[Digest]:
        """Absent figures come last. Figures are ranked only within one device model."""
        is_figure = self.sort not in ("created", "name")

        def value(digest: Digest) -> Any:
            return getattr(digest.summary if is_figure else digest, self.sort)

        present = sorted((each for each in digests if value(each) is not None), key=value, reverse=self.order == "desc")
        ordered = present + [each for each in digests if value(each) is None]
        if is_figure:
            ordered.sort(key=lambda each: each.device)
        return ordered[self.offset : self.offset + self.limit]
