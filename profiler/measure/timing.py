"""The timed part of a launch. Memory and the sensors are read between its requests."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from vlaprof.loadgen.sender import Sample
from vlaprof.profiler.measure.devices.sensors import SensorWatch
from vlaprof.profiler.measure.launch import LaunchRequest, Plan
from vlaprof.profiler.measure.processes.stops import StopDetector
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.measure.sources.source import Source, TimedSample
from vlaprof.profiler.measure.warmup import shortfall_from
from vlaprof.profiler.record.readings import Surroundings
from vlaprof.profiler.record.statistics import percentile

_READING_INTERVAL_S = 1.0
_LEAST_READINGS = 6
_PROGRESS_INTERVAL_S = 0.5
_SLOW_ENOUGH_TO_FOLLOW_MS = 100.0
_REQUESTS_FOR_A_FORECAST = 50
_LAST_READINGS_S = 0.3
_REQUESTS_KEPT_BACK = 2
"""Under a time limit: the next one may take that much longer than the latest have."""
# A GPU can be slower after a pause. If 1 request in 50 follows a reading, those are too few to set a p95.
_REQUESTS_FOR_EACH_PAUSE = 50
UNAFFECTED_BY_A_PAUSE_S = 0.5
"""Beside a request this long, what a pause does to caches and clocks is too little to see."""


class Timing:
    def __init__(
        self,
        server: Server,
        source: Source,
        plan: Plan,
        request: LaunchRequest,
        stops: StopDetector,
        other_side_pid: int | None,
        has_a_warmup: bool,
    ) -> None:
        self.samples: list[TimedSample] = []
        self._server = server
        self._source = source
        self._plan = plan
        self._requests = plan.requests
        self._waiting_since_s: float | None = None
        self._request = request
        self._stops = stops
        server.probe.start_span()
        server.probe.sample(0)
        self._sensors = SensorWatch(server.target.gpu, server.pid, other_side_pid)
        self._stream = source.samples(plan.requests, seed=request.number)
        self._last_reading_s = source.sender.clock.now_s()
        self._last_progress_s = -math.inf
        if has_a_warmup and self._pauses_matter(source.sender.untimed[-1:]):
            # This one takes the cost of the pause for the first readings.
            source.sender.send_untimed()

    @property
    def stopped_early(self) -> bool:
        return self._requests < self._plan.requests

    def waited_ms(self) -> float | None:
        """For the reply that has not come, if the timing was interrupted in that wait."""
        if self._waiting_since_s is None:
            return None
        return round((self._source.sender.clock.now_s() - self._waiting_since_s) * 1e3, 3)

    def take(self, count: int) -> list[TimedSample]:
        taken_before = len(self.samples)
        while len(self.samples) < min(taken_before + count, self._requests):
            if self._must_stop():
                self._requests = len(self.samples)
                self._read()
                break
            self._waiting_since_s = self._source.sender.clock.now_s()
            sample = next(self._stream)
            self._waiting_since_s = None
            self._stops.raise_if_stopped()
            self.samples.append(sample)
            if self._is_a_reading_due():
                self._read()
            self._show_progress()
        return self.samples[taken_before:]

    def end(self) -> Surroundings:
        if not self.stopped_early:
            # Several robots still have requests under way, and this waits for them.
            next(self._stream, None)
        return self._sensors.finish().changed(untimed_requests=self._source.traffic.untimed_requests())

    def close(self) -> None:
        self._stream.close()

    def round_trips(self) -> list[Sample]:
        return [sample.sent.sample for sample in self.samples]

    def own_delay_ms(self) -> float | None:
        """The p95 of the load generator's own lateness, where it had several robots to look after."""
        delays_ms = [sample.sent.own_delay_ms for sample in self.samples if sample.sent.own_delay_ms is not None]
        return percentile(delays_ms, 95) if delays_ms else None

    def _must_stop(self) -> bool:
        """Only a first launch can, since it sets the length of all. Several robots would lose the slowest replies."""
        request = self._request
        if request.allowance is None or request.first or request.must_show_a_backlog:
            return False
        if not self.samples or not self._source.traffic.is_in_order:
            return False
        ahead = self._requests_to_the_next_stop()
        request_s = self._source.request_s(self._latest_round_trips()) + (request.allowance.other_request_s or 0)
        return request.allowance.left_s() < (ahead + _REQUESTS_KEPT_BACK) * request_s + _LAST_READINGS_S

    def _requests_to_the_next_stop(self) -> int:
        """An episode, or a round of the instructions, that could not be finished is not begun."""
        done, ends = len(self.samples), self._plan.episode_ends
        shortfall = shortfall_from(self._requests, self._source)
        if shortfall.is_in_rounds and done % shortfall.whole == 0:
            return min(shortfall.whole, self._requests - done)
        if not ends or done not in ends:
            return 1
        return min((end for end in ends if end > done), default=self._requests) - done

    def _is_a_reading_due(self) -> bool:
        # Counted from the end, so that the last request is always followed by a reading.
        requests_left = self._requests - len(self.samples)
        if self._pauses_matter(self._latest_round_trips()):
            # Even a short launch has one in its middle, since growth shows only in three readings.
            stretches = max(2, self._requests // _REQUESTS_FOR_EACH_PAUSE)
            return requests_left % math.ceil(self._requests / stretches) == 0
        if self._source.sender.clock.now_s() - self._last_reading_s >= _READING_INTERVAL_S:
            return True
        return requests_left % math.ceil(self._requests / _LEAST_READINGS) == 0

    def _pauses_matter(self, latest: Sequence[Sample]) -> bool:
        """Only the latest requests count, since a GPU's first one is often slow, however quick the policy is."""
        # At a set rate, the device waits between requests anyway.
        if not self._server.target.is_gpu or self._source.traffic.rate_hz is not None:
            return False
        return self._source.request_s(latest) < UNAFFECTED_BY_A_PAUSE_S

    def _latest_round_trips(self) -> list[Sample]:
        return [sample.sent.sample for sample in self.samples[-3:]]

    def _read(self) -> None:
        done = len(self.samples)
        self._sensors.sample(done)
        self._server.probe.sample(done)
        self._last_reading_s = self._source.sender.clock.now_s()

    def _show_progress(self) -> None:
        done = len(self.samples)
        now_s = self._source.sender.clock.now_s()
        if done < self._requests and now_s - self._last_progress_s < _PROGRESS_INTERVAL_S:
            return
        self._last_progress_s = now_s
        requests_left = self._requests * (1 + self._request.launches_to_come) - done
        # By the mean of many, so that a few slow requests do not make the time jump.
        mean_s = fmean(sample.sent.sample.request_ms for sample in self.samples[-_REQUESTS_FOR_A_FORECAST:]) / 1e3
        request_s = max(mean_s, 1 / (self._source.traffic.rate_hz or math.inf)) / self._source.traffic.robots
        left_s = (
            requests_left * request_s + self._request.launches_to_come * self._plan.startup_s
        ) * self._request.sides
        self._request.progress.advance(done, self._requests, left_s, self._running_figures())

    def _running_figures(self) -> str | None:
        """A quick policy's result comes soon enough, and its pauses are kept short."""
        if median(sample.request_ms for sample in self._latest_round_trips()) < _SLOW_ENOUGH_TO_FOLLOW_MS:
            return None
        times_ms = [sample.request_ms for sample in self.round_trips()]
        return f"median {median(times_ms):,.0f} ms, slowest {max(times_ms):,.0f} ms"
