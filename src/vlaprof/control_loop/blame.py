"""Divides a tick's time among its spans, and finds the one that made it late."""

from collections import Counter, deque
from dataclasses import dataclass
from statistics import median

from vlaprof.control_loop.events import OUTSIDE, Event, Kind, Label
from vlaprof.control_loop.result import LATE_PERIODS

_TICKS_REMEMBERED = 200
_LEAST_TICKS_ON_TIME = 3
_LEAST_SHARE_OF_THE_OVERRUN = 0.25
# A thread that waited for another goes on within this time.
_WAKING_NS = 3_000_000

Times = dict[Label, int]


@dataclass(frozen=True)
class Tick:
    start_ns: int
    end_ns: int
    lane: int
    spans: list[Event]
    """All that overlap it, of every lane, and the garbage collections."""

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    def holds_up_the_loop(self, span: Event) -> bool:
        """A collection stops every thread. A span around several ticks, as of an episode, is no part of one."""
        if span.kind is Kind.COLLECTION:
            return True
        return span.lane == self.lane and self.start_ns <= span.start_ns and span.end_ns <= self.end_ns

    def stretches(self) -> list[tuple[Label, int, int]]:
        """The tick from start to end, with each moment given to the innermost span."""
        own = [span for span in self.spans if self.holds_up_the_loop(span)]
        own.sort(key=lambda span: (span.start_ns, -span.end_ns))
        stretches = []
        now_ns = self.start_ns
        open_spans = [(OUTSIDE, self.end_ns)]

        def advance_to(time_ns: int) -> None:
            nonlocal now_ns
            while now_ns < time_ns:
                label, end_ns = open_spans[-1]
                until_ns = min(end_ns, time_ns)
                if until_ns > now_ns:
                    stretches.append((label, now_ns, until_ns))
                    now_ns = until_ns
                if end_ns <= now_ns and len(open_spans) > 1:
                    open_spans.pop()

        for span in own:
            advance_to(span.start_ns)
            open_spans.append((span.label, span.end_ns))
        advance_to(self.end_ns)
        return stretches

    def own_times(self) -> Times:
        times: Counter[Label] = Counter({OUTSIDE: 0})
        for label, start_ns, end_ns in self.stretches():
            times[label] += end_ns - start_ns
        return times


class Judge:
    def __init__(self, period_ns: float) -> None:
        self._period_ns = period_ns
        self._on_time: deque[Times] = deque(maxlen=_TICKS_REMEMBERED)
        self._any: deque[Times] = deque(maxlen=_TICKS_REMEMBERED)

    def is_late(self, tick: Tick) -> bool:
        return tick.duration_ns > LATE_PERIODS * self._period_ns

    def learn(self, tick: Tick, times: Times) -> None:
        self._any.append(times)
        if not self.is_late(tick):
            self._on_time.append(times)

    def cause(self, tick: Tick, times: Times) -> Label:
        label = self._overrunning_part(tick, times)
        if label == OUTSIDE:
            return self._waited_for(tick) or OUTSIDE
        return label

    def _overrunning_part(self, tick: Tick, times: Times) -> Label:
        # What is usual is learnt from the ticks on time, so that a long spell of trouble does not become usual.
        usual = self._on_time if len(self._on_time) >= _LEAST_TICKS_ON_TIME else self._any
        least_ns = _LEAST_SHARE_OF_THE_OVERRUN * (tick.duration_ns - self._period_ns)
        too_late_by_ns = tick.duration_ns - LATE_PERIODS * self._period_ns
        beyond_its_calls_ns = {}
        beyond_a_usual_tick_ns = {}
        for label, time_ns in times.items():
            when_called = [earlier[label] for earlier in usual if label in earlier]
            beyond_its_calls_ns[label] = time_ns - median(when_called or [0])
            beyond_a_usual_tick_ns[label] = time_ns - median([earlier.get(label, 0) for earlier in usual] or [0])

        # First, something that took longer than it does, and without which the tick would have been on time.
        label = max(times, key=beyond_its_calls_ns.__getitem__)
        if beyond_its_calls_ns[label] >= max(least_ns, too_late_by_ns):
            return label
        # Then something that most ticks do not do at all, such as asking for the next chunk.
        label = max(times, key=beyond_a_usual_tick_ns.__getitem__)
        if beyond_a_usual_tick_ns[label] >= least_ns:
            return label
        # Otherwise the usual work is itself too long for the period.
        return max(times, key=times.__getitem__)

    def _waited_for(self, tick: Tick) -> Label | None:
        """A span of another thread or task, if the loop stood still during it and went on as soon as it ended."""
        least_ns = (tick.duration_ns - self._period_ns) / 2
        waits_ns: Counter[Label] = Counter()
        for label, start_ns, end_ns in tick.stretches():
            if label != OUTSIDE:
                continue
            for span in tick.spans:
                is_anothers = span.kind is Kind.SPAN and span.lane != tick.lane
                if is_anothers and 0 <= end_ns - span.end_ns <= _WAKING_NS:
                    waits_ns[span.label] += max(0, span.end_ns - max(span.start_ns, start_ns))
        for label, wait_ns in waits_ns.most_common(1):
            if wait_ns >= least_ns:
                return label
        return None
