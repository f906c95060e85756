"""Someone else's server: one that runs already, or one that we launch."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import IO

from vlaprof.common.errors import (
    ConnectionLostError,
    InputError,
    NoReplyError,
    NotListeningError,
    PolicyError,
    WrongApiError,
)
from vlaprof.common.messages import message
from vlaprof.loadgen.apis.base import Api
from vlaprof.loadgen.client import Client, Greeting
from vlaprof.profiler.measure.attaching import check_attach
from vlaprof.profiler.measure.devices.selection import Target, open_target, open_target_of
from vlaprof.profiler.measure.memory.gpu import GpuProbe
from vlaprof.profiler.measure.memory.probe import MemoryProbe
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.processes import foreign_process
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.loopback import confine_to_loopback
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.processes.tree import process_and_thread_ids
from vlaprof.profiler.measure.server import Deployment, Server, probe_for, timeout_setting
from vlaprof.profiler.measure.sources.observations import inputs_of_the_data
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import Device, Policy
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.control import Runtime
from vlaprof.protocols.protocol import Protocol

# These servers load before they listen, and a greeting runs no model.
_GREETING_TIMEOUT_S = 10.0


@contextmanager
def foreign_deployment(spec: Spec) -> Iterator[Deployment]:
    api, protocol, command = check_attach(spec)
    checkpoints = [locate(name) for name in spec.checkpoint]
    server_ids: frozenset[int] | None = None
    if spec.pid:
        server_ids = process_and_thread_ids(spec.pid)
    elif command:
        server_ids = frozenset()
    with _open_the_target(spec, api) as target:
        if command:
            start = partial(_launched, spec, api, protocol, target, command)
        else:
            start = partial(_running, spec, api, protocol, target)
        source = api.endpoint.origin + api.endpoint.path
        yield Deployment(
            policy=Policy(kind="server", source=source, file_sha256=None, options=spec.options, details={}),
            default_name=str(spec.api),
            api=str(spec.api),
            checkpoints=checkpoints,
            protocol=protocol,
            target=target,
            start=start,
            server_ids=server_ids,
        )


def _open_the_target(spec: Spec, api: Api) -> AbstractContextManager[Target]:
    if spec.pid:
        return _target_of(spec.pid, spec.device, has_answered=False)
    if spec.launch or spec.device != "auto":
        return open_target(spec.device)
    return nullcontext(Target(Device(kind="unknown", model=f"an unknown device at {api.endpoint.host}")))


def _target_of(pid: int, choice: str, has_answered: bool) -> AbstractContextManager[Target]:
    return open_target_of(process_and_thread_ids(pid), foreign_process.has_a_gpu_open(pid), choice, has_answered)


@contextmanager
def _running(
    spec: Spec, api: Api, protocol: Protocol, target: Target, log: IO[bytes], watch: FileWatch
) -> Iterator[Server]:
    probe = MemoryProbe(because(Absence.NO_PROCESS_NAMED))
    if spec.pid:
        probe = GpuProbe(target, running_pid=spec.pid) if target.is_gpu else ResidentProbe(already_running=True)
        probe.watch(spec.pid)
    with closing(probe), closing(api):
        find_target = partial(_target_of, spec.pid, spec.device, has_answered=True) if spec.pid else None
        yield ForeignServer(api, protocol, target, probe, spec.pid, find_target=find_target)


@contextmanager
def _launched(
    spec: Spec, api: Api, protocol: Protocol, target: Target, command: list[str], log: IO[bytes], watch: FileWatch
) -> Iterator[Server]:
    with suppress(NotListeningError):
        api.endpoint.connect(spec.timeout).close()
        raise InputError(
            message(
                "Something already listens at {origin}. Stop it, or measure it with {--pid} in place of {--launch}.",
                origin=api.endpoint.origin,
            )
        )
    probe = probe_for(target, watch)
    variables = {**target.environment(), "PYTHONUNBUFFERED": "1"}
    try:
        child = GuardedProcess(
            command, variables, watch=watch, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise InputError(
            message("{--launch} cannot run '{program}': {cause}.", program=command[0], cause=error.strerror)
        ) from error
    try:
        with closing(probe), closing(api):
            probe.watch(child.process.pid)
            yield ForeignServer(api, protocol, target, probe, child.process.pid, child)
    finally:
        child.stop()


class DeviceChangedError(InputError):
    """A running server moved to another device when it got its first request."""


class ForeignServer(Server):
    def __init__(
        self,
        api: Api,
        protocol: Protocol,
        target: Target,
        probe: MemoryProbe,
        pid: int | None,
        child: GuardedProcess | None = None,
        find_target: Callable[[], AbstractContextManager[Target]] | None = None,
    ) -> None:
        super().__init__(target, probe, pid)
        self._api = api
        self._protocol = protocol
        self._child = child
        self._find_target = find_target
        self._connections_before = foreign_process.outward_connections(pid) if pid and not child else None
        self._started_s = time.monotonic()
        self._greeted = False

    def wait_until_ready(self, timeout_s: float, on_wait: Callable[[], None]) -> Greeting:
        while (greeting := self._greet(min(timeout_s, _GREETING_TIMEOUT_S))) is None:
            assert self._child
            subject = f"Before anything listened at {self._api.endpoint.origin}, the command"
            exit_error = self._child.exit_error(subject, wait_s=0.1)
            if exit_error:
                raise exit_error
            if time.monotonic() - self._started_s > timeout_s:
                raise NoReplyError(
                    f"Nothing answered at {self._api.endpoint.origin} in {timeout_s:g} s. Check the port."
                )
            on_wait()
        self._greeted = True
        self._confine()
        if self._child:
            self.load_s = time.monotonic() - self._started_s
            if not foreign_process.may_serve(self._child.process.pid, self._api.endpoint.port):
                self.probe.close()
                self.pid = None
                self.probe = MemoryProbe(because(Absence.LISTENER_IS_NOT_A_DESCENDANT))
        # An earlier client may have left actions in its buffer.
        if greeting.can_reset:
            self._api.reset(timeout_s)
        return greeting

    def _greet(self, timeout_s: float) -> Greeting | None:
        """None while a server that we launched is not yet up."""
        try:
            self._confine()
            return self._api.connect(timeout_s)
        except NotListeningError:
            self._api.close()
            if not self._child:
                raise
            return None
        except (NoReplyError, ConnectionLostError) as error:
            raise WrongApiError(f"The server did not answer a greeting. {error}") from error

    def _confine(self) -> None:
        if self._child:
            endpoint = self._api.endpoint
            port = endpoint.port if endpoint.host in ("127.0.0.1", "::1") else None
            self.notices = list(confine_to_loopback(self._child.process.pid, port))

    def default_inputs(self) -> Protocol:
        return inputs_of_the_data(self._protocol, self._api.default_inputs())

    @property
    def address(self) -> tuple[str, int]:
        return self._api.endpoint.host, self._api.endpoint.port

    def another_client(self, link_port: int | None, replaces_the_first: bool) -> Client:
        if replaces_the_first:
            self._api.close()
        endpoint = replace(self._api.endpoint, host="127.0.0.1", port=link_port) if link_port else self._api.endpoint
        return self._api.another(endpoint, _GREETING_TIMEOUT_S)

    def open_client(self, protocol: Protocol) -> tuple[Client, Protocol]:
        return self._api, self._api.settle(protocol)

    def runtime(self) -> Runtime:
        return foreign_process.inspect_runtime(self.pid) if self.pid else Runtime()

    def require_device(self, runtime: Runtime) -> None:
        if self.pid and foreign_process.is_a_relay(self.pid, self._connections_before):
            raise InputError(
                f"Process {self.pid} passes the requests on to another, so its memory and device are not the "
                "server's. Name the server's own; for a container, see `docker top NAME`."
            )
        if self._find_target:
            with self._find_target() as now:
                if now.device != self.target.device:
                    raise DeviceChangedError(message("The server keeps changing its device. Start it with {--launch}."))
        if not self._child or not self.pid:
            return
        pinned = self.target.environment()["CUDA_VISIBLE_DEVICES"]
        if runtime.environment.get("CUDA_VISIBLE_DEVICES", pinned) not in (pinned, self.target.device.uuid):
            raise PolicyError(
                message("The command sets CUDA_VISIBLE_DEVICES itself. Leave that out, and choose with {--device}.")
            )
        if not self.target.is_gpu and foreign_process.has_a_gpu_open(self.pid):
            raise PolicyError(message("The server was given the CPU and uses a GPU. Choose that GPU with {--device}."))
        if self.probe.shows_use() is False:
            raise PolicyError(
                message(
                    "The server was given {gpu} and put nothing on it. Check its log and its own device setting, "
                    "or pass {--device} cpu.",
                    gpu=self.target.device.model,
                )
            )

    def explain(self, error: PolicyError, has_answered: bool) -> PolicyError:
        if isinstance(error, ConnectionLostError) and self._child:
            exit_error = self._child.exit_error("The server's process", wait_s=2)
            if exit_error:
                return exit_error
        if isinstance(error, NoReplyError):
            advice = message("If the server is only slow, raise {timeout}.", timeout=timeout_setting(has_answered))
        elif isinstance(error, WrongApiError):
            advice = message("Is {--api} the right one for this server?")
        elif self._greeted and not has_answered:
            advice = message("That was the first request: check {--api} and {--protocol}.")
        else:
            return error
        return PolicyError(message("{cause} {advice}", cause=error.message, advice=advice))
