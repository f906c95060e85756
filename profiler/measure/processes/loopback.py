"""Keeps a launched server that has no login, and no flag for its address, from being reached by other machines."""

import ctypes
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator

import psutil

from vlaprof.profiler.measure.processes.foreign_process import listening_sockets
from vlaprof.profiler.measure.processes.tree import process_tree

_PIDFD_GETFD = 438


def confine_to_loopback(pid: int, port: int | None) -> Iterator[str]:
    """Confines the port, and yields a notice for each socket that listens beyond loopback.

    Other ports are left alone, because the server's own parts may use them.
    """
    for process in process_tree(pid):
        try:
            listeners = listening_sockets(process)
        except psutil.Error:
            continue
        for listener in listeners:
            address = listener.laddr
            if _is_loopback(address.ip):
                continue
            found = f"The server listens beyond loopback, on {address.ip} port {address.port}"
            if address.port == port and _bind_to_loopback(process.pid, listener.fd):
                yield f"{found}. vlaprof has confined that port, so that only this machine can reach it."
            else:
                yield f"{found}, so other machines can reach it. Give its command a flag such as --host 127.0.0.1."


def _is_loopback(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback


def _bind_to_loopback(pid: int, descriptor: int) -> bool:
    """Ties a child's socket to the loopback interface, and says whether that worked.

    A parent may do this to a copy of the socket. It needs Linux 5.7, and no privileges.
    """
    if sys.platform != "linux":
        return False
    try:
        handle = os.pidfd_open(pid)
        copied_descriptor = ctypes.CDLL(None).syscall(_PIDFD_GETFD, handle, descriptor, 0)
        os.close(handle)
        with socket.socket(fileno=copied_descriptor) as listener:
            interface = listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            if not interface.startswith(b"lo\0"):
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except (OSError, AttributeError, ValueError):
        return False
    return True
