"""Bounds a run that chooses its own length."""

from dataclasses import dataclass

from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.measure.progress import duration


@dataclass(frozen=True)
class TimeLimit:
    clock: Clock
    deadline_s: float

    @classmethod
    def from_now(cls, clock: Clock, seconds: float) -> "TimeLimit":
        return cls(clock, clock.now_s() + seconds)

    def allows_another_round(self, last_round_began_s: float) -> bool:
        """Whether a round as long as the one that has just ended would end in time."""
        now_s = self.clock.now_s()
        return now_s + (now_s - last_round_began_s) <= self.deadline_s

    def announce(self, round_name: str) -> str:
        left_s = self.deadline_s - self.clock.now_s()
        if left_s < 1:
            return f"{round_name}. "
        return f"{round_name}, with at most {duration(left_s)} left. "
