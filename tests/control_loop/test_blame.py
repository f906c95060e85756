"""Loops of made-up times, at 30 Hz, so that what made each tick late is known exactly."""

import math

import pytest

from vlaprof.control_loop.events import COLLECTOR, Event, Kind, Label
from vlaprof.control_loop.tally import Tally

MS = 1_000_000
PERIOD_MS = 1000 / 30


class Script:
    def __init__(self):
        self.tally = Tally(30)
        self.now_ns = 0

    def tick(self, *steps, sleeps=True):
        """A step is (name, ms), or with a third item, the lane that the loop waits for. No name is outside any span."""
        began_ns = self.now_ns
        self.mark(Kind.TICK)
        for name, length_ms, *lane in steps:
            self.now_ns += round(length_ms * MS)
            if name:
                self.span(name, length_ms, *lane, is_awaited=bool(lane))
        if sleeps:
            self.now_ns = max(self.now_ns, began_ns + round(PERIOD_MS * MS))
        self.tally.judge_until(self.now_ns)

    def span(self, name, length_ms, lane=1, ago_ms=0, is_awaited=False):
        kind, label = (Kind.COLLECTION, COLLECTOR) if name == "gc" else (Kind.SPAN, self.tally.label_for(name, None))
        if is_awaited:
            kind = Kind.AWAITED_SPAN
        end_ns = self.now_ns - ago_ms * MS
        self.tally.add(Event(kind, label, end_ns - round(length_ms * MS), end_ns, lane))

    def mark(self, kind):
        self.tally.add(Event(kind, Label(""), self.now_ns, self.now_ns, 1))

    def result(self):
        self.mark(Kind.TICK)
        self.tally.judge_until(math.inf)
        return self.tally.result("loop", "", True, [])


def run(steps_of, ticks=199):
    script = Script()
    for number in range(ticks):
        script.tick(*steps_of(number))
    return script.result()


def test_a_slow_camera_and_a_client_that_blocks():
    def steps(number):
        yield "camera", 60 if number % 14 == 13 else 8
        if number % 17 == 0 and number % 14 != 13:
            yield "policy", 70

    result = run(steps)
    assert str(result) == "25 of 199 ticks were late: 14 in camera, 11 in policy."
    assert result.achieved_hz == pytest.approx(199_000 / (14 * 60 + 11 * 78 + 174 * PERIOD_MS))
    assert (result.spans["camera"].p50_ms, result.spans["camera"].max_ms) == (pytest.approx(8, rel=0.01), 60)
    assert result.outside_spans.p50_ms == pytest.approx(PERIOD_MS - 8, rel=0.01)
    assert result.worst_ticks[0].duration_ms == 78 and result.starved_ticks is None


@pytest.mark.parametrize(
    ("steps_of", "causes"),
    [
        (lambda n: [("policy", 30), ("camera", 23 if n in (0, 90) else 1)], {"camera": 2}),
        (lambda n: [("policy", 29 if n % 10 == 0 else 0), ("camera", 24 if n == 90 else 1)], {"camera": 1}),
        (lambda n: [("policy", 29)] * (n % 10 == 0) + [("camera", 24 if n == 90 else 1)], {"camera": 1}),
        (lambda n: [("policy", 30), ("camera", 25 if n >= 20 else 1)], {"camera": 179}),
        (lambda n: [("policy", 60), ("camera", 5 + n % 2)], {"policy": 199}),
        (lambda n: [("policy", 60), ("camera", 45 if n == 90 else 5)], {"policy": 198, "camera": 1}),
        (lambda n: [("policy", 25), (None, 40 if n == 90 else 0)], {"outside any span": 1}),
        (lambda n: [("policy", 25), ("gc", 40 if n == 90 else 0.1)], {"garbage collection": 1}),
        (lambda n: [("camera", 5), ("policy", 70 if n == 90 else 3, 2)], {"policy": 1}),
        (lambda n: [("camera", 35 if n == 90 else 1, 2), ("policy", 29, 2)], {"camera": 1}),
        (lambda n: [("policy", 30), ("camera", 25 if n else 1)], {"camera": 198}),
        (lambda n: [("policy", 49.9)], {}),
    ],
    ids=[
        "not what is always long",
        "not what is now and then long",
        "nor what is now and then called",
        "a long spell",
        "too much work",
        "too much work, and a stall",
        "outside",
        "the collector",
        "a thread that is waited for",
        "what overran in that thread",
        "trouble from the second tick on",
        "just in time",
    ],
)
def test_the_blame(steps_of, causes):
    assert run(steps_of).causes == causes


@pytest.mark.parametrize("inner", ["camera", "gc"])
def test_the_innermost_span_is_blamed(inner):
    script = Script()
    for number in range(50):
        inner_ms = 60 if number == 30 else 2
        script.tick((None, 1), (inner, inner_ms), (None, 1), sleeps=False)
        script.span("robot", inner_ms + 2)
        script.now_ns += 10 * MS
    assert list(script.result().causes) == [inner.replace("gc", "garbage collection")]


@pytest.mark.parametrize(("stalls_in", "ended_ms_ago"), [("camera", 0), (None, 20), (None, 0)])
def test_a_thread_that_the_loop_did_not_wait_for_is_not_blamed(stalls_in, ended_ms_ago):
    script = Script()
    for number in range(50):
        script.tick((stalls_in, 80 if number == 30 else 2), sleeps=False)
        if number == 30:
            script.span("policy", 300, lane=2, ago_ms=ended_ms_ago)
        script.now_ns += MS // 2
    result = script.result()
    assert result.causes == {stalls_in or "outside any span": 1} and result.spans["policy"].count == 1


def test_a_pause_is_no_tick_and_a_starved_tick_counts_once():
    script = Script()
    script.tick()
    script.mark(Kind.NO_ACTION)
    script.mark(Kind.NO_ACTION)
    script.tick()
    script.mark(Kind.PAUSE)
    script.now_ns += 5000 * MS
    script.tick()
    result = script.result()
    assert (result.ticks, result.late_ticks, result.starved_ticks) == (2, 0, 1)


def test_the_headline_tells_of_too_much_work_and_of_a_loop_that_is_steadily_slow():
    assert "the usual work is too long for the period" in str(run(lambda _: [("policy", 60)]))
    assert str(run(lambda _: [("policy", 45)])).endswith("But the loop ran at only 22.2 Hz of 30.")


def test_a_late_tick_counts_though_a_pause_ends_it():
    script = Script()
    script.tick(("camera", 2))
    script.tick(("camera", 300))
    script.mark(Kind.NO_ACTION)
    script.mark(Kind.PAUSE)
    result = script.result()
    assert (result.ticks, result.causes, result.starved_ticks) == (2, {"camera": 1}, 1)


def test_what_is_kept_does_not_grow_with_the_run():
    result = run(lambda number: [(f"step {number}", 60)], ticks=1000)
    assert len(result.spans) <= 201 and (len(result.worst_ticks), len(result.last_ticks)) == (20, 100)
    assert sum(result.causes.values()) == result.late_ticks == 1000
