"""Divides a tick's time among its spans, and finds the one that made it late."""

from bisect import bisect
from collections import Counter, deque
from dataclasses import dataclass
from statistics import median

from vlaprof.control_loop.events import OUTSIDE, Event, Kind, Label
from vlaprof.control_loop.result import LATE_PERIODS

_TICKS_REMEMBERED = 200
_LEAST_SHARE_OF_THE_OVERRUN = 0.25

Times = dict[Label, int]
Stretch = tuple[Label, int, int]
"""What the loop was in, from when and until when."""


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

    def stretches(self) -> list[Stretch]:
        """The tick from start to end, with each moment given to the innermost span."""
        own = [span for span in self.spans if self.holds_up_the_loop(span)]
        awaited = sorted((span for span in self.spans if span.kind is Kind.AWAITED_SPAN), key=_end_of)
        stretches = []
        for label, start_ns, end_ns in _divided(self.start_ns, self.end_ns, own):
            if label == OUTSIDE and awaited:
                stretches += _divided(start_ns, end_ns, _waited_for(awaited, start_ns, end_ns))
            else:
                stretches.append((label, start_ns, end_ns))
        return stretches

    def own_times(self) -> Times:
        times: Counter[Label] = Counter({OUTSIDE: 0})
        for label, start_ns, end_ns in self.stretches():
            times[label] += end_ns - start_ns
        return times


def _waited_for(awaited: list[Event], start_ns: int, end_ns: int) -> list[Event]:
    """Several threads may end spans while the loop waits. The wait was for the one that ended the last."""
    meanwhile = awaited[bisect(awaited, start_ns, key=_end_of) : bisect(awaited, end_ns, key=_end_of)]
    return [span for span in meanwhile if span.lane == meanwhile[-1].lane]


def _end_of(span: Event) -> int:
    return span.end_ns


def _divided(start_ns: int, end_ns: int, spans: list[Event]) -> list[Stretch]:
    stretches = []
    now_ns = start_ns
    open_spans = [(OUTSIDE, end_ns)]

    def advance_to(time_ns: int) -> None:
        nonlocal now_ns
        while now_ns < min(time_ns, end_ns):
            label, span_end_ns = open_spans[-1]
            until_ns = min(span_end_ns, time_ns, end_ns)
            if until_ns > now_ns:
                stretches.append((label, now_ns, until_ns))
                now_ns = until_ns
            if span_end_ns <= now_ns and len(open_spans) > 1:
                open_spans.pop()

    for span in sorted(spans, key=lambda span: (span.start_ns, -span.end_ns)):
        advance_to(span.start_ns)
        open_spans.append((span.label, span.end_ns))
    advance_to(end_ns)
    return stretches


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

    def cause(self, tick: Tick, times: Times) -> Label | None:
        """None if nothing ran over its usual time."""
        # What is usual is learnt from the ticks on time, so that a long spell of trouble does not become usual.
        usual = self._on_time or self._any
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
        return None
