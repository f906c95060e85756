"""What the benchmarks share."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.own_server import listen, plan_server, start_server
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.spec.run import Spec

POLICY = Path(__file__).with_name("known_policy.py")


def run_command(folder, policy, *arguments, **options):
    """The words of a `vlaprof run` on the CPU. The keywords become the policy's options."""
    command = [sys.executable, "-m", "vlaprof", "run", policy, "--device", "cpu", "--out", folder, "--json", *arguments]
    for key, value in options.items():
        command += ["--option", f"{key}={value}"]
    return [str(word) for word in command]


def run(folder, policy, *arguments, **options):
    command = run_command(folder, policy, *arguments, **options)
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def printed_url(lines):
    """Reads a starting server's output until it names its URL."""
    for line in lines:
        match = re.search(r"http://\S+", line)
        if match:
            return match[0]
    raise RuntimeError("The server ended without printing its URL.")


@contextmanager
def our_server(policy=POLICY, device="cpu", **options):
    """A server, started as `vlaprof run` starts it."""
    plan = plan_server(Spec(policy=policy, options=options))
    with (
        open_target(device) as target,
        tempfile.TemporaryFile() as log,
        start_server(plan, target, listen("127.0.0.1", 0), log, FileWatch()) as server,
    ):
        server.wait_until_ready(60, lambda: None)
        yield server


@contextmanager
def service(folder, *flags):
    """A client of `vlaprof service` with this folder of records."""
    words = ["service", "--port", "0", "--device", "cpu", "--records", folder, "--policies", POLICY.parent, *flags]
    with subprocess.Popen([sys.executable, "-m", "vlaprof", *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=printed_url(process.stderr), trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()
