"""When each request is due, for a robot that asks at a fixed rate."""

from vlaprof.loadgen.clock import Clock


class Schedule:
    """A late request does not move the ones after it, so a rate that is missed shows as growing lateness."""

    def __init__(self, clock: Clock, rate_hz: float) -> None:
        self._clock, self._period_s = clock, 1 / rate_hz
        self._due_s = clock.now_s()

    def wait(self, replied_s: float) -> float:
        """Returns when the next request is due, with that time. `replied_s` is when the last reply came."""
        self._due_s += self._period_s
        # Resets and readings are ours, not the policy's: where they overran, the schedule gives way.
        self._due_s += max(0.0, self._clock.now_s() - max(self._due_s, replied_s))
        self._clock.sleep_until(self._due_s)
        return self._due_s
