"""A policy whose true latency and memory are known, because it reports them itself."""

import random
import time
from pathlib import Path

import numpy as np

MIB = 2**20
REQUEST_WITH_THE_SPIKE = 150


class Known:
    def __init__(self, options):
        self.sleep_s = float(options.get("sleep_ms", 0)) / 1e3 * float(options.get("slowdown", 1))
        self.spike_mib = int(options.get("spike_mib", 0))
        self.jitter = float(options.get("jitter", 0))
        self.truth = Path(options["truth"]).open("w", buffering=1) if "truth" in options else None  # noqa: SIM115
        # This array is freed at once, so it raises only the peak of loading.
        np.ones(int(options.get("load_spike_mib", 0)) * MIB, np.uint8)
        self.weights = np.ones(int(options.get("weights_mib", 0)) * MIB, np.uint8)
        self.actions = np.zeros((50, 14), np.float32)
        self.requests = 0

    def infer(self, observation):
        started_s = time.perf_counter()
        self.requests += 1
        if self.spike_mib and self.requests == REQUEST_WITH_THE_SPIKE:
            spike = np.ones(self.spike_mib * MIB, np.uint8)
            resident_kib = Path("/proc/self/smaps_rollup").read_text().split("Rss:")[1].split()[0]
            del spike
            print("resident_kib", resident_kib, "spike_ms", (time.perf_counter() - started_s) * 1e3, file=self.truth)
        if self.sleep_s:
            time.sleep(self.sleep_s * random.lognormvariate(0, self.jitter))
        if self.truth and not self.spike_mib:
            print((time.perf_counter() - started_s) * 1e3, file=self.truth)
        return self.actions


def load(settings):
    return Known(settings.options)
