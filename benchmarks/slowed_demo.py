"""The demo, with each request stretched by `--option slowdown=FACTOR`."""

import time
from dataclasses import replace

from vlaprof.servers.policies.demo import DemoPolicy


class SlowedDemo(DemoPolicy):
    def __init__(self, settings):
        super().__init__(replace(settings, options={}))
        self.slowdown = float(settings.options["slowdown"])

    def infer(self, batch):
        started_s = time.perf_counter()
        actions = super().infer(batch)
        time.sleep((time.perf_counter() - started_s) * (self.slowdown - 1))
        return actions


def load(settings):
    return SlowedDemo(settings)
