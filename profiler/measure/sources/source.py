"""A source of timed samples: some observations, sent by some robots, over some route."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import median

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.loadgen.observations.episodes.replay import Place
from vlaprof.loadgen.sender import Sample, Sender, SentRequest
from vlaprof.profiler.measure.sources.observations import Observations
from vlaprof.profiler.measure.sources.route import Route
from vlaprof.profiler.measure.sources.traffic import Traffic


@dataclass(frozen=True, slots=True)
class TimedSample:
    sent: SentRequest
    place: Place | None


@dataclass(frozen=True)
class Source:
    sender: Sender
    """The first robot's. It sends the untimed requests too."""
    observations: Observations
    traffic: Traffic
    route: Route

    def samples(self, requests: int, seed: int) -> Generator[TimedSample, None, None]:
        with closing(self.traffic.send(self.sender, self.route, requests, seed)) as sent_requests:
            for sent in sent_requests:
                yield TimedSample(sent, self.observations.place(sent.index))

    def require_ready_observations(self) -> None:
        """Several robots are at different places at once, so decoding cannot be done a stretch at a time."""
        most = self.observations.inputs.most_ready_at_once()
        if most is not None and not self.traffic.is_in_order:
            raise InputError(
                message(
                    "Only {most} decoded observations fit in the cache at once, and several robots need them all. "
                    "Use {--requests} {most} or fewer, or smaller cameras.",
                    most=most,
                )
            )

    def request_s(self, latest: Sequence[Sample]) -> float:
        """From one reply to the next, going by the latest few: the round trip, or the wait for the schedule."""
        round_trip_s = median(sample.request_ms for sample in latest[-3:]) / 1e3
        period_s = 1 / (self.traffic.rate_hz or math.inf) / self.traffic.robots
        return max(round_trip_s, period_s)
