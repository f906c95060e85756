"""Sends one request at a time and times it: for warming up, on a schedule, and for the record."""

import gc
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from vlaprof.loadgen.client import Client, ReplyValidator
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import MAX_REQUESTS, ResetMode

# A latency that has not settled by then is timed anyway, with a warning.
EXTRA_TIME_S = 30.0
# Latency is steady when the medians of the last two windows agree within this share, or within the floor.
_STEADY_SHARE = 0.05
_STEADY_FLOOR_MS = 0.2
_LONGEST_WINDOW = 10


class Clock:
    def now_s(self) -> float:
        return time.perf_counter()

    def sleep_until(self, time_s: float) -> None:
        time.sleep(max(0.0, time_s - self.now_s()))


class Schedule:
    """A late request does not move the ones after it, so a rate that is missed shows as growing lateness."""

    def __init__(self, clock: Clock, rate_hz: float) -> None:
        self._clock = clock
        self._period_s = 1 / rate_hz
        self._due_s = clock.now_s()

    def wait(self, replied_s: float) -> float:
        """Returns when the next request is due, with that time. `replied_s` is when the last reply came."""
        self._due_s += self._period_s
        # Resets and readings are ours, not the policy's: where they overran, the schedule gives way.
        self._due_s += max(0.0, self._clock.now_s() - max(self._due_s, replied_s))
        self._clock.sleep_until(self._due_s)
        return self._due_s


@dataclass(frozen=True, slots=True)
class Sample:
    request_ms: float
    late_ms: float
    """Against the schedule, and 0 without one."""
    stage_ms: dict[str, float]
    cuda_stage_ms: dict[str, float]
    reply_move: float
    """How far the actions are from those of the reply before."""

    @property
    def work_ms(self) -> float:
        """The model's time where the server gives it, which shows a queue more sharply than the round trip."""
        # Another's server may repeat the timing of the chunk that it pops from, so its own figure is not used.
        without_encoding_ms = self.request_ms - self.stage_ms.get("encode", 0)
        return self.cuda_stage_ms.get("model", self.stage_ms.get("model", without_encoding_ms))


@dataclass(frozen=True, slots=True)
class SentRequest:
    """A timed request."""

    sample: Sample
    index: int
    """Of its observation."""
    robot: int | None = None
    """Which one sent it, if there were several."""
    own_delay_ms: float | None = None
    """With several robots: the part of its lateness that was ours, and not the wait for the last reply."""


class Sender:
    def __init__(self, client: Client, inputs: FixedInputs, clock: Clock, timeout_s: float) -> None:
        self.client = client
        self.inputs = inputs
        self.clock = clock
        self.timeout_s = timeout_s
        self.reset_mode: ResetMode = "never"
        self.validator = ReplyValidator()
        self.request_bytes: int | None = None
        self.untimed: list[Sample] = []
        self.sent_since_reset = 0
        self._schedule: Schedule | None = None
        self._replied_s = 0.0
        self._spares = 0

    def pace(self, rate_hz: float | None) -> None:
        """Starts a fresh schedule, or with None sends back to back."""
        self._schedule = Schedule(self.clock, rate_hz) if rate_hz else None

    def send(self, observation: Observation, timeout_s: float) -> Sample:
        due_s = self._schedule.wait(self._replied_s) if self._schedule else None
        sent_s = self.clock.now_s()
        reply = self.client.infer(observation, timeout_s)
        self._replied_s = self.clock.now_s()
        move = self.validator.check(reply.actions)
        self.request_bytes = reply.request_bytes
        self.sent_since_reset += 1
        late_ms = 0.0 if due_s is None else max(0.0, sent_s - due_s) * 1e3
        return Sample((self._replied_s - sent_s) * 1e3, late_ms, reply.stage_ms, reply.cuda_stage_ms, move)

    def send_untimed(self, timeout_s: float | None = None, observation: Observation | None = None) -> Sample:
        """A caller that gives the observation also decides when to reset."""
        if observation is None:
            self.reset_if_due()
            observation = self.inputs.warmup(len(self.untimed))
        # A policy that compiled for its first request often does so again for the next few.
        first_s = self.untimed[0].request_ms / 1e3 if self.untimed else 0.0
        sample = self.send(observation, timeout_s or self.timeout_s + 2 * first_s)
        self.untimed.append(sample)
        return sample

    def send_spare(self, timeout_s: float | None = None) -> Sample:
        """A request that is neither timed for the record nor a part of the warm-up."""
        self.reset_if_due()
        self._spares += 1
        return self.send(self.inputs.warmup(MAX_REQUESTS // 2 + self._spares), timeout_s or self.timeout_s)

    def reset(self) -> None:
        self.client.reset(self.timeout_s)
        self.sent_since_reset = 0

    def reset_if_due(self) -> bool:
        """Goes by the number of requests since the last reset, whatever they were."""
        if self.reset_mode == "never":
            return False
        due_after = 1 if self.reset_mode == "every_request" else self.inputs.episode_requests
        if self.sent_since_reset < due_after:
            return False
        self.reset()
        return True


def warm_up(sender: Sender, least_requests: int, between: Callable[[], None], ends_s: float = math.inf) -> bool:
    """Whether the medians of the last two windows came to agree by `ends_s`. Under 4 requests cannot show that."""
    window = min(_LONGEST_WINDOW, least_requests // 2)
    latencies_ms: list[float] = []
    for _ in range(least_requests):
        if latencies_ms and sender.clock.now_s() >= ends_s:
            return False
        latencies_ms.append(sender.send_untimed().request_ms)
        between()
    if window < 2:
        return False
    deadline_s = min(ends_s, sender.clock.now_s() + EXTRA_TIME_S)
    while not _is_steady(latencies_ms, window):
        if sender.clock.now_s() >= deadline_s:
            return False
        latencies_ms.append(sender.send_untimed().request_ms)
        between()
    return True


def _is_steady(latencies_ms: list[float], window: int) -> bool:
    earlier_ms = median(latencies_ms[-2 * window : -window])
    later_ms = median(latencies_ms[-window:])
    return abs(earlier_ms - later_ms) <= max(_STEADY_SHARE * later_ms, _STEADY_FLOOR_MS)


def send_timed(sender: Sender, rate_hz: float | None = None) -> Iterator[Sample]:
    """Without end. Whatever the caller does between two samples is outside every timed span."""
    sender.pace(rate_hz)
    for index in itertools.count():
        # By the index, so that untimed requests in between cannot move a reset.
        begins_episode = sender.reset_mode == "every_episode" and sender.inputs.begins_episode(index)
        if begins_episode or sender.reset_mode == "every_request":
            sender.reset()
        observation = sender.inputs.timed(index)
        # Our own garbage is collected between requests. The server's is left alone: it is part of the policy.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            sample = sender.send(observation, sender.timeout_s)
        finally:
            if was_collecting:
                gc.enable()
        yield sample
