"""The seam between measuring and what is measured: our own server, or someone else's."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.messages import Message, message, setting_name
from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.client import Client, Greeting
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.profiler.measure.memory.gpu import GpuProbe
from vlaprof.profiler.measure.memory.probe import MemoryProbe
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.tree import process_tree, signal_each
from vlaprof.profiler.measure.spares import Spares
from vlaprof.profiler.record.readings import MemoryBasis
from vlaprof.profiler.record.schema import Policy
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.breakdown import Breakdown
from vlaprof.protocols.control import HeldTensors, Runtime, too_few_actions
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import load_protocol


class Server(ABC):
    """One running server. Only our own can release its cache, and tell what its runtime does."""

    is_ours = False

    def __init__(self, target: Target, probe: MemoryProbe, pid: int | None) -> None:
        self.target = target
        self.probe = probe
        self.pid = pid
        self.load_s: float | None = None
        self.notices: Sequence[str] = ()
        """What the user should hear once it is ready."""
        self._resting: list[psutil.Process] = []

    @abstractmethod
    def wait_until_ready(self, timeout_s: float, on_wait: Callable[[], None]) -> Greeting: ...

    @abstractmethod
    def default_inputs(self) -> Protocol: ...

    @abstractmethod
    def open_client(self, protocol: Protocol) -> tuple[Client, Protocol]:
        """The client, and the protocol as it will send it."""

    @property
    @abstractmethod
    def address(self) -> tuple[str, int]: ...

    @abstractmethod
    def another_client(self, link_port: int | None, replaces_the_first: bool) -> Client:
        """On a connection of its own, to the server or to a link on loopback."""

    @abstractmethod
    def runtime(self) -> Runtime: ...

    @abstractmethod
    def require_device(self, runtime: Runtime) -> None:
        """Stops a run whose figures would be those of another device than the one named."""

    @abstractmethod
    def explain(self, error: PolicyError, has_answered: bool) -> PolicyError:
        """Adds what only the process can tell, such as how it ended. `has_answered` is false until its first reply."""

    def log_where_it_is(self) -> None:
        return

    def release_cache(self) -> None:
        return

    def reset_peaks(self) -> None:
        return

    def seed(self, number: int) -> None:
        """Its random generators, if it can."""
        return

    def held_tensors(self) -> HeldTensors | None:
        """None if it cannot be asked, or not yet."""
        return None

    def break_down(
        self, sender: Sender, request_s: float, median_ms: float, redactor: Redactor
    ) -> tuple[Breakdown, bytes | None]:
        """With its trace."""
        return Breakdown(notes=["Only vlaprof's own server can be looked into."]), None

    def memory_basis(self, runtime: Runtime) -> MemoryBasis:
        """Whether `release_cache` gave back what loading had cached."""
        if self.is_ours and (not self.target.is_gpu or runtime.only_torch_allocates()):
            return "released"
        return "held"

    def second_server_fits(self, needed_bytes: int) -> bool:
        gpu = self.target.gpu
        used_bytes = gpu.used_bytes() if gpu else None
        if gpu and gpu.total_bytes and used_bytes is not None:
            return needed_bytes < gpu.total_bytes - used_bytes
        return needed_bytes < psutil.virtual_memory().available

    def rest(self) -> None:
        """Stops its processes, until `wake`."""
        self.probe.set_resting(True)
        self._resting = process_tree(self.pid) if self.pid else []
        signal_each(self._resting, signal.SIGSTOP)

    def wake(self) -> None:
        self.probe.set_resting(False)
        signal_each(self._resting, signal.SIGCONT)

    def require_one_gpu(self, runtime: Runtime) -> None:
        others = self.probe.other_gpus_used()
        if runtime.gpus_used > 1 or others:
            raise PolicyError(
                message(
                    "The policy was pinned to one GPU and also uses {others}, so one GPU's memory would not be its M. "
                    "Do not set CUDA_VISIBLE_DEVICES in the policy; choose with {--device}.",
                    others=" and ".join(others) or "another",
                )
            )


def timeout_setting(has_answered: bool) -> Message:
    """The setting that limits the wait for a server."""
    return setting_name("timeout" if has_answered else "startup_timeout")


@dataclass(frozen=True)
class Deployment:
    """A policy on a device, checked and ready to be started."""

    policy: Policy
    default_name: str
    api: str
    checkpoints: Sequence[Path]
    protocol: Protocol
    target: Target
    start: Callable[[IO[bytes], FileWatch], AbstractContextManager[Server]]
    """Given the log, and the watch to put on any process that it starts."""
    server_ids: frozenset[int] | None = frozenset()
    """Those of a server that is on the GPU already. None if it cannot be told from the GPU's other users."""
    spares: Spares = field(default_factory=Spares)


def protocol_of(spec: Spec) -> Protocol:
    if spec.execution_horizon:
        predicted = load_protocol(spec.protocol).prediction_horizon
        if predicted and spec.execution_horizon > predicted:
            raise InputError(too_few_actions(spec.execution_horizon, predicted))
    overrides = spec.model_dump(
        include={"precision", "requests", "warmup", "episodes", "control_hz", "execution_horizon"}
    )
    protocol = load_protocol(spec.protocol, integration_steps=spec.steps, **overrides)
    if spec.robots and not spec.rate and not protocol.control_hz:
        raise InputError(
            message("{--robots} needs the rate of each robot's requests: give {--rate} or {--control-hz}.")
        )
    if spec.must_keep_up and not protocol.control_hz:
        raise InputError(message("{--must-keep-up} needs the robot's control rate: give {--control-hz}."))
    return protocol


def probe_for(target: Target, watch: FileWatch | None) -> MemoryProbe:
    """For a server that is about to be started."""
    return GpuProbe(target) if target.is_gpu else ResidentProbe(watch)
