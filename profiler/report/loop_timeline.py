"""A loop's kept ticks along time: as bars for a page, and as a trace for Perfetto."""

import json
from dataclasses import dataclass
from typing import Any

from vlaprof.control_loop.result import LoopResult, TickDetail
from vlaprof.profiler.record.figures import number

_TICKS_DRAWN = 10
_COLOURS = ("#3b7dd8", "#d9730d", "#2e9e6b", "#a05fc4", "#c9a227", "#2aa3b5", "#d0588f", "#8a929c")


@dataclass(frozen=True)
class Bar:
    title: str
    colour: str
    left_percent: float
    width_percent: float


@dataclass(frozen=True)
class DrawnTick:
    tick: TickDetail
    width_percent: float
    lanes: list[list[Bar]]
    """The loop's own comes first."""


@dataclass(frozen=True)
class Timeline:
    ticks: list[DrawnTick]
    colours: dict[str, str]
    period_percent: float


def timeline(loop: LoopResult) -> Timeline:
    worst = loop.worst_ticks[:_TICKS_DRAWN]
    period_ms = 1e3 / loop.control_hz
    whole_ms = max([period_ms, *(tick.duration_ms for tick in worst)])
    names = dict.fromkeys(span.name for tick in worst for span in tick.spans)
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(names)}
    drawn = []
    for tick in worst:
        lanes: dict[int, list[Bar]] = {0: []}
        for span in tick.spans:
            start_ms = max(0, span.start_ms)
            end_ms = min(tick.duration_ms, span.start_ms + span.duration_ms)
            title = f"{span.name}: {number(span.duration_ms)} ms"
            bar = Bar(title, colours[span.name], 100 * start_ms / whole_ms, 100 * (end_ms - start_ms) / whole_ms)
            lanes.setdefault(span.lane, []).append(bar)
        drawn.append(DrawnTick(tick, 100 * tick.duration_ms / whole_ms, list(lanes.values())))
    return Timeline(drawn, colours, 100 * period_ms / whole_ms)


def perfetto_trace(loop: LoopResult) -> bytes:
    """Of the worst ticks and the last ones, in Chrome's trace format."""
    events: list[dict[str, Any]] = []
    tracks = {"the loop": 1}
    seen: set[tuple[str, int]] = set()
    by_number = {tick.number: tick for tick in (*loop.worst_ticks, *loop.last_ticks)}
    for _, tick in sorted(by_number.items()):
        start_us = tick.start_s * 1e6
        name = f"late tick: {tick.cause}" if tick.cause else "tick"
        events.append(_slice(name, start_us, tick.duration_ms, track=1) | {"args": {"number": tick.number}})
        for span in tick.spans:
            track = tracks.setdefault(f"{span.name}, in the background", len(tracks) + 1) if span.lane else 1
            # A span in the background is kept with each tick that it overlaps.
            identity = (span.name, round(span.duration_ms * 1e3))
            if span.lane and span.start_ms < 0 and identity in seen:
                continue
            seen.add(identity)
            events.append(_slice(span.name, start_us + span.start_ms * 1e3, span.duration_ms, track))
    for name, track in tracks.items():
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}})
    events.append({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": loop.name}})
    return json.dumps({"traceEvents": events}).encode()


def _slice(name: str, start_us: float, duration_ms: float, track: int) -> dict[str, Any]:
    return {"ph": "X", "name": name, "ts": round(start_us, 3), "dur": duration_ms * 1e3, "pid": 1, "tid": track}
