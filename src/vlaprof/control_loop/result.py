"""What is known of a control loop. A recording's file holds this as JSON."""

import json
from dataclasses import dataclass, field
from typing import Literal

from vlaprof.control_loop.events import OUTSIDE

SUFFIX = ".loop.json"
LATE_PERIODS = 1.5
_LEAST_SHARE_OF_THE_RATE = 0.9


@dataclass(frozen=True)
class Distribution:
    """The percentiles are right to within 1%, and the rest is exact."""

    count: int
    total_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float


@dataclass(frozen=True)
class TimedSpan:
    name: str
    start_ms: float
    """From the start of its tick. A span of another thread may have begun earlier."""
    duration_ms: float
    lane: int
    """0 for the loop itself. The other threads and asyncio tasks are numbered in each tick."""


@dataclass(frozen=True)
class TickDetail:
    number: int
    start_s: float
    duration_ms: float
    cause: str | None
    """None for a tick that was on time."""
    spans: list[TimedSpan]


@dataclass(frozen=True)
class Stall:
    """A last tick that was late already, and never ended. It is in none of the counts."""

    duration_ms: float
    span: str | None
    """None if that is unknown, as it is while the call still hangs."""


@dataclass(frozen=True)
class LoopResult:
    name: str
    created: str
    control_hz: float
    ticks: int
    """A tick lasts from one call of `tick()` to the next, so 200 calls make 199."""
    late_ticks: int
    overfull_ticks: int
    """The late ticks in which nothing ran over its usual time. Each is put down to its longest part."""
    stall: Stall | None
    causes: dict[str, int]
    """The late ticks, by the name that was given to `span` or `watch`. The commonest comes first."""
    causes_by_method: dict[str, int]
    """The same, with a watched object's methods apart."""
    achieved_hz: float | None
    jitter_ms: float | None
    """The standard deviation of the ticks' lengths."""
    tick_time: Distribution | None
    outside_spans: Distribution | None
    """For each tick. It includes the loop's own sleep."""
    spans: dict[str, Distribution]
    garbage_collection: Distribution | None
    observation_age: Distribution | None
    """When each action was sent. None unless the loop calls `acted`."""
    starved_ticks: int | None
    """The ticks with no action left. None unless the loop has called `no_action`, or `acted` in every tick."""
    worst_ticks: list[TickDetail]
    last_ticks: list[TickDetail]
    finished: bool
    """False while the loop runs, and so in what a crash or a kill leaves."""
    notes: list[str] = field(default_factory=list)
    loop_format: Literal[1] = 1

    def is_slow(self) -> bool:
        return self.achieved_hz is not None and self.achieved_hz < _LEAST_SHARE_OF_THE_RATE * self.control_hz

    def __str__(self) -> str:
        sentences = [self._describe_the_late_ticks()]
        if 2 * self.overfull_ticks > self.late_ticks:
            sentences.append("Most were no slower than usual, so the usual work is too long for the period.")
        if self.is_slow() and not self.late_ticks:
            sentences.append(f"But the loop ran at only {self.achieved_hz:.3g} Hz of {self.control_hz:g}.")
        if self.stall:
            place = f", mostly in {self.stall.span}" if self.stall.span else ""
            sentences.append(f"The last tick had not ended after {self.stall.duration_ms:,.0f} ms{place}.")
        return " ".join(sentences)

    def _describe_the_late_ticks(self) -> str:
        if not self.ticks:
            return "No whole tick was recorded. Call loop.tick() as each control step begins."
        if not self.late_ticks:
            return f"None of {self.ticks:,} ticks was late."
        causes = []
        for cause, count in self.causes_by_method.items():
            causes.append(f"{count:,} {cause}" if cause == OUTSIDE.name else f"{count:,} in {cause}")
        verb = "was" if self.late_ticks == 1 else "were"
        return f"{self.late_ticks:,} of {self.ticks:,} ticks {verb} late: {', '.join(causes)}."


def as_json(result: LoopResult) -> str:
    """The format comes first, which tells such a file from a record."""
    return json.dumps({"loop_format": result.loop_format, **vars(result)}, default=vars)
