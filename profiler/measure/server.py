"""The seam between measuring and what is measured: our own server, or someone else's."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.client import Client, Greeting
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.profiler.measure.memory.gpu import GpuProbe
from vlaprof.profiler.measure.memory.probe import MemoryProbe, process_tree
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.record.schema import Policy
from vlaprof.profiler.spec import Spec
from vlaprof.protocols.breakdown import Breakdown
from vlaprof.protocols.control import Runtime
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import load_protocol


class Server(ABC):
    """One running server. Only our own can release its cache, and tell what its runtime does."""

    is_ours = False
    load_s: float | None = None
    notices: Sequence[str] = ()
    """What the user should hear once it is ready."""

    def __init__(self, target: Target, probe: MemoryProbe, pid: int | None) -> None:
        self.target, self.probe, self.pid = target, probe, pid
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
    def explain(self, error: PolicyError, timeout_flag: str) -> PolicyError:
        """Adds what only the process can tell, such as how it ended."""

    def release_cache(self) -> None:
        return

    def reset_peaks(self) -> None:
        return

    def seed(self, number: int) -> None:
        """Its random generators, if it can."""
        return

    def break_down(self, sender: Sender, request_s: float, redactor: Redactor) -> tuple[Breakdown, bytes | None]:
        """With its trace."""
        return Breakdown(notes=["Only vlaprof's own server can be looked into."]), None

    def set_resting(self, resting: bool) -> None:
        self.probe.set_resting(resting)
        if resting:
            self._resting = process_tree(self.pid) if self.pid else []
        for process in self._resting:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGSTOP if resting else signal.SIGCONT)

    def require_one_gpu(self, runtime: Runtime) -> None:
        others = self.probe.other_gpus_used()
        if runtime.gpus_used > 1 or others:
            raise PolicyError(
                f"The policy was pinned to one GPU and also uses {' and '.join(others) or 'another'}, so one GPU's "
                "memory would not be its M. Do not set CUDA_VISIBLE_DEVICES in the policy; choose with --device."
            )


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


def protocol_of(spec: Spec) -> Protocol:
    overrides = spec.model_dump(include={"precision", "requests", "warmup", "episodes"})
    protocol = load_protocol(spec.protocol, integration_steps=spec.steps, **overrides)
    if spec.robots and not spec.rate and not protocol.control_hz:
        raise InputError(
            "--robots needs the rate of each robot's requests: give --rate, or control_hz in the protocol."
        )
    return protocol


def probe_for(target: Target, watch: FileWatch | None) -> MemoryProbe:
    """For a server that is about to be started."""
    return GpuProbe(target) if target.is_gpu else ResidentProbe(watch)
