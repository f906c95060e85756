"""How long a default run takes, whether its interval holds the truth, and whether `compare` raises false alarms.

python benchmarks/repeatability.py [RUNS] [FOLDER]
"""

import sys
import time
from collections import Counter
from itertools import pairwise
from statistics import median

import vlaprof
from vlaprof.profiler.record.statistics import percentile

TARGET_S = 20


def measure_demo(out):
    started_s = time.monotonic()
    record = vlaprof.measure("demo", device="cpu", out=out)
    took_s = time.monotonic() - started_s
    low_ms, high_ms = record.summary.latency_p95_interval_ms
    figures = f"{record.summary.latency_p95_ms:.1f} ms ({low_ms:.1f} to {high_ms:.1f})"
    print(f"{took_s:.1f} s, {len(record.samples.launches)} launches: {figures}", flush=True)
    return record, took_s


def interval_holds(record, value_ms):
    low_ms, high_ms = record.summary.latency_p95_interval_ms
    return low_ms <= value_ms <= high_ms


def typical_end(records, end):
    return median(each.summary.latency_p95_interval_ms[end] / each.summary.latency_p95_ms - 1 for each in records)


def main(runs="40", out=None):
    records, times_s = zip(*(measure_demo(out) for _ in range(int(runs))), strict=True)
    pooled_ms = []
    for record in records:
        pooled_ms.extend(record.samples.request_ms)
    truth_ms = percentile(pooled_ms, 95)
    held = len([record for record in records if interval_holds(record, truth_ms)])
    verdicts = Counter(vlaprof.compare(old, new).verdict for old, new in pairwise(records))
    print(f"a run takes {median(times_s):.1f} s (target {TARGET_S} s), and at most {max(times_s):.1f} s")
    print(f"the typical interval runs from {typical_end(records, 0):+.0%} to {typical_end(records, 1):+.0%}")
    print(f"{held} of {len(records)} intervals hold the pooled p95 of {truth_ms:.1f} ms (target 90%)")
    print(f"neighbouring pairs: {dict(verdicts)} (target: a regression in at most 1 of 40)")
    is_right = held >= 0.9 * len(records) and verdicts["regression"] <= len(records) / 40
    return 0 if is_right and median(times_s) <= TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
