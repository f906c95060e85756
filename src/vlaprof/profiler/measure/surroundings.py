"""Watches what surrounds the timed requests: the GPU's sensors and other tenants, and the CPU's other users."""

import os
import sys
import time
from contextlib import suppress

import psutil

from vlaprof.profiler.measure.devices.nvml import Gpu
from vlaprof.profiler.measure.memory.probe import process_tree
from vlaprof.profiler.record.readings import SensorReading, Surroundings

# The energy counter moves about ten times a second, and the kernel's CPU accounts a hundred.
_LEAST_ENERGY_SPAN_S = 2.0
_LEAST_CPU_SPAN_S = 0.5


class SurroundingsWatch:
    """Made as the timed requests begin. Its methods are called between them."""

    def __init__(self, gpu: Gpu | None, server_pid: int | None) -> None:
        self._gpu, self._server_pid = gpu, server_pid
        self._sensors: list[SensorReading] = []
        self._started_s = time.perf_counter()
        self._energy_j = gpu.energy_j() if gpu else None
        self._others_cpu_s = self._read_others_cpu_s()

    def sample(self, after_requests: int) -> None:
        """At once after a reply, while the clocks and their reasons are still those of the request."""
        if self._gpu and (reading := self._gpu.sensors(after_requests)):
            self._sensors.append(reading)

    def finish(self) -> Surroundings:
        span_s = time.perf_counter() - self._started_s
        energy_j = self._gpu.energy_j() if self._gpu and span_s >= _LEAST_ENERGY_SPAN_S else None
        others_cores = max(0.0, self._read_others_cpu_s() - self._others_cpu_s) / span_s
        return Surroundings(
            span_s=span_s,
            sensors=self._sensors,
            energy_j=energy_j - self._energy_j if energy_j and self._energy_j and energy_j > self._energy_j else None,
            others_cpu_cores=others_cores if self._server_pid and span_s >= _LEAST_CPU_SPAN_S else None,
        )

    def _read_others_cpu_s(self) -> float:
        """What our cores have spent on other processes, and lost to other virtual machines."""
        cores = psutil.cpu_times(percpu=True)
        ours = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        # A container may show only its own cores, numbered from 0.
        usable = [cores[core] for core in ours] if ours and max(ours) < len(cores) else cores
        busy_s = sum(core.user + core.nice + core.system + getattr(core, "steal", 0) for core in usable)
        for process in [psutil.Process(), *(process_tree(self._server_pid) if self._server_pid else [])]:
            with suppress(psutil.Error):
                times = process.cpu_times()
                busy_s -= times.user + times.system + times.children_user + times.children_system
        return float(busy_s)
