"""A server with no process, on a fake clock, for tests of the loops over sessions."""

from contextlib import contextmanager

import numpy as np

from tests.fakes.client import FakeClient, FakeClock
from vlaprof.loadgen.client import Greeting
from vlaprof.profiler.drivers.run import run_launches
from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.profiler.measure.memory.probe import MemoryProbe
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment, Server, protocol_of
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.schema import Device, Policy
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.control import Description, Runtime
from vlaprof.protocols.protocol import Camera, Protocol

INPUTS = Protocol(state_dim=2, cameras={"top": Camera(height=8, width=8)})


class SizedProbe(MemoryProbe):
    def __init__(self, gib):
        self.gib = gib

    def end_span(self, runtime):
        return MemorySpan(method="resident_peak", held_bytes=[int(self.gib * 2**30)], after_requests=[0])


class FakeServer(Server):
    is_ours = True
    address = another_client = None

    def __init__(self, target, client, load_s, gib, can_reset):
        super().__init__(target, SizedProbe(gib), None)
        self.client, self.load_s, self.can_reset = client, load_s, can_reset

    def wait_until_ready(self, timeout_s, on_wait):
        self.client.clock.time_s += self.load_s
        return Greeting(Description(action_queue=False), self.can_reset)

    def default_inputs(self):
        return INPUTS

    def open_client(self, protocol):
        return self.client, protocol

    def runtime(self):
        return Runtime(has_helpers=False)

    def require_device(self, runtime):
        pass

    def explain(self, error, has_answered):
        return error


def fake_deployment(clock, spec, launch, load_s=1.0, gib=1.0, can_reset=False):
    """`launch` is called for each fresh server, and gives its `latency_ms` as FakeClient takes it."""
    target = Target(Device(kind="cpu", model="Fake"))

    @contextmanager
    def start(log, watch):
        yield FakeServer(target, FakeClient(clock, launch(), 0, lambda *_: np.zeros((10, 7))), load_s, gib, can_reset)

    policy = Policy(kind="file", source="fake", file_sha256=None, options={}, details={})
    return Deployment(policy, "fake", "vlaprof", [], protocol_of(spec), target, start)


def fake_run(launch, server=None, **settings):
    """The record, and the seconds that it took."""
    clock, spec = FakeClock(), Spec(policy="fake", **settings)
    outcome = run_launches(Order(spec=spec), fake_deployment(clock, spec, launch, **server or {}), Progress(), clock)
    return outcome.record, clock.now_s()
