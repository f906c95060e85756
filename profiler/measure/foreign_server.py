"""Someone else's server: one that runs already, or one that we launch."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from vlaprof.common.errors import (
    ConnectionLostError,
    InputError,
    NoReplyError,
    NotListeningError,
    PolicyError,
    WrongApiError,
)
from vlaprof.loadgen.apis.base import Api
from vlaprof.loadgen.apis.registry import open_api
from vlaprof.loadgen.client import Client, Greeting
from vlaprof.profiler.measure.devices.selection import Target, open_target, open_target_of
from vlaprof.profiler.measure.memory.gpu import GpuProbe
from vlaprof.profiler.measure.memory.probe import MemoryProbe, process_and_thread_ids
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.observations import check_the_data, inputs_of_the_data
from vlaprof.profiler.measure.processes import foreign_process
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.loopback import confine_to_loopback
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.server import Deployment, Server, probe_for, protocol_of
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import Device, Policy
from vlaprof.profiler.spec import Spec
from vlaprof.protocols.control import Runtime
from vlaprof.protocols.layout import Layout
from vlaprof.protocols.protocol import Protocol

# These servers load before they listen, and a greeting runs no model.
_GREETING_TIMEOUT_S = 10.0
_SHELL_SYNTAX = {"&&", "||", ";", "|", "&", ">", ">>", "2>&1"}


@contextmanager
def foreign_deployment(spec: Spec) -> Iterator[Deployment]:
    api, protocol, command = check_attach(spec)
    checkpoints = [locate(name) for name in spec.checkpoint]
    with ExitStack() as stack:
        server_ids = process_and_thread_ids(spec.pid) if spec.pid else frozenset() if command else None
        if spec.pid:
            target = stack.enter_context(_target_of(spec.pid, spec.device, has_answered=False))
        elif command or spec.device != "auto":
            target = stack.enter_context(open_target(spec.device))
        else:
            target = Target(Device(kind="unknown", model=f"an unknown device at {api.endpoint.host}"))
        source = api.endpoint.origin + api.endpoint.path
        yield Deployment(
            policy=Policy(kind="server", source=source, file_sha256=None, options=spec.options, details={}),
            default_name=str(spec.api),
            api=str(spec.api),
            checkpoints=checkpoints,
            protocol=protocol,
            target=target,
            start=partial(_launched, spec, api, protocol, target, command)
            if command
            else partial(_running, spec, api, protocol, target),
            server_ids=server_ids,
        )


def _target_of(pid: int, choice: str, has_answered: bool) -> AbstractContextManager[Target]:
    return open_target_of(process_and_thread_ids(pid), foreign_process.has_a_gpu_open(pid), choice, has_answered)


def check_attach(spec: Spec) -> tuple[Api, Protocol, list[str] | None]:
    """The API and the command to launch, once whatever can be found wrong beforehand has been looked for."""
    api = open_api(str(spec.api), str(spec.url), spec.options)
    endpoint, pid, protocol = api.endpoint, spec.pid, protocol_of(spec)
    if (spec.launch or pid or spec.device != "auto") and not foreign_process.is_this_machine(endpoint.host):
        raise InputError(f"--launch, --pid and --device are for a server on this machine, and {endpoint.host} is not.")
    if pid and not psutil.pid_exists(pid):
        raise InputError(f"There is no process {pid}. Find the server's with `ss -ltnp`.")
    if pid and not foreign_process.may_serve(pid, endpoint.port):
        raise InputError(
            f"Neither process {pid} nor a child of it listens on port {endpoint.port}, so its memory would not be "
            "the server's. Find the right one with `ss -ltnp`."
        )
    if spec.link and endpoint.scheme != api.schemes[0]:
        raise InputError(f"--link cannot pass on TLS. Use the server's {api.schemes[0]}:// address.")
    if api.serves_one_client and spec.robots not in (None, 1):
        raise InputError("This server serves one robot at a time, so it cannot take --robots.")
    # Mistakes in these are found before a long load.
    check_the_data(protocol)
    if protocol.cameras is not None and protocol.layout:
        Layout(protocol)
    return api, protocol, None if spec.launch is None else _split(spec.launch)


def _split(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--launch cannot be split into words: {error}.") from error
    if syntax := _SHELL_SYNTAX.intersection(words):
        raise InputError(f"--launch runs without a shell, so '{min(syntax)}' means nothing. Use sh -c '...'.")
    words = [str(Path(word).expanduser()) if word.startswith("~/") else word for word in words]
    # Server commands are often written with variables in front.
    return ["env", *words] if words[0].partition("=")[0].isidentifier() and "=" in words[0] else words


@contextmanager
def _running(
    spec: Spec, api: Api, protocol: Protocol, target: Target, log: IO[bytes], watch: FileWatch
) -> Iterator[Server]:
    probe = MemoryProbe(because(Absence.NO_PROCESS_NAMED))
    if spec.pid:
        probe = GpuProbe(target, running_pid=spec.pid) if target.is_gpu else ResidentProbe(already_running=True)
        probe.watch(spec.pid)
    with closing(probe), closing(api):
        find_target = partial(_target_of, spec.pid, spec.device, True) if spec.pid else None
        yield ForeignServer(api, protocol, target, probe, spec.pid, find_target=find_target)


@contextmanager
def _launched(
    spec: Spec, api: Api, protocol: Protocol, target: Target, command: list[str], log: IO[bytes], watch: FileWatch
) -> Iterator[Server]:
    with suppress(NotListeningError):
        api.endpoint.connect(spec.timeout).close()
        raise InputError(f"Something already listens at {api.endpoint.origin}. Stop it, or measure it with --pid.")
    probe = probe_for(target, watch)
    variables = {**target.environment(), "PYTHONUNBUFFERED": "1"}
    try:
        child = GuardedProcess(
            command, variables, watch=watch, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise InputError(f"--launch cannot run '{command[0]}': {error.strerror}.") from error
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
        self._find_target = find_target
        super().__init__(target, probe, pid)
        self._api, self._protocol, self._child = api, protocol, child
        self._connections_before = foreign_process.outward_connections(pid) if pid and not child else None
        self._started_s, self._greeted = time.monotonic(), False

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
                self.pid, self.probe = None, MemoryProbe(because(Absence.LISTENER_IS_NOT_A_DESCENDANT))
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
                    raise DeviceChangedError("The server keeps changing its device. Start it with --launch.")
        if not self._child or not self.pid:
            return
        pinned = self.target.environment()["CUDA_VISIBLE_DEVICES"]
        if runtime.environment.get("CUDA_VISIBLE_DEVICES", pinned) not in (pinned, self.target.device.uuid):
            raise PolicyError("The command sets CUDA_VISIBLE_DEVICES itself. Leave that out, and choose with --device.")
        if not self.target.is_gpu and foreign_process.has_a_gpu_open(self.pid):
            raise PolicyError("The server was given the CPU and uses a GPU. Choose that GPU with --device.")
        if self.probe.shows_use() is False:
            raise PolicyError(
                f"The server was given {self.target.device.model} and put nothing on it. Check its log and its "
                "own device setting, or pass --device cpu."
            )

    def explain(self, error: PolicyError, timeout_flag: str) -> PolicyError:
        message = str(error)
        if isinstance(error, ConnectionLostError) and self._child:
            exit_error = self._child.exit_error("The server's process", wait_s=2)
            if exit_error:
                return exit_error
        if isinstance(error, NoReplyError):
            message += f" If the server is only slow, raise {timeout_flag}."
        elif isinstance(error, WrongApiError):
            message += " Is --api the right one for this server?"
        elif timeout_flag == "--startup-timeout" and self._greeted:
            message += " That was the first request: check --api and --protocol."
        return PolicyError(message)
