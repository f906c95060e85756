"""What goes on around the timed requests: the GPU's sensors, and other processes' use of the GPU and the CPU."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices.nvml import Gpu
from vlaprof.profiler.measure.memory.probe import process_tree
from vlaprof.profiler.record.readings import SensorReading, Surroundings
from vlaprof.profiler.record.schema import OtherProcesses

# The energy counter moves about ten times a second, and the kernel's CPU accounts a hundred.
_LEAST_ENERGY_SPAN_S = 2.0
_LEAST_CPU_SPAN_S = 0.5
# Utilisation is an average over up to a second, so the last run's own use takes that long to fade.
_SAMPLES = 12
_SAMPLE_INTERVAL_S = 0.25
_SUSTAINED_SAMPLES = 8
_BUSY_PERCENT = 10
# A desktop on an idling card shows up to about half.
_BUSY_DISPLAY_PERCENT = 70
_EMPTY_CARD_BYTES = 64 * 2**20


class SensorWatch:
    """Made as the timed requests begin. Its methods are called between them."""

    def __init__(self, gpu: Gpu | None, server_pid: int | None, companion_pid: int | None = None) -> None:
        self._companion_pid = companion_pid
        self._gpu, self._server_pid = gpu, server_pid
        self._sensors: list[SensorReading] = []
        self._started_s = time.perf_counter()
        self._energy_j = gpu.energy_j() if gpu and not companion_pid else None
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
        servers = (process for pid in (self._server_pid, self._companion_pid) if pid for process in process_tree(pid))
        for process in [psutil.Process(), *servers]:
            with suppress(psutil.Error):
                times = process.cpu_times()
                busy_s -= times.user + times.system + times.children_user + times.children_system
        return float(busy_s)


def look_for_other_processes(
    gpu: Gpu,
    sharing_is_meant: bool,
    server_ids: frozenset[int] | None = frozenset(),
    sleep: Callable[[float], None] = time.sleep,
) -> OtherProcesses:
    """Refuses a GPU that others keep busy: latency there is not the policy's."""
    listed = {pid: size for pid, size in gpu.process_bytes().items() if pid not in (server_ids or ())}
    computing = gpu.computing_pids() & listed.keys()
    # The device's figure says nothing of others while it includes the driver's reservation or the server.
    used_bytes = 0 if gpu.counts_reservation or server_ids else gpu.used_bytes() or 0
    # A container's list leaves out other containers' processes, but their memory shows.
    occupied = bool(listed) or used_bytes > _EMPTY_CARD_BYTES
    threshold = _BUSY_DISPLAY_PERCENT if listed and not computing else _BUSY_PERCENT
    busy_percent = _sustained_percent(gpu, threshold, sleep) if occupied or gpu.busy_percent() else None
    if busy_percent is not None and not sharing_is_meant:
        who = f"PID {', '.join(map(str, sorted(computing or listed)))}" if listed else "processes not visible from here"
        raise InputError(
            f"Others keep {gpu.name} about {busy_percent}% busy ({who}), so latency there would not be the "
            "policy's own. Wait, choose another --device, or pass --shared-gpu if sharing is meant."
        )
    held_bytes = max(used_bytes, sum(size or 0 for size in listed.values()))
    return OtherProcesses(
        busy_percent=busy_percent,
        held_bytes=held_bytes if occupied and server_ids is not None else None,
        has_sensor=gpu.busy_percent() is not None,
    )


def _sustained_percent(gpu: Gpu, threshold: int, sleep: Callable[[float], None]) -> int | None:
    busy = []
    for taken in range(1, _SAMPLES + 1):
        if (percent := gpu.busy_percent() or 0) >= threshold:
            busy.append(percent)
        if taken - len(busy) > _SAMPLES - _SUSTAINED_SAMPLES:
            return None
        sleep(_SAMPLE_INTERVAL_S)
    return round(sum(busy) / len(busy))
