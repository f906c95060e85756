"""What goes on around the timed requests: the GPU's sensors, and other processes' use of the GPU and the CPU."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.profiler.measure.devices.nvml import Gpu
from vlaprof.profiler.measure.processes.tree import process_tree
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
# A compositor or a browser both draws and computes. So does a simulator, which holds far more.
_LARGEST_COMPUTING_DISPLAY_BYTES = 512 * 2**20


class SensorWatch:
    """Make it as the timed requests begin, and call its methods between them.

    `companion_pid` is a second server of ours on the same device. Its CPU time does not count as another's, and its
    energy cannot be told from the first server's, so none is reported.
    """

    def __init__(self, gpu: Gpu | None, server_pid: int | None, companion_pid: int | None = None) -> None:
        self._gpu = gpu
        self._server_pid = server_pid
        self._companion_pid = companion_pid
        self._sensors: list[SensorReading] = []
        self._started_s = time.perf_counter()
        self._start_energy_j = gpu.energy_j() if gpu and not companion_pid else None
        self._start_server_cpu_s = _cpu_s_of_tree(server_pid)
        self._start_others_cpu_s = self._read_others_cpu_s()

    def sample(self, after_requests: int) -> None:
        """Call this at once after a reply, while the clocks and their reasons are still those of the request."""
        if self._gpu is None:
            return
        reading = self._gpu.sensors(after_requests)
        if reading:
            self._sensors.append(reading)

    def finish(self) -> Surroundings:
        span_s = time.perf_counter() - self._started_s
        return Surroundings(
            span_s=span_s,
            sensors=self._sensors,
            energy_j=self._energy_used_j(span_s),
            others_cpu_cores=self._others_cpu_cores(span_s),
            server_cpu_s=self._server_cpu_s(),
        )

    def _energy_used_j(self, span_s: float) -> float | None:
        if self._gpu is None or not self._start_energy_j or span_s < _LEAST_ENERGY_SPAN_S:
            return None
        end_energy_j = self._gpu.energy_j()
        if end_energy_j is None or end_energy_j <= self._start_energy_j:
            return None
        return end_energy_j - self._start_energy_j

    def _others_cpu_cores(self, span_s: float) -> float | None:
        if not self._server_pid or span_s < _LEAST_CPU_SPAN_S:
            return None
        return max(0.0, self._read_others_cpu_s() - self._start_others_cpu_s) / span_s

    def _server_cpu_s(self) -> float | None:
        if not self._server_pid:
            return None
        return round(max(0.0, _cpu_s_of_tree(self._server_pid) - self._start_server_cpu_s), 3)

    def _read_others_cpu_s(self) -> float:
        """The time that our cores have spent on other processes, and lost to other virtual machines."""
        own_s = _cpu_s([psutil.Process()]) + _cpu_s_of_tree(self._server_pid) + _cpu_s_of_tree(self._companion_pid)
        return _usable_cores_busy_s() - own_s


def _cpu_s_of_tree(pid: int | None) -> float:
    return _cpu_s(process_tree(pid)) if pid else 0.0


def _cpu_s(processes: list[psutil.Process]) -> float:
    used_s = 0.0
    for process in processes:
        with suppress(psutil.Error):
            times = process.cpu_times()
            used_s += times.user + times.system + times.children_user + times.children_system
    return used_s


def _usable_cores_busy_s() -> float:
    cores = psutil.cpu_times(percpu=True)
    if sys.platform == "linux":
        usable = os.sched_getaffinity(0)
        # A container may show only its own cores, numbered from 0. Then every core that it shows is usable.
        if max(usable) < len(cores):
            cores = [cores[number] for number in usable]
    return float(sum(core.user + core.nice + core.system + getattr(core, "steal", 0) for core in cores))


def look_for_other_processes(
    gpu: Gpu,
    sharing_is_meant: bool,
    server_ids: frozenset[int] | None = frozenset(),
    sleep: Callable[[float], None] = time.sleep,
) -> OtherProcesses:
    """Refuses a GPU that others keep busy, because latency there is not the policy's own.

    `server_ids` is empty before the server has started, and None for a running server whose process is unknown.
    """
    own_ids = server_ids or frozenset()
    listed = {pid: size for pid, size in gpu.process_bytes().items() if pid not in own_ids}
    working_pids = _not_displays(gpu, listed)
    used_bytes = None
    # The device's figure says nothing of others while it includes the driver's reservation or the server.
    if not gpu.counts_reservation and not own_ids:
        used_bytes = gpu.used_bytes()
    # A container's list leaves out other containers' processes, but their memory shows.
    is_occupied = bool(listed) or (used_bytes or 0) > _EMPTY_CARD_BYTES
    # An empty card does no work. Some still read 100% for days after a process was killed inside a kernel.
    is_known_to_be_empty = not is_occupied and used_bytes is not None

    busy_percent = None
    if not is_known_to_be_empty and (is_occupied or gpu.busy_percent()):
        has_only_displays = bool(listed) and not working_pids
        busy_percent = _sustained_percent(gpu, _BUSY_DISPLAY_PERCENT if has_only_displays else _BUSY_PERCENT, sleep)
    if busy_percent is not None and not sharing_is_meant:
        raise _busy_gpu_error(gpu, busy_percent, working_pids or set(listed))

    held_bytes = None
    if is_occupied and server_ids is not None:
        held_bytes = max(used_bytes or 0, sum(size or 0 for size in listed.values()))
    return OtherProcesses(busy_percent=busy_percent, held_bytes=held_bytes, has_sensor=gpu.busy_percent() is not None)


def _not_displays(gpu: Gpu, listed: dict[int, int | None]) -> set[int]:
    small_pids = {pid for pid, size in listed.items() if (size or 0) <= _LARGEST_COMPUTING_DISPLAY_BYTES}
    display_pids = gpu.drawing_pids() & small_pids
    return (gpu.computing_pids() & listed.keys()) - display_pids


def _busy_gpu_error(gpu: Gpu, busy_percent: int, pids: set[int]) -> InputError:
    users = "processes not visible from here"
    if pids:
        users = "PID " + ", ".join(str(pid) for pid in sorted(pids))
    return InputError(
        message(
            "Others keep {gpu} about {percent}% busy ({users}), so latency there would not be the policy's own. "
            "Wait, choose another {--device}, or pass {--shared-gpu} if sharing is meant.",
            gpu=gpu.name,
            percent=busy_percent,
            users=users,
        )
    )


def _sustained_percent(gpu: Gpu, threshold_percent: int, sleep: Callable[[float], None]) -> int | None:
    """The mean of the samples that reach the threshold. None as soon as too many have fallen short of it."""
    busy_percents = []
    quiet_samples = 0
    for _ in range(_SAMPLES):
        percent = gpu.busy_percent() or 0
        if percent >= threshold_percent:
            busy_percents.append(percent)
        else:
            quiet_samples += 1
        if quiet_samples > _SAMPLES - _SUSTAINED_SAMPLES:
            return None
        sleep(_SAMPLE_INTERVAL_S)
    return round(sum(busy_percents) / len(busy_percents))
