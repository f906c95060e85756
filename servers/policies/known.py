"""A policy whose time and memory are known, for `vlaprof selftest`. It is loaded as a user's file is.

The option `times` names a file, to which it adds how long each request really took. The other options are numbers.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np

_SPIKE_AT_REQUEST = 50
_CALIBRATING_CYCLES = 100_000_000


class Known:
    def __init__(self, settings: Any) -> None:
        options = dict(settings.options)
        self._times = Path(options.pop("times")).open("a", buffering=1)  # noqa: SIM115
        self._asked = {key: float(value) for key, value in options.items()}
        self._gpu = None if settings.device == "cpu" else _Gpu()
        if settings.checkpoint:
            Path(settings.checkpoint, "loaded.npy").read_bytes()
        self._held = self._allocate(32 + self._asked.get("held_mib", 0))
        self._allocate(self._asked.get("load_mib", 0))
        self._requests = 0

    def describe(self) -> dict[str, Any]:
        return {"cameras": {"head": {"height": 224, "width": 224}}, "state_dim": 7}

    def infer(self, observation: Any) -> Any:
        self._requests += 1
        asked = self._asked
        started_s = time.perf_counter()
        if self._gpu and "kernel_ms" in asked:
            # A kernel's true length is known only once it has ended, which is by the next request.
            if self._requests > 1:
                print(self._gpu.last_kernel_ms(), file=self._times)
            self._gpu.start_kernel(asked["kernel_ms"], on_side_stream="side_stream" in asked)
            return self._gpu.actions
        if self._requests == _SPIKE_AT_REQUEST and "spike_mib" in asked:
            self._allocate(asked["spike_mib"])
            if self._gpu:
                self._gpu.torch.cuda.empty_cache()
        if self._gpu:
            for _ in range(int(asked.get("launches", 0))):
                self._gpu.torch.cuda._sleep(1000)
        is_slow = "tail_ms" in asked and self._requests % 10 == 0
        sleep_ms = asked["tail_ms"] if is_slow else asked.get("sleep_ms", 0)
        time.sleep(sleep_ms / 1e3)
        print((time.perf_counter() - started_s) * 1e3, file=self._times)
        return np.full((8, 7), observation["images"]["head"][0, 0, 0])

    def _allocate(self, size_mib: float) -> Any:
        size_bytes = int(size_mib * 2**20)
        if self._gpu:
            return self._gpu.torch.empty(size_bytes, dtype=self._gpu.torch.uint8, device="cuda")
        return np.ones(size_bytes, np.uint8)


class _Gpu:
    """Runs kernels of a chosen length."""

    def __init__(self) -> None:
        import torch

        self.torch: Any = torch
        self._side_stream = self.torch.cuda.Stream()
        self._cycles_per_ms = self._measure_cycles_per_ms()
        self._start = self.torch.cuda.Event(enable_timing=True)
        self._end = self.torch.cuda.Event(enable_timing=True)
        self.actions = torch.zeros(8, 7, device="cuda")

    def start_kernel(self, length_ms: float, *, on_side_stream: bool) -> None:
        """Returns while the kernel still runs."""
        cuda = self.torch.cuda
        with cuda.stream(self._side_stream if on_side_stream else cuda.current_stream()):
            self._start.record()
            cuda._sleep(int(length_ms * self._cycles_per_ms))
            self._end.record()
        cuda.current_stream().wait_stream(self._side_stream)

    def last_kernel_ms(self) -> float:
        return float(self._start.elapsed_time(self._end))

    def _measure_cycles_per_ms(self) -> float:
        """Only the last of several trials counts, because the GPU's clocks rise during the first ones."""
        cuda = self.torch.cuda
        for _ in range(4):
            cuda.synchronize()
            started_s = time.perf_counter()
            cuda._sleep(_CALIBRATING_CYCLES)
            cuda.synchronize()
        return _CALIBRATING_CYCLES / (time.perf_counter() - started_s) / 1e3


def load(settings: Any) -> Known:
    return Known(settings)
