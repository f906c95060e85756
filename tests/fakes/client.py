"""A server of scripted latency and replies, on a clock that moves only when told."""

from copy import copy

import numpy as np

from vlaprof.loadgen.client import Reply
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.loadgen.sender import Sender
from vlaprof.protocols.protocol import Camera, Protocol

INPUTS = FixedInputs(Protocol(state_dim=2, cameras={"top": Camera(height=16, width=16)}))


def reset_every(sender, requests):
    sender.inputs = copy(sender.inputs)
    sender.inputs.divide_into_episodes(executed=1, episode_steps=requests)
    sender.reset_mode = "every_episode"


class FakeClock:
    def __init__(self):
        self.time_s = 0.0

    def now_s(self):
        return self.time_s

    def sleep_until(self, time_s):
        self.time_s = max(self.time_s, time_s)


class FakeClient:
    """`latency_ms` is given the number of requests so far, and the number since the last reset.

    `reply` is given this client and the observation.
    """

    def __init__(self, clock, latency_ms, reset_ms, reply):
        self.clock, self.latency_ms, self.reset_ms, self.reply = clock, latency_ms, reset_ms, reply
        self.total = self.since_reset = 0

    def infer(self, observation, timeout_s):
        actions = np.zeros(7) + self.reply(self, observation)
        self.clock.time_s += self.latency_ms(self.total, self.since_reset) / 1e3
        self.total, self.since_reset = self.total + 1, self.since_reset + 1
        return Reply(actions, request_bytes=1)

    def reset(self, timeout_s):
        self.clock.time_s += self.reset_ms / 1e3
        self.since_reset = 0


def fake_sender(latency_ms, reset_ms=0, reply=lambda client, observation: 0):
    clock = FakeClock()
    return Sender(FakeClient(clock, latency_ms, reset_ms, reply), INPUTS, clock, timeout_s=120)
