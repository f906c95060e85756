"""What the operating system shows of a server that is not ours."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from vlaprof.profiler.measure.processes.tree import process_tree
from vlaprof.protocols.control import Runtime
from vlaprof.protocols.variables import RECORDED_VARIABLES

_TUNNELS = ("docker-proxy", "rootlessport", "rootlesskit", "ssh", "kubectl")
_PROXIES = ("sshd", "socat", "nginx", "haproxy")
_GPU_DEVICE_FILES = ("/dev/nvidia-uvm", "/dev/dxg", "/dev/nvmap")
_LIBRARIES = {
    "torch": "libtorch",
    "jax": "/jaxlib/",
    "tensorflow": "libtensorflow",
    "vllm": "/vllm/",
    "tensorrt_llm": "tensorrt_llm",
}


def inspect_runtime(pid: int) -> Runtime:
    """The variables are those that the process started with. What it has set for itself does not show."""
    mappings = ""
    variables: dict[str, str] = {}
    for process in process_tree(pid):
        with suppress(OSError, psutil.Error):
            mappings += Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
            variables |= process.environ()
    return Runtime(
        gpu_runtimes=tuple(name for name, library in _LIBRARIES.items() if library in mappings),
        environment={name: variables[name] for name in RECORDED_VARIABLES if name in variables},
    )


def has_a_gpu_open(pid: int) -> bool:
    for process in process_tree(pid):
        if any(path.startswith(_GPU_DEVICE_FILES) for path in _open_paths(process.pid)):
            return True
    return False


def _open_paths(pid: int) -> list[str]:
    paths = []
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                paths.append(str(descriptor.readlink()))
    return paths


def listening_sockets(process: psutil.Process) -> list[Any]:
    """psutil's entries for the TCP sockets on which the process listens. Raises psutil's errors."""
    return [entry for entry in process.net_connections("tcp") if entry.status == psutil.CONN_LISTEN and entry.laddr]


def may_serve(pid: int, port: int) -> bool:
    """False only where it is certain that neither the process nor a descendant listens on the port."""
    for process in process_tree(pid):
        try:
            ports = {listener.laddr.port for listener in listening_sockets(process)}
        except psutil.AccessDenied:
            return True
        except psutil.Error:
            continue
        # A container's port is published under another number, by another process.
        if port in ports or _in_a_container(process.pid):
            return True
    return False


def outward_connections(pid: int) -> set[tuple[str, int]]:
    """The local address of each connection that the process and its descendants have opened to another server."""
    sockets: list[Any] = []
    for process in process_tree(pid):
        with suppress(psutil.Error):
            sockets += process.net_connections("tcp")
    own_ports = {entry.laddr.port for entry in sockets if entry.status == psutil.CONN_LISTEN and entry.laddr}
    addresses = set()
    for entry in sockets:
        is_connected = entry.status == psutil.CONN_ESTABLISHED and entry.laddr and entry.raddr
        if is_connected and entry.laddr.port not in own_ports and entry.raddr.port not in own_ports:
            addresses.add((entry.laddr.ip, entry.laddr.port))
    return addresses


def is_a_relay(pid: int, connections_before: set[tuple[str, int]] | None) -> bool:
    """A forwarder is known by its name, or by the connection that it opened when we opened ours."""
    for process in process_tree(pid):
        # A script may wrap a tunnel. A proxy under a script, though, is usually in front of a server beside it.
        relay_names = _TUNNELS + _PROXIES if process.pid == pid else _TUNNELS
        with suppress(psutil.Error):
            if process.name() in relay_names and _may_listen(process):
                return True
    if connections_before is None:
        return False
    return bool(outward_connections(pid) - connections_before)


def _may_listen(process: psutil.Process) -> bool:
    try:
        return bool(listening_sockets(process))
    except psutil.AccessDenied:
        # Docker's forwarder belongs to root, so only its name can be read.
        return True


def _in_a_container(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/ns/net").readlink() != Path(f"/proc/{os.getpid()}/ns/net").readlink()
    return False


def is_this_machine(host: str) -> bool:
    """This tries to bind the host's address, which succeeds only for an address of this machine."""
    with suppress(OSError, UnicodeError):
        family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as trial:
            trial.bind(address)
        return True
    return False
