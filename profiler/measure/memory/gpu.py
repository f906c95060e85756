"""M on a GPU: takes the driver's readings, and makes spans of them."""

import time

from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.profiler.measure.memory.attribution import (
    NOISE_BYTES,
    Attribution,
    attribute,
    count_other_arrivals,
    device_wide_bytes,
    left_behind_bytes,
    new_processes,
    polled_share_bytes,
)
from vlaprof.profiler.measure.memory.probe import POLL_INTERVAL_MS, MemoryProbe, PeakPoller
from vlaprof.profiler.measure.processes.tree import process_and_thread_ids
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import DriverReadings, MemorySpan, Snapshot
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.protocols.control import AllocatorStats, Runtime

# A driver takes a moment to take back the memory of a process that was killed.
_RELEASE_WAIT_S = 3.0


class GpuProbe(MemoryProbe):
    """Make it before the server starts, so that it sees what the GPU held without the server.

    For a server that is already running there is no such baseline, and only the driver's list by process counts.
    """

    def __init__(self, target: Target, running_pid: int | None = None) -> None:
        super().__init__()
        self._gpu = target.gpu
        self._pid = running_pid
        self._already_running = running_pid is not None
        self._pids_on_other_gpus = {gpu: set(gpu.process_bytes()) for gpu in target.other_gpus}
        self._is_own: dict[int, bool] = {}
        self._baseline = _without_the_server(self._snapshot())
        self._snapshots: list[Snapshot] = []
        self._after_requests: list[int] = []
        self._poller: PeakPoller | None = None
        self._is_load_span = True

    def watch(self, pid: int) -> None:
        self._pid = pid
        self._poller = PeakPoller(self._read_device_wide_bytes)

    def start_span(self) -> None:
        self.close()
        self._snapshots = []
        self._after_requests = []
        self._is_load_span = False
        self._poller = PeakPoller(self._read_device_wide_bytes)

    def sample(self, after_requests: int) -> None:
        self._snapshots.append(self._snapshot())
        self._after_requests.append(after_requests)

    def held_now_bytes(self, pid: int) -> int | None:
        """For a server that runs for days. Over so long, only a figure under its own process ID can be trusted."""
        self._pid = pid
        readings = DriverReadings(baseline=self._baseline, snapshots=[self._snapshot()], polled_peak_bytes=None)
        found = attribute(readings, least_bytes=0)
        return found.held_bytes[0] if found and found.method == "nvml_process" else None

    def set_resting(self, resting: bool) -> None:
        if self._poller:
            self._poller.is_resting = resting

    def shows_use(self) -> bool | None:
        now = self._snapshot()
        new = new_processes(self._baseline, [now])
        if new.own:
            return True
        before_bytes = device_wide_bytes(self._baseline)
        now_bytes = device_wide_bytes(now)
        if before_bytes is None or now_bytes is None:
            return True if new.unknown else None
        return now_bytes - before_bytes >= NOISE_BYTES

    def other_gpus_used(self) -> list[str]:
        own_ids = self._own_ids()
        uuids = []
        for gpu, pids_before in self._pids_on_other_gpus.items():
            new_pids = gpu.process_bytes().keys() - pids_before
            if new_pids & own_ids:
                uuids.append(gpu.uuid)
        return uuids

    def count_arrivals(self) -> int:
        return count_other_arrivals(new_processes(self._baseline, self._snapshots))

    def end_span(self, runtime: Runtime) -> MemorySpan:
        self.close()
        if self._already_running and self._is_load_span:
            return MemorySpan(absent_reason=because(Absence.ALREADY_LOADED))
        driver = self._driver_readings()
        span = MemorySpan(
            allocator=runtime.allocator,
            jax=runtime.jax,
            sources=_largest_by_source(driver),
            driver=driver,
            poll_interval_ms=POLL_INTERVAL_MS,
            poll_count=self._poller.count if self._poller else 0,
        )
        found = self._attribute(driver, runtime.allocator)
        if found is None:
            return span.changed(absent_reason=self._why_absent(runtime.allocator))
        return span.changed(
            method=found.method,
            held_bytes=found.held_bytes,
            after_requests=list(self._after_requests),
            high_water_bytes=polled_share_bytes(driver, found, since_baseline=self._is_load_span),
        )

    def recheck(self, span: MemorySpan) -> MemorySpan:
        """An inferred figure is the server's only if that memory was freed when the server ended."""
        if span.method is None or span.method == "nvml_process":
            return span
        driver = self._driver_readings()
        tolerance_bytes = max(NOISE_BYTES, span.held_bytes[-1] // 50)
        deadline_s = time.monotonic() + _RELEASE_WAIT_S
        while True:
            left_bytes = left_behind_bytes(span.method, driver, self._snapshot())
            if left_bytes <= tolerance_bytes:
                return span
            if time.monotonic() > deadline_s:
                reason = because(Absence.OTHERS_GPU_USE_CHANGED, changed_gib=left_bytes / 2**30)
                return span.changed(absent_reason=reason)
            time.sleep(0.1)

    def close(self) -> None:
        if self._poller:
            self._poller.stop()

    def _own_ids(self) -> frozenset[int]:
        return process_and_thread_ids(self._pid) if self._pid else frozenset()

    def _snapshot(self) -> Snapshot:
        listed = self._gpu.process_bytes() if self._gpu else {}
        return Snapshot(
            device_bytes=self._gpu.used_bytes() if self._gpu else None,
            process_bytes=listed,
            nvmap_bytes=machine.nvmap_used_bytes(),
            own_ids=self._own_among(set(listed)),
        )

    def _own_among(self, listed: set[int]) -> list[int]:
        """Finding the server's processes takes a search of all /proc, so it is done only for a newly listed ID."""
        if listed != self._is_own.keys():
            own_ids = self._own_ids()
            self._is_own = {pid: pid in own_ids for pid in listed}
        return sorted(pid for pid in listed if self._is_own[pid])

    def _read_device_wide_bytes(self) -> int | None:
        """The one query that is cheap enough to poll during a request."""
        if self._gpu and self._baseline.device_bytes is not None:
            return self._gpu.used_bytes()
        if self._baseline.nvmap_bytes is not None:
            return machine.nvmap_used_bytes()
        return None

    def _driver_readings(self) -> DriverReadings:
        polled_bytes = self._poller.peak_bytes if self._poller else None
        return DriverReadings(baseline=self._baseline, snapshots=self._snapshots, polled_peak_bytes=polled_bytes)

    def _attribute(self, driver: DriverReadings, allocator: AllocatorStats | None) -> Attribution | None:
        found = attribute(driver, least_bytes=allocator.reserved_bytes if allocator else 0)
        if found and self._already_running and found.method != "nvml_process":
            return None
        return found

    def _why_absent(self, allocator: AllocatorStats | None) -> Reason:
        lower_bound = []
        if allocator:
            lower_bound.append(because(Absence.TORCH_LOWER_BOUND, reserved_gib=allocator.reserved_peak_bytes / 2**30))
        if self._already_running:
            return because(Absence.NO_MEMORY_BY_PROCESS, lower_bound=lower_bound)
        unknown_pids = new_processes(self._baseline, self._snapshots).unknown
        if len(unknown_pids) > 1:
            return because(Absence.SEVERAL_NEW_GPU_PROCESSES, count=len(unknown_pids), lower_bound=lower_bound)
        if self._gpu is None and self._baseline.nvmap_bytes is None:
            return because(Absence.NO_NVML, lower_bound=lower_bound)
        return because(Absence.NO_PLAUSIBLE_GPU_READING, lower_bound=lower_bound)


def _without_the_server(snapshot: Snapshot) -> Snapshot:
    others = {pid: size for pid, size in snapshot.process_bytes.items() if pid not in snapshot.own_ids}
    return snapshot.changed(process_bytes=others)


def _largest_by_source(driver: DriverReadings) -> dict[str, int]:
    sources = {}
    baseline_bytes = device_wide_bytes(driver.baseline)
    if baseline_bytes is not None:
        sources["device_baseline"] = baseline_bytes
    used_bytes = max((device_wide_bytes(snapshot) or 0 for snapshot in driver.snapshots), default=0)
    if used_bytes:
        sources["device_used"] = used_bytes
    if driver.polled_peak_bytes is not None:
        sources["device_polled"] = driver.polled_peak_bytes
    return sources
