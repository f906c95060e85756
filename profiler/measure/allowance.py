"""How a launch fits itself into a time limit that the user gave."""

import math
from dataclasses import dataclass, replace

from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS

_PLANNED_SHARE = 0.85
"""The rest is for readings, and for a policy that slows a little."""
_WARMUP_SHARE = 0.2
_FEWEST_FOR_A_REPEAT = 10
"""Launches with fewer requests than this are not worth a start each."""
_COST_OF_TURNS = 1.4
"""Two sides that take turns send untimed requests too."""


@dataclass(frozen=True)
class Costs:
    startup_s: float
    request_s: float
    once_s: float
    """What only the first launch does after its timed requests."""


@dataclass(frozen=True)
class Allowance:
    clock: Clock
    ends_s: float
    """When the last server must have stopped."""
    launches: int = 1
    """How many are wanted in that time, this one included. In an `ab`, the pairs."""
    needs_every_launch: bool = False
    """Whether their number matters more than the 200 requests of a score."""
    keeps_its_length: bool = False
    """Whether the user gave the length, so that launches are given up before requests are."""
    sides_to_start: int = 1
    """In a pair, the first side must leave time for the second."""
    other_request_s: float | None = None
    """Of the side that this one takes turns with, once that is known."""
    repeats_each_alone: bool = False
    """Whether both sides of a pair will be launched once more, for their memory."""

    def left_s(self) -> float:
        return self.ends_s - self.clock.now_s()

    def warmup_s(self) -> float:
        return _WARMUP_SHARE * self.left_s() / self._sides

    def for_one_of_two(self) -> "Allowance":
        """For a side that has to end before the other starts."""
        return replace(self, ends_s=self.ends_s - self.left_s() / 2)

    def fit(self, wanted: int, whole: int, costs: Costs) -> int:
        """The length of each launch. `whole` is the fewest requests that stand for the workload."""
        for launches in range(self.launches, 0, -1):
            fitting = self._requests_in_each(launches, costs)
            if fitting >= wanted:
                return wanted
            in_whole_rounds = fitting // whole * whole
            if in_whole_rounds >= self._fewest_in_each(launches, wanted):
                return in_whole_rounds
        return max(1, self._requests_in_each(1, costs))

    @property
    def _sides(self) -> int:
        return self.sides_to_start if self.other_request_s is None else 2

    def _fewest_in_each(self, launches: int, wanted: int) -> int:
        if launches == 1:
            return 1
        if self.keeps_its_length:
            return wanted
        if self.needs_every_launch:
            return _FEWEST_FOR_A_REPEAT
        return math.ceil(LEAST_SCORED_REQUESTS / launches)

    def _requests_in_each(self, launches: int, costs: Costs) -> int:
        starts_to_come = self.sides_to_start - 1 + self._sides * (launches - 1)
        request_s = costs.request_s
        if self._sides == 2:
            of_both_s = request_s + (self.other_request_s or request_s)
            request_s = _COST_OF_TURNS * of_both_s
            if self.repeats_each_alone:
                starts_to_come += 2 * launches
                request_s += of_both_s
        timing_s = _PLANNED_SHARE * self.left_s() - starts_to_come * costs.startup_s - self._sides * costs.once_s
        return math.floor(timing_s / launches / request_s)
