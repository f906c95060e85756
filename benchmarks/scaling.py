"""The time and memory of `run` with more and more requests, and the time of `success` with a million rows."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support import POLICY, run_command


@dataclass(frozen=True)
class Cost:
    time_s: float
    memory_mib: float


def cost(folder, requests):
    started_s = time.perf_counter()
    command = run_command(folder, POLICY, "--requests", requests)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return Cost(time_s=time.perf_counter() - started_s, memory_mib=usage.ru_maxrss / 1024)


def time_success_s(folder):
    rows = (f"task{number % 50},{number // 50},{int(number % 7 > 1)}\n" for number in range(1_000_000))
    table = Path(folder, "episodes.csv")
    table.write_text("task,episode,success\n" + "".join(rows))
    started_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "vlaprof", "success", table], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started_s


def main():
    with tempfile.TemporaryDirectory() as folder:
        costs = {requests: cost(folder, requests) for requests in (500, 5_000, 50_000)}
        print(f"success, a million rows: {time_success_s(folder):.1f} s")
    for requests, spent in costs.items():
        print(f"{requests:6,} requests: {spent.time_s:5.1f} s, {spent.memory_mib:4.0f} MiB")
    few = costs[500]
    tenfold = costs[5_000]
    grows_at_most_linearly = tenfold.time_s <= 10 * few.time_s and tenfold.memory_mib <= 10 * few.memory_mib
    return 0 if grows_at_most_linearly else 1


if __name__ == "__main__":
    sys.exit(main())
