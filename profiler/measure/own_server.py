"""Starts our inference server in a process of its own, and talks to it."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import vlaprof
from vlaprof.common.errors import ConnectionLostError, InputError, NoReplyError, PolicyError
from vlaprof.common.messages import message
from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.client import Client, Greeting
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.breakdown import break_down
from vlaprof.profiler.measure.devices.placement import require_the_device
from vlaprof.profiler.measure.devices.selection import Target, open_target
from vlaprof.profiler.measure.memory.probe import MemoryProbe
from vlaprof.profiler.measure.policy_source import NamedPolicy, find_policy
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.interpreter import find_interpreter, is_a_script
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.server import Deployment, Server, probe_for, protocol_of, timeout_setting
from vlaprof.profiler.measure.sources.observations import check_the_data, inputs_of_the_data
from vlaprof.profiler.measure.spares import ServerProcess, Spares
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols import control
from vlaprof.protocols.breakdown import Breakdown
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import DEFAULT_PRESET, load_protocol, preset_names
from vlaprof.protocols.speedups import Tuning

BOOT_SCRIPT = Path(vlaprof.__file__).parent / "servers" / "boot.py"
_OUR_STDERR = 2
_LISTING_TIMEOUT_S = 120.0
# Our own questions to the server are no timed requests, and some collect garbage.
_LEAST_CONTROL_TIMEOUT_S = 30.0
_UNUSED_LAYOUT = "The protocol's layout was not used: it is for `attach` and `host`. `run` sends plain observations."


@dataclass(frozen=True)
class ServerPlan:
    python: str
    policy: NamedPolicy
    protocol: Protocol
    default_inputs: Protocol
    timeout_s: float
    tuning: Tuning


def plan_server(spec: Spec, pickled_policy: str | None = None) -> ServerPlan:
    if sys.platform == "win32":
        raise InputError("vlaprof does not run on Windows itself. Run it in WSL.")
    protocol = protocol_of(spec)
    default_inputs = inputs_of_the_data(protocol, load_protocol(DEFAULT_PRESET))
    check_the_data(protocol)
    policy = find_policy(spec, pickled_policy)
    python = find_interpreter(spec.python, policy.source.kind)
    return ServerPlan(python, policy, protocol, default_inputs, spec.timeout, spec.tuning)


@contextmanager
def own_deployment(spec: Spec, pickled_policy: str | None) -> Iterator[Deployment]:
    with open_target(spec.device) as target:
        plan = plan_server(spec, pickled_policy)
        _make_demo_weights(plan)
        policy = plan.policy.describe()
        if plan.protocol.layout is not None and spec.protocol not in preset_names():
            policy = policy.changed(warnings=[_UNUSED_LAYOUT])
        # A wrapper may take a lock or a scheduler's slot, which a spare would then keep from the running launch.
        spares = Spares() if is_a_script(plan.python) else Spares(partial(_start_on_loopback, plan, target))
        yield Deployment(
            policy=policy,
            default_name=plan.policy.default_name,
            api="vlaprof",
            checkpoints=[Path(path) for path in plan.policy.source.checkpoints],
            protocol=plan.protocol,
            target=target,
            start=partial(_start_a_launch, plan, target, spares),
            spares=spares,
        )


class OwnServer(Server):
    is_ours = True

    def __init__(self, plan: ServerPlan, target: Target, child: GuardedProcess, url: str, probe: MemoryProbe) -> None:
        super().__init__(target, probe, child.process.pid)
        self.plan = plan
        self.child = child
        self.url = url
        self.timeout_s = max(plan.timeout_s, _LEAST_CONTROL_TIMEOUT_S)
        self.connection = HttpConnection(url)
        self.connections = [self.connection]
        self._is_past_loading = False

    def wait_until_ready(self, timeout_s: float, on_wait: Callable[[], None]) -> Greeting:
        deadline_s = time.monotonic() + timeout_s
        while time.monotonic() < deadline_s:
            # A policy that holds the interpreter's lock while it loads keeps the server from answering.
            with suppress(NoReplyError):
                reply = self.connection.request("GET", control.STATUS_PATH, min(timeout_s, 5.0))
                status = control.Status.model_validate_json(reply.body)
                if status.state == "ready":
                    self.load_s = status.load_s
                    return Greeting(status.description, status.can_reset)
                if status.error:
                    raise status.error.as_error()
            on_wait()
            time.sleep(0.02)
        raise NoReplyError(f"The policy had not loaded after {timeout_s:g} s.")

    def default_inputs(self) -> Protocol:
        return self.plan.default_inputs

    def open_client(self, protocol: Protocol) -> tuple[Client, Protocol]:
        return KServeClient(self.connection), protocol.model_copy(update={"layout": None})

    @property
    def address(self) -> tuple[str, int]:
        return "127.0.0.1", int(self.url.rpartition(":")[2])

    def another_client(self, link_port: int | None, replaces_the_first: bool) -> Client:
        self.connections.append(HttpConnection(f"http://127.0.0.1:{link_port or self.address[1]}"))
        return KServeClient(self.connections[-1])

    def require_device(self, runtime: control.Runtime) -> None:
        require_the_device(self.target, runtime, self.probe.shows_use())

    def runtime(self) -> control.Runtime:
        reply = self.connection.request("GET", control.RUNTIME_PATH, self.timeout_s)
        return control.Runtime.model_validate_json(reply.body)

    def release_cache(self) -> None:
        self.connection.request("POST", control.RELEASE_CACHE_PATH, self.timeout_s)

    def reset_peaks(self) -> None:
        self.connection.request("POST", control.RESET_PEAKS_PATH, self.timeout_s)
        self._is_past_loading = True

    def held_tensors(self) -> control.HeldTensors | None:
        # Listing them takes memory, which would count in the peak of loading.
        if not self._is_past_loading:
            return None
        reply = self.connection.request("GET", control.HELD_TENSORS_PATH, max(self.timeout_s, _LISTING_TIMEOUT_S))
        return control.HeldTensors.model_validate_json(reply.body)

    def seed(self, number: int) -> None:
        self.connection.request("POST", f"{control.SEED_PATH}?number={number}", self.timeout_s)

    def break_down(
        self, sender: Sender, request_s: float, median_ms: float, redactor: Redactor
    ) -> tuple[Breakdown, bytes | None]:
        return break_down(self.connection, sender, request_s, median_ms, self.target.is_gpu, redactor)

    def log_where_it_is(self) -> None:
        # On this signal, the server writes the stack of each of its threads to the log.
        self.child.process.send_signal(signal.SIGUSR1)
        time.sleep(0.2)

    def explain(self, error: PolicyError, has_answered: bool) -> PolicyError:
        """Adds what only the process can tell: how it ended, or where it hangs."""
        if isinstance(error, ConnectionLostError):
            return self.child.exit_error("The policy's process", wait_s=3) or error
        if isinstance(error, NoReplyError):
            self.log_where_it_is()
            return PolicyError(
                message(
                    "{cause} The log shows where it was. If it is only slow, raise {timeout}.",
                    cause=error.message,
                    timeout=timeout_setting(has_answered),
                )
            )
        return error


def _make_demo_weights(plan: ServerPlan) -> None:
    """In a process of their own, so that making them is no part of the demo's loading. The server reports any fault."""
    source = plan.policy.source
    # Unlike Path.exists, this takes a size that is too long for a file's name.
    if source.kind != "demo" or os.path.exists(control.demo_weights_file(source.options)):  # noqa: PTH110
        return
    command = [plan.python, str(BOOT_SCRIPT), "demo-weights", source.options.get("size", "small")]
    child = GuardedProcess(command, {"CUDA_VISIBLE_DEVICES": ""}, stderr=subprocess.DEVNULL)
    try:
        child.process.wait()
    finally:
        child.stop()


def _start_a_launch(
    plan: ServerPlan, target: Target, spares: Spares, log: IO[bytes], watch: FileWatch
) -> AbstractContextManager[OwnServer]:
    probe = probe_for(target, watch)
    process = spares.take(watch) or _start_on_loopback(plan, target, log, watch)
    return _serving(process, plan, target, probe, measured=True)


def _start_on_loopback(plan: ServerPlan, target: Target, log: IO[bytes], watch: FileWatch) -> ServerProcess:
    return _start_the_process(plan, target, listen("127.0.0.1", 0), log, watch)


@contextmanager
def start_server(
    plan: ServerPlan,
    target: Target,
    listener: socket.socket,
    log: IO[bytes] | None,
    watch: FileWatch | None = None,
    api: control.ServedApi = "kserve",
    monitoring: control.Monitoring | None = None,
) -> Iterator[OwnServer]:
    """With a log the server is one to be measured. Without, it is only hosted, and prints to our terminal."""
    probe = MemoryProbe() if log is None else probe_for(target, watch)
    process = _start_the_process(plan, target, listener, log, watch, monitoring)
    with _serving(process, plan, target, probe, log is not None, api, monitoring) as server:
        yield server


def _start_the_process(
    plan: ServerPlan,
    target: Target,
    listener: socket.socket,
    log: IO[bytes] | None,
    watch: FileWatch | None,
    monitoring: control.Monitoring | None = None,
) -> ServerProcess:
    source = plan.policy.source
    # Opened here, so that the server is not seen to load it as weights.
    object_fd = os.open(str(source.path), os.O_RDONLY) if source.kind == "object" else None
    listen_fd = listener.fileno()
    passed_fds = [listen_fd]
    if object_fd is not None:
        passed_fds.append(object_fd)
    if monitoring and monitoring.device_memory_fd is not None:
        passed_fds.append(monitoring.device_memory_fd)
    # Closed here at once, so that a dead server refuses connections and does not leave them waiting.
    with listener:
        url = url_of(listener)
        child = GuardedProcess(
            [plan.python, str(BOOT_SCRIPT)],
            {**target.environment(), "PYTHONUNBUFFERED": "1"},
            watch=watch,
            stdin=subprocess.PIPE,
            stdout=log or _OUR_STDERR,
            stderr=subprocess.STDOUT,
            pass_fds=passed_fds,
        )
    if object_fd is not None:
        os.close(object_fd)
    return ServerProcess(child, url, listen_fd, object_fd)


@contextmanager
def _serving(
    process: ServerProcess,
    plan: ServerPlan,
    target: Target,
    probe: MemoryProbe,
    measured: bool,
    api: control.ServedApi = "kserve",
    monitoring: control.Monitoring | None = None,
) -> Iterator[OwnServer]:
    """Tells the process what to serve, and stops it at the end."""
    child = process.child
    spec = control.ServerSpec(
        monitoring=monitoring or control.Monitoring(),
        object_fd=process.object_fd,
        source=plan.policy.source,
        device="cuda:0" if target.is_gpu else "cpu",
        protocol=plan.protocol,
        default_inputs=plan.default_inputs,
        tuning=plan.tuning,
        api=api,
        listen_fd=process.listen_fd,
        measured=measured,
    )
    server = OwnServer(plan, target, child, process.url, probe)
    try:
        probe.watch(child.process.pid)
        assert child.process.stdin
        with suppress(BrokenPipeError), child.process.stdin as stdin:
            stdin.write(spec.model_dump_json().encode())
        yield server
    finally:
        try:
            child.stop()
        finally:
            probe.close()
            for connection in server.connections:
                connection.close()


def listen(address: str, port: int) -> socket.socket:
    # asyncio turns Nagle's algorithm off only on a socket that names TCP. Left on, it adds 40 ms to each reply.
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((address, port))
        listener.listen()
    except OSError as error:
        listener.close()
        raise InputError(f"Cannot listen on {address} port {port}: {error.strerror}. Choose another.") from error
    return listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
