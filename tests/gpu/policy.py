"""Policies of known memory and known kernel time, for a real card."""

import threading
import time

import torch

GIB = 2**30


def block(gib):
    return torch.empty(int(gib * GIB), dtype=torch.uint8, device="cuda")


class Known:
    def __init__(self, options):
        self.options, self.requests = {key: float(value) for key, value in options.items()}, 0
        if "from_thread" in options:
            starter = threading.Thread(target=block, args=(0.001,))
            starter.start()
            starter.join()
        self.weights = block(self.options.get("weights_gib", 0.25))
        block(self.options.get("load_temporary_gib", 0))
        self.cycles = int(self.options.get("kernel_ms", 0) * cycles_per_ms())
        self.actions = torch.zeros(8, 7, device="cuda")
        self.graph = None
        if "graph_gib" in options:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                block(self.options["graph_gib"]).zero_()

    def infer(self, observation):
        self.requests += 1
        if self.requests == 100 and "spike_gib" in self.options:
            block(self.options["spike_gib"])
            torch.cuda.empty_cache()
        if self.graph:
            self.graph.replay()
        torch.cuda._sleep(self.cycles)
        return self.actions


def cycles_per_ms(cycles=200_000_000):
    """From the last of several trials, by when the clocks have risen."""
    for _ in range(4):
        torch.cuda.synchronize()
        started_s = time.perf_counter()
        torch.cuda._sleep(cycles)
        torch.cuda.synchronize()
    return cycles / (time.perf_counter() - started_s) / 1e3


def load(settings):
    return Known(settings.options)
