"""What the benchmarks share."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.run import plan_server
from vlaprof.profiler.measure.server import listen, start_server
from vlaprof.profiler.measure.settings import RunSettings

POLICY = Path(__file__).with_name("known_policy.py")


def run_command(folder, policy, *arguments, **options):
    pairs = [word for key, value in options.items() for word in ("--option", f"{key}={value}")]
    start = [sys.executable, "-m", "vlaprof", "run", policy, "--device", "cpu", "--out", folder, "--json"]
    return [*map(str, [*start, *arguments]), *pairs]


def run(folder, policy, *arguments, **options):
    command = run_command(folder, policy, *arguments, **options)
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@contextmanager
def our_server(**options):
    """As `vlaprof run` starts it."""
    _, plan = plan_server(RunSettings(policy=str(POLICY), options={key: str(value) for key, value in options.items()}))
    with (
        open_target("cpu") as target,
        tempfile.TemporaryFile() as log,
        start_server(plan, target, listen("127.0.0.1", 0), log, 60) as server,
    ):
        server.wait_until_ready(60, lambda: None)
        yield server
