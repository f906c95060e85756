"""Times the stages of a request, with no synchronising between them."""

import time
from itertools import pairwise
from typing import Any

from vlaprof.servers.runtime import started_torch_cuda

STAGES = ("preprocess", "model", "postprocess")


class StageTimer:
    def __init__(self) -> None:
        self._events: list[Any] = []
        self._marks_s: list[float] = []

    def start(self) -> None:
        # Only once the policy has started CUDA: a context of our own making would count as its memory.
        if not self._events and (cuda := started_torch_cuda()):
            self._events = [cuda.Event(enable_timing=True) for _ in range(len(STAGES) + 1)]
        self._marks_s = []
        self.mark()

    def mark(self) -> None:
        """Ends a stage and begins the next."""
        if self._events:
            self._events[len(self._marks_s)].record()
        self._marks_s.append(time.perf_counter())

    def finish(self, queued_s: float) -> dict[str, float]:
        timings = {"queue_ms": (self._marks_s[0] - queued_s) * 1e3}
        for stage, (start_s, end_s) in zip(STAGES, pairwise(self._marks_s), strict=True):
            timings[f"{stage}_ms"] = (end_s - start_s) * 1e3
        if self._events:
            self._events[-1].synchronize()
            for stage, (start, end) in zip(STAGES, pairwise(self._events), strict=True):
                timings[f"{stage}_cuda_ms"] = start.elapsed_time(end)
        return timings
