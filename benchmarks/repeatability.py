"""Whether a default run's interval holds the truth, and whether `compare` raises false alarms between such runs.

python benchmarks/repeatability.py [RUNS] [FOLDER]
"""

import sys
import time
from collections import Counter
from itertools import pairwise

import vlaprof
from vlaprof.profiler.record.statistics import percentile


def measure_demo(out):
    started_s = time.monotonic()
    record = vlaprof.measure("demo", device="cpu", out=out)
    low_ms, high_ms = record.summary.latency_p95_interval_ms
    figures = f"{record.summary.latency_p95_ms:.1f} ms ({low_ms:.1f} to {high_ms:.1f})"
    print(f"{time.monotonic() - started_s:.0f} s, {len(record.samples.launches)} launches: {figures}", flush=True)
    return record


def interval_holds(record, value_ms):
    low_ms, high_ms = record.summary.latency_p95_interval_ms
    return low_ms <= value_ms <= high_ms


def main(runs="40", out=None):
    records = [measure_demo(out) for _ in range(int(runs))]
    pooled_ms = []
    for record in records:
        pooled_ms.extend(record.samples.request_ms)
    truth_ms = percentile(pooled_ms, 95)
    held = len([record for record in records if interval_holds(record, truth_ms)])
    verdicts = Counter(vlaprof.compare(old, new).verdict for old, new in pairwise(records))
    print(f"{held} of {len(records)} intervals hold the pooled p95 of {truth_ms:.1f} ms (target 90%)")
    print(f"neighbouring pairs: {dict(verdicts)} (target: a regression in at most 1 of 40)")
    return 0 if held >= 0.9 * len(records) and verdicts["regression"] <= len(records) / 40 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
