"""Compares L95 and M with what a policy measures of itself, and times the demo. Run it on a quiet machine."""

import sys
import tempfile
import time
from pathlib import Path

from support import POLICY, run

from vlaprof.profiler.record.statistics import percentile

REPLY_BYTES = 50 * 14 * 4
REQUESTS = 500
# The policy's own list of times ends with the untimed requests that follow the timed ones.
REQUESTS_AFTER_TIMING = 7


def latency_is_accurate(folder, sleep_ms):
    truth = Path(folder, "truth")
    record = run(folder, POLICY, "--requests", REQUESTS, sleep_ms=sleep_ms, truth=truth)
    measured_ms = record["summary"]["latency_p95_ms"]
    own_times_ms = [float(line) for line in truth.read_text().split()]
    true_ms = percentile(own_times_ms[:-REQUESTS_AFTER_TIMING][-REQUESTS:], 95)
    print(f"L95 {measured_ms:.2f} ms, truth {true_ms:.2f} ms: {measured_ms - true_ms:+.2f} ms (target 5)")
    return abs(measured_ms - true_ms) <= 5


def memory_is_accurate(folder, spike_mib):
    truth = Path(folder, "truth")
    options = {"weights_mib": 100, "load_spike_mib": 1000, "spike_mib": spike_mib, "truth": truth}
    record = run(folder, POLICY, "--requests", REQUESTS, **options)
    measured_mib = record["summary"]["peak_memory_gib"] * 1024
    _, true_kib, _, spike_ms = truth.read_text().split()
    error = measured_mib / (int(true_kib) / 1024) - 1
    print(f"M {measured_mib:.1f} MiB with a {float(spike_ms):.0f} ms spike: {error:+.2%} (target 2%)")
    return abs(error) <= 0.02


def link_is_accurate(folder):
    record = run(folder, POLICY, "--requests", 100, "--link", "rtt=8ms,bandwidth=50mbit")
    measured_ms = percentile(record["samples"]["request_ms"], 50)
    true_ms = 8 + (record["workload"]["request_bytes"] + REPLY_BYTES) * 8 / 50e3
    print(f"through a link: median {measured_ms:.1f} ms, arithmetic {true_ms:.1f} ms (target: within 10%)")
    return abs(measured_ms / true_ms - 1) <= 0.1


def quiet_policy_is_quick(folder):
    started_s = time.perf_counter()
    run(folder, POLICY, sleep_ms=20)
    took_s = time.perf_counter() - started_s
    print(f"a quiet 20 ms policy: {took_s:.1f} s (target 7)")
    return took_s <= 7


def main():
    with tempfile.TemporaryDirectory() as folder:
        targets_met = [
            latency_is_accurate(folder, sleep_ms=10),
            latency_is_accurate(folder, sleep_ms=50),
            memory_is_accurate(folder, spike_mib=40),
            memory_is_accurate(folder, spike_mib=400),
            link_is_accurate(folder),
            quiet_policy_is_quick(folder),
        ]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
