"""Starts the stand-in servers."""

import atexit
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support import wait_for

SCRIPT = Path(__file__).with_name("policy_servers.py")


def free_port():
    """A port that stays free until its server has started, however long that takes.

    The system hands out none of this range by itself. Holding the same number in UDP keeps other tests off it.
    """
    for port in range(21000, 32000):
        with suppress(OSError), ExitStack() as claim, socket.socket() as trial:
            claim.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            trial.bind(("127.0.0.1", port))
            atexit.register(claim.pop_all().close)
            return port
    raise OSError("no port is free")


def launchable(kind, fault="", python=sys.executable, script=SCRIPT):
    """An address, and the command that serves it."""
    port = free_port()
    return f"127.0.0.1:{port}", shlex.join([str(python), str(script), kind, str(port), fault])


def is_listening(address):
    with socket.socket() as trial:
        return trial.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


@contextmanager
def running(kind, fault="", **variables):
    """Its address and its PID."""
    address, command = launchable(kind, fault)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(shlex.split(command), env={**os.environ, **variables}, **quiet) as process:
        try:
            wait_for(lambda: is_listening(address))
            yield address, process.pid
        finally:
            process.kill()
