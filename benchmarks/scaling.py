"""The command's time and memory at 1, 10 and 100 times the default number of requests."""

import os
import subprocess
import sys
import tempfile
import time

from support import POLICY, run_command


def cost(folder, requests):
    started_s = time.perf_counter()
    command = run_command(folder, POLICY, "--requests", requests)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started_s, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        costs = {requests: cost(folder, requests) for requests in (500, 5_000, 50_000)}
    for requests, (time_s, memory_mib) in costs.items():
        print(f"{requests:6,} requests: {time_s:5.1f} s, {memory_mib:4.0f} MiB")
    return 0 if all(more <= 10 * less for less, more in zip(costs[500], costs[5_000], strict=True)) else 1


if __name__ == "__main__":
    sys.exit(main())
