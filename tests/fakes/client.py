"""A server of scripted latency, on a clock that moves only when told."""

import numpy as np

from vlaprof.loadgen.client import Reply
from vlaprof.loadgen.sender import Sender
from vlaprof.protocols.inputs import FixedInputs
from vlaprof.protocols.protocol import Protocol

INPUTS = FixedInputs(Protocol(state_dim=1))


class FakeClock:
    def __init__(self):
        self.time_s = 0.0

    def now_s(self):
        return self.time_s

    def sleep_until(self, time_s):
        self.time_s = max(self.time_s, time_s)


class FakeClient:
    """`latency_ms` is given the number of requests so far, and the number since the last reset."""

    def __init__(self, clock, latency_ms, reset_ms):
        self.clock, self.latency_ms, self.reset_ms = clock, latency_ms, reset_ms
        self.total = self.since_reset = 0

    def infer(self, observation, timeout_s):
        self.clock.time_s += self.latency_ms(self.total, self.since_reset) / 1e3
        self.total, self.since_reset = self.total + 1, self.since_reset + 1
        return Reply(np.zeros(7), request_bytes=1)

    def reset(self, timeout_s):
        self.clock.time_s += self.reset_ms / 1e3
        self.since_reset = 0


def fake_sender(latency_ms, reset_ms=0):
    clock = FakeClock()
    return Sender(FakeClient(clock, latency_ms, reset_ms), INPUTS, clock, timeout_s=120)
