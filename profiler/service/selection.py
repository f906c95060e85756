"""Which records a list shows, in what order, and which it had to leave out for want of a figure."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from vlaprof.common.messages import Message, message
from vlaprof.common.sorting import natural_order
from vlaprof.profiler.record.budgets import budgeted_value, judge
from vlaprof.profiler.record.figures import L95, D, M, W
from vlaprof.profiler.record.schema import BudgetName, Summary
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.spec.typed_numbers import UNIT_BYTES, read_number

SortKey = Literal["created", "name", "weights_gb", "peak_memory_gib", "load_peak_gib", "latency_p95_ms", "d_score"]
_FIGURES_BEHIND = {"max_p95_ms": [L95], "max_memory_gib": [M], "min_d": [L95, M, W]}
_QUOTED_OR_BARE = re.compile(r'["“„]([^"“”]+)["”“]|(\S+)')
_UNIT_GIB = {unit: size_bytes / 2**30 for unit, size_bytes in UNIT_BYTES.items()}
_AS_MS = BeforeValidator(lambda given: read_number(given, "50 or 12.5", {"ms": 1, "s": 1000}))
_AS_GIB = BeforeValidator(lambda given: read_number(given, "8 or 512 MiB", _UNIT_GIB))
_AS_SCORE = BeforeValidator(lambda given: read_number(given, "70"))


@dataclass(frozen=True)
class Unjudged:
    """Records that meet the rest of a selection, and lack the figure for one of its limits."""

    limit: BudgetName
    reason: Message
    count: int


class Selection(BaseModel):
    q: str = Field(
        default="",
        description="Words to find in the name, run, checkpoint, options or workload. One in quotes must be whole.",
    )
    name: str = Field(default="", description="The whole name.")
    device: str = Field(default="", description="The device's model, as the list gives it.")
    status: Literal["", "complete", "incomplete"] = ""
    max_p95_ms: Annotated[float | None, _AS_MS] = Field(
        default=None, allow_inf_nan=False, description="Only those that meet this budget."
    )
    max_memory_gib: Annotated[float | None, _AS_GIB] = Field(
        default=None, allow_inf_nan=False, description="Loading must fit too, where it was seen."
    )
    min_d: Annotated[float | None, _AS_SCORE] = Field(default=None, allow_inf_nan=False)
    sort: SortKey = "created"
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(default=100, ge=1, le=10_000)
    offset: int = Field(default=0, ge=0)

    def matching(self, digests: list[Digest]) -> list[Digest]:
        limits = self._limits()
        return [
            digest
            for digest in self._described(digests)
            if all(budget.met for budget in judge(limits, digest.summary_today))
        ]

    def unjudged(self, digests: list[Digest]) -> list[Unjudged]:
        """The commonest reason comes first. A record counts once, and not at all if it misses another limit."""
        limits = self._limits()
        counts = Counter[tuple[BudgetName, Message]]()
        for digest in self._described(digests):
            summary = digest.summary_today
            unmet = [budget.name for budget in judge(limits, summary) if not budget.met]
            if unmet and all(budgeted_value(name, summary) is None for name in unmet):
                counts[unmet[0], _why_unjudged(unmet[0], summary)] += 1
        return [Unjudged(limit, reason, count) for (limit, reason), count in counts.most_common()]

    def count_fitting_without_loading(self, matching: list[Digest]) -> int:
        """Those that the limit on memory let through by M alone, since their loading was not seen."""
        if self.max_memory_gib is None:
            return 0
        return len([digest for digest in matching if digest.summary_today.memory_needed_gib is None])

    def page(self, digests: list[Digest]) -> list[Digest]:
        return self._sorted(digests)[self.offset : self.offset + self.limit]

    def page_by_conditions(self, digests: list[Digest]) -> list[Digest]:
        """Comparable records stay together, and each group stands where its first record would."""
        ordered = self._sorted(digests)
        group_places: dict[str, int] = {}
        for digest in ordered:
            group_places.setdefault(digest.conditions, len(group_places))
        ordered.sort(key=lambda digest: group_places[digest.conditions])
        return ordered[self.offset : self.offset + self.limit]

    def _limits(self) -> dict[Any, float]:
        return self.model_dump(include={"max_p95_ms", "max_memory_gib", "min_d"}, exclude_none=True)

    def _described(self, digests: list[Digest]) -> list[Digest]:
        """Those that meet everything but the limits."""
        patterns = _search_patterns(self.q)
        return [
            digest
            for digest in digests
            if self.name in ("", digest.name)
            and self.device in ("", digest.device)
            and self.status in ("", digest.status)
            and all(pattern.search(_searched_text(digest)) for pattern in patterns)
        ]

    def _sorted(self, digests: list[Digest]) -> list[Digest]:
        """Figures that are absent, or that today's rules withhold, come last in either order."""
        present = [digest for digest in digests if self._sort_value(digest) is not None]
        absent = [digest for digest in digests if self._sort_value(digest) is None]
        return sorted(present, key=self._sort_value, reverse=self.order == "desc") + absent

    def _sort_value(self, digest: Digest) -> Any:
        if self.sort == "name":
            return natural_order(digest.name.casefold())
        if self.sort == "created":
            return digest.created
        if getattr(digest.summary_today, self.sort) is None:
            return None
        return getattr(digest.summary, self.sort)


def _why_unjudged(limit: BudgetName, summary: Summary) -> Message:
    for figure in _FIGURES_BEHIND[limit]:
        if figure.value(summary) is None:
            return message("{symbol} is absent. {why}", symbol=figure.symbol, why=summary.why_missing(figure.key))
    if limit == "max_memory_gib":
        return message("What loading needs is unknown. {why}", why=summary.why_missing("memory_needed_gib"))
    if summary.timed_requests >= LEAST_SCORED_REQUESTS:
        return message("D is absent. {why}", why=summary.why_missing(D.key))
    return message(
        "L95 rests on under {least} requests, which is too few to hold against a limit. Measure again with "
        "{--requests} {least} or more.",
        least=LEAST_SCORED_REQUESTS,
    )


def _search_patterns(query: str) -> list[re.Pattern[str]]:
    """What is in quotes must be a whole word, or a whole part of a path: "pi0" finds neither pi05 nor pi0_fast."""
    patterns = []
    for quoted, bare in _QUOTED_OR_BARE.findall(query.casefold()):
        if quoted:
            patterns.append(re.compile(rf"(?<![^\s/,=]){re.escape(quoted)}(?![^\s/,=])"))
        else:
            patterns.append(re.compile(re.escape(bare)))
    return patterns


def _searched_text(digest: Digest) -> str:
    options = [f"{key}={value}" for key, value in digest.options.items()]
    run = digest.lineage.run
    return " ".join([digest.name, digest.workload, digest.checkpoint or "", run or "", *options]).casefold()
