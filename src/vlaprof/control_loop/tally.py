"""Turns a loop's events into its result, in bounded memory."""

import heapq
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from vlaprof.control_loop.blame import Judge, Tick, Times
from vlaprof.control_loop.events import OUTSIDE, Event, Kind, Label, printable
from vlaprof.control_loop.histogram import Histogram
from vlaprof.control_loop.result import Distribution, LoopResult, Stall, TickDetail, TimedSpan

# A tick is judged this much later. By then the first have shown what is usual, and other threads' spans have ended.
_JUDGED_AFTER_NS = 1_000_000_000
_MOST_LABELS = 200
_MOST_SPANS_IN_A_TICK = 2000
_MOST_SPANS_IN_A_DETAIL = 40
_WORST_TICKS = 20
_LAST_TICKS = 100
_LONGEST_NAME = 100
_OTHERS = Label("other spans")


@dataclass(frozen=True)
class _Waiting:
    tick: Tick
    times: Times
    was_starved: bool
    has_acted: bool


class Tally:
    def __init__(self, control_hz: float) -> None:
        self._control_hz = control_hz
        self._judge = Judge(1e9 / control_hz)
        self._first_ns: int | None = None
        self._tick_start: Event | None = None
        self._is_starved = False
        self._has_acted = False
        self._ticks_with_an_action = 0
        self._spans_of_this_tick: deque[Event] = deque(maxlen=_MOST_SPANS_IN_A_TICK)
        self._waiting: deque[_Waiting] = deque()
        self._ticks = Histogram()
        self._outside = Histogram()
        self._collections = Histogram()
        self._ages = Histogram()
        self._spans: dict[str, Histogram] = defaultdict(Histogram)
        self._causes: Counter[Label] = Counter()
        self._starved_ticks = 0
        self._overfull_ticks = 0
        self._worst: list[tuple[float, int, TickDetail]] = []
        self._last: deque[TickDetail] = deque(maxlen=_LAST_TICKS)

    def label_for(self, name: object, method: str | None) -> Label:
        """A name with a counter in it would otherwise take more memory with every tick."""
        label = Label(printable(name)[:_LONGEST_NAME], method)
        return label if str(label) in self._spans or len(self._spans) < _MOST_LABELS else _OTHERS

    def add(self, event: Event) -> None:
        if event.kind is Kind.TICK:
            self._end_the_tick(event.start_ns)
            self._tick_start = event
        elif event.kind is Kind.PAUSE:
            # Such a tick lacks its sleep, so one that went well would only distort the rate.
            if self._is_starved or self._open_tick(event.start_ns):
                self._end_the_tick(event.start_ns)
            self._tick_start = None
        elif event.kind is Kind.ACTION:
            self._has_acted = True
            if event.start_ns:
                self._ages.add(event.end_ns - event.start_ns)
        elif event.kind is Kind.NO_ACTION:
            self._is_starved = True
        else:
            self._add_a_span(event)

    def judge_until(self, now_ns: float) -> None:
        while self._waiting and self._waiting[0].tick.end_ns + _JUDGED_AFTER_NS <= now_ns:
            self._count(self._waiting.popleft())

    def result(self, name: str, created: str, finished: bool, notes: list[str], now_ns: int = 0) -> LoopResult:
        ticks = self._ticks
        causes: Counter[str] = Counter()
        causes_by_method: Counter[str] = Counter()
        for label, count in self._causes.items():
            causes[label.name] += count
            causes_by_method[str(label)] += count
        spans: dict[str, Distribution] = {}
        for span, histogram in self._spans.items():
            distribution = histogram.distribution()
            assert distribution
            spans[span] = distribution
        knows_of_starving = self._starved_ticks > 0 or 0 < ticks.count == self._ticks_with_an_action
        return LoopResult(
            name=name,
            created=created,
            control_hz=self._control_hz,
            ticks=ticks.count,
            late_ticks=causes.total(),
            overfull_ticks=self._overfull_ticks,
            stall=self._stall(now_ns, finished),
            causes=dict(causes.most_common()),
            causes_by_method=dict(causes_by_method.most_common()),
            achieved_hz=1e9 * ticks.count / ticks.total_ns if ticks.total_ns else None,
            jitter_ms=ticks.standard_deviation_ms() if ticks.count > 1 else None,
            tick_time=ticks.distribution(),
            outside_spans=self._outside.distribution(),
            spans=spans,
            garbage_collection=self._collections.distribution(),
            observation_age=self._ages.distribution(),
            starved_ticks=self._starved_ticks if knows_of_starving else None,
            worst_ticks=[detail for _, _, detail in sorted(self._worst, reverse=True)],
            last_ticks=list(self._last),
            finished=finished,
            notes=notes,
        )

    def _open_tick(self, now_ns: int) -> Tick | None:
        """The tick that has not ended, if it is late already."""
        start = self._tick_start
        if start is None:
            return None
        tick = Tick(start.start_ns, now_ns, start.lane, list(self._spans_of_this_tick))
        return tick if self._judge.is_late(tick) else None

    def _stall(self, now_ns: int, finished: bool) -> Stall | None:
        tick = self._open_tick(now_ns)
        if tick is None:
            return None
        times = tick.own_times()
        longest = max(times, key=times.__getitem__)
        if longest != OUTSIDE:
            return Stall(_in_ms(tick.duration_ns), str(longest))
        # After the last step, time outside any span is the program's own tidying up.
        return None if finished else Stall(_in_ms(tick.duration_ns), span=None)

    def _add_a_span(self, span: Event) -> None:
        histogram = self._collections if span.kind is Kind.COLLECTION else self._spans[str(span.label)]
        histogram.add(span.end_ns - span.start_ns)
        self._spans_of_this_tick.append(span)
        # Another thread's span may have begun several ticks ago.
        for waiting in reversed(self._waiting):
            if waiting.tick.end_ns <= span.start_ns:
                break
            if span.lane != waiting.tick.lane and len(waiting.tick.spans) < _MOST_SPANS_IN_A_TICK:
                waiting.tick.spans.append(span)

    def _end_the_tick(self, end_ns: int) -> None:
        start = self._tick_start
        if start is not None and end_ns > start.start_ns:
            spans = [span for span in self._spans_of_this_tick if span.end_ns > start.start_ns]
            tick = Tick(start.start_ns, end_ns, start.lane, spans)
            times = tick.own_times()
            self._judge.learn(tick, times)
            self._waiting.append(_Waiting(tick, times, self._is_starved, self._has_acted))
        self._spans_of_this_tick.clear()
        self._is_starved = False
        self._has_acted = False

    def _count(self, waiting: _Waiting) -> None:
        tick = waiting.tick
        cause = None
        if self._judge.is_late(tick):
            cause = self._judge.cause(tick, waiting.times)
            if cause is None:
                cause = max(waiting.times, key=waiting.times.__getitem__)
                self._overfull_ticks += 1
            self._causes[cause] += 1
        detail = self._detail(tick, cause)
        self._ticks.add(tick.duration_ns)
        self._outside.add(waiting.times[OUTSIDE])
        self._starved_ticks += waiting.was_starved
        self._ticks_with_an_action += waiting.has_acted
        self._last.append(detail)
        heapq.heappush(self._worst, (detail.duration_ms, detail.number, detail))
        if len(self._worst) > _WORST_TICKS:
            heapq.heappop(self._worst)

    def _detail(self, tick: Tick, cause: Label | None) -> TickDetail:
        if self._first_ns is None:
            self._first_ns = tick.start_ns
        longest = heapq.nlargest(_MOST_SPANS_IN_A_DETAIL, tick.spans, key=lambda span: span.end_ns - span.start_ns)
        lanes = {tick.lane: 0}
        spans = []
        for span in sorted(longest, key=lambda span: span.start_ns):
            if tick.holds_up_the_loop(span):
                lane = 0
            elif span.lane == tick.lane:
                continue
            else:
                lane = lanes.setdefault(span.lane, len(lanes))
            start_ms = _in_ms(span.start_ns - tick.start_ns)
            spans.append(TimedSpan(str(span.label), start_ms, _in_ms(span.end_ns - span.start_ns), lane))
        start_s = (tick.start_ns - self._first_ns) / 1e9
        return TickDetail(self._ticks.count + 1, start_s, _in_ms(tick.duration_ns), cause and str(cause), spans)


def _in_ms(time_ns: int) -> float:
    return round(time_ns / 1e6, 3)
