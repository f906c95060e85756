"""Starts the stand-in servers."""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import wait_for

SCRIPT = Path(__file__).with_name("policy_servers.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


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
