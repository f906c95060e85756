"""The demo with `--option more_work=SHARE` of extra computing, in one request of `--option every=N`."""

import time
from dataclasses import replace

import torch

from vlaprof.servers.policies.demo import DemoPolicy


class SlowedDemo(DemoPolicy):
    def __init__(self, settings):
        super().__init__(replace(settings, options={}))
        self.more_work = float(settings.options.get("more_work", 0))
        self.every = int(settings.options.get("every", 1))
        self.requests = 0
        self.matrix = torch.ones(64, 64)

    def infer(self, batch):
        started_s = time.perf_counter()
        actions = super().infer(batch)
        self.requests += 1
        if self.requests % self.every == 0:
            self.compute_for((time.perf_counter() - started_s) * self.more_work)
        return actions

    def compute_for(self, duration_s):
        until_s = time.perf_counter() + duration_s
        while time.perf_counter() < until_s:
            self.matrix @ self.matrix


def load(settings):
    return SlowedDemo(settings)
