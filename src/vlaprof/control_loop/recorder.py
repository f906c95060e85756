"""What the user's loop calls. Each call only notes the time; the recorder's own thread does the rest."""

import atexit
import gc
import inspect
import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from time import perf_counter_ns
from typing import Any, TypeVar, cast

from vlaprof.control_loop.events import COLLECTOR, Event, Kind, RawEvent, printable
from vlaprof.control_loop.lanes import Lane, current_task, is_waiting, number_of
from vlaprof.control_loop.result import SUFFIX, LoopResult
from vlaprof.control_loop.saving import Saver, warn
from vlaprof.control_loop.tally import Tally
from vlaprof.control_loop.watching import watched

Watched = TypeVar("Watched")

_MOST_EVENTS_WAITING = 200_000
_READ_EVERY_S = 0.1
_PUBLISH_EVERY_S = 1.0
_EVENTS_AT_A_TIME = 20
_NO_LABEL = ("", None)
_SPAN = Kind.SPAN
_NOT_AN_OBSERVATION = "acted() was given something that observed() had not returned, so those actions have no age."
_EVENTS_WERE_LOST = "Events came faster than they could be counted, so some ticks and spans are left out."


class Observation(int):
    """When an observation was taken. It has a type of its own, so that no other number is taken for one."""


class Span:
    __slots__ = ("_label", "_loop", "_start_ns")

    def __init__(self, loop: "Loop", label: tuple[object, str | None]) -> None:
        self._loop = loop
        self._label = label

    def __enter__(self) -> None:
        self._start_ns = perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        end_ns = perf_counter_ns()
        lane = number_of(current_task())
        loops_lane = self._loop._lane
        kind = _SPAN
        if lane != loops_lane.number and is_waiting(loops_lane):
            kind = Kind.AWAITED_SPAN
        self._loop._events.append((kind, self._label, self._start_ns, end_ns, lane))

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class Loop:
    """Records a control loop, from now until its `with` block ends or `close()` is called.

    with vlaprof.loop(control_hz=30) as loop:
        camera = loop.watch(camera, "camera")
        while running:
            loop.tick()
            ...
    print(loop.result)
    """

    def __init__(
        self,
        control_hz: float,
        *,
        name: str = "loop",
        out: str | os.PathLike[str] | None = "records",
        metrics_port: int | None = None,
        metrics_bind: str = "127.0.0.1",
    ) -> None:
        if not 0 < control_hz < math.inf:
            raise ValueError(f"control_hz is {control_hz}. Give the loop's rate, such as 30.")
        began = datetime.now(timezone.utc)
        self._name = printable(name)
        self._lane = Lane(number_of(None), task=None)
        self._created = began.isoformat(timespec="seconds")
        self._events: deque[RawEvent] = deque(maxlen=_MOST_EVENTS_WAITING)
        self._tally = Tally(float(control_hz))
        self._notes: list[str] = []
        self._observed: Observation | None = None
        self._collection_start_ns = 0
        self._read_until_ns = 0
        self._process = os.getpid()
        self.result: LoopResult = self._tally.result(self._name, self._created, finished=False, notes=[])
        """While the loop runs, it is up to two seconds old."""
        self._saver = None if out is None else Saver(_path_in(out, self._name, began))
        self.path = self._saver.path if self._saver else None
        self.metrics_port: int | None = None
        self._stop_the_metrics: Callable[[], None] = lambda: None
        if metrics_port is not None:
            self._serve_metrics(metrics_bind, metrics_port)
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._count_events, name="vlaprof loop", daemon=True)
        self._thread.start()
        gc.callbacks.append(self._on_collection)
        atexit.register(self.close)

    def tick(self) -> None:
        """A control step begins. Your own code does the sleeping."""
        task = current_task()
        self._lane = Lane(number_of(task), task)
        self._mark(Kind.TICK)

    def pause(self) -> None:
        """The time until the next `tick()` is no control step, as between two episodes."""
        self._mark(Kind.PAUSE)

    def span(self, name: str) -> Span:
        """Times a `with` block, in any thread or asyncio task."""
        return Span(self, (name, None))

    def watch(self, target: Watched, name: str | None = None) -> Watched:
        """Returns a stand-in for an object or a function, which times each call as a span."""
        label = name or (target.__name__ if inspect.isroutine(target) else type(target).__name__)
        return cast(Watched, watched(target, lambda method: Span(self, (label, method))))

    def observed(self) -> Observation:
        """An observation has just been taken. What this returns can be given to `acted`."""
        self._observed = Observation(perf_counter_ns())
        return self._observed

    def acted(self, observed: Observation | None = None) -> None:
        """An action has just been sent. Without an argument, it follows from the latest observation."""
        given = self._observed if observed is None else observed
        observed_ns = int(given) if isinstance(given, Observation) else 0
        if observed is not None and not observed_ns and _NOT_AN_OBSERVATION not in self._notes:
            self._notes.append(_NOT_AN_OBSERVATION)
        self._events.append((Kind.ACTION, _NO_LABEL, observed_ns, perf_counter_ns(), 0))

    def no_action(self) -> None:
        """This tick has no action left to send."""
        self._mark(Kind.NO_ACTION)

    def close(self) -> None:
        # A forked child has a copy of this object, and none of its threads.
        if self._is_closed.is_set() or os.getpid() != self._process:
            return
        self._is_closed.set()
        with suppress(ValueError):
            gc.callbacks.remove(self._on_collection)
        atexit.unregister(self.close)
        self._thread.join()
        self._stop_the_metrics()
        if self._saver:
            self._saver.wait_for_the_last()

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _mark(self, kind: Kind) -> None:
        now_ns = perf_counter_ns()
        self._events.append((kind, _NO_LABEL, now_ns, now_ns, self._lane.number))

    def _on_collection(self, phase: str, _: dict[str, Any]) -> None:
        if phase == "start":
            self._collection_start_ns = perf_counter_ns()
        elif self._collection_start_ns:
            self._events.append((Kind.COLLECTION, COLLECTOR, self._collection_start_ns, perf_counter_ns(), 0))

    def _serve_metrics(self, address: str, port: int) -> None:
        try:
            from vlaprof.control_loop.live_metrics import serve_metrics

            self.metrics_port, self._stop_the_metrics = serve_metrics(lambda: self.result, address, port)
        except (OSError, OverflowError, ImportError) as error:
            warn(f"cannot serve metrics on {address} port {port}: {error}. It goes on recording.")

    def _count_events(self) -> None:
        published_s = time.monotonic()
        try:
            while not self._is_closed.wait(_READ_EVERY_S):
                self._read_what_has_come()
                if time.monotonic() - published_s >= _PUBLISH_EVERY_S:
                    self._publish(finished=False)
                    published_s = time.monotonic()
            self._read_what_has_come()
            self._tally.judge_until(math.inf)
        except Exception as error:
            self._notes.append(f"The recorder stopped early, after {type(error).__name__}: {error}.")
            warn(f"has stopped recording, after {type(error).__name__}: {error}.")
        self._publish(finished=True)

    def _read_what_has_come(self) -> None:
        tally = self._tally
        now_ns = perf_counter_ns()
        for number in range(1, len(self._events) + 1):
            if len(self._events) >= _MOST_EVENTS_WAITING:
                self._leave_out_what_was_lost()
                return
            kind, (name, method), start_ns, end_ns, lane = self._events.popleft()
            label = tally.label_for(name, method) if kind in (Kind.SPAN, Kind.AWAITED_SPAN) else COLLECTOR
            tally.add(Event(kind, label, start_ns, end_ns, lane))
            tally.judge_until(end_ns)
            if number % _EVENTS_AT_A_TIME == 0:
                # Without this, a loop that wakes now could wait 5 ms for the interpreter's lock.
                time.sleep(0)
        tally.judge_until(now_ns)
        self._read_until_ns = now_ns

    def _leave_out_what_was_lost(self) -> None:
        """With its oldest events gone, two ticks would be taken for one that was late."""
        self._events.clear()
        self._tally.add(Event(Kind.PAUSE, COLLECTOR, 0, 0, 0))
        if _EVENTS_WERE_LOST not in self._notes:
            self._notes.append(_EVENTS_WERE_LOST)

    def _publish(self, finished: bool) -> None:
        self.result = self._tally.result(self._name, self._created, finished, list(self._notes), self._read_until_ns)
        if self._saver:
            self._saver.offer(self.result)


loop = Loop


def _path_in(out: str | os.PathLike[str], name: str, began: datetime) -> Path:
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or "loop"
    folder = Path(os.path.expanduser(out)).absolute()  # noqa: PTH111
    return folder / f"{stem}-{began:%Y%m%dT%H%M%SZ}-{os.urandom(3).hex()}{SUFFIX}"
