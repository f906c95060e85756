"""M on a GPU.

What the driver lists depends on its version and on containers, so every rule here goes by behaviour.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.profiler.measure.memory.probe import POLL_INTERVAL_MS, MemoryProbe, PeakPoller, process_and_thread_ids
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import ALREADY_LOADED, DriverReadings, MemoryMethod, MemorySpan, Snapshot
from vlaprof.profiler.record.reasons import because
from vlaprof.protocols.control import AllocatorStats, Runtime

# A driver takes a moment to take back the memory of a process that was killed.
_RELEASE_WAIT_S = 3.0
# A desktop's use moves by this much, and no CUDA context is as small.
NOISE_BYTES = 32 * 2**20


class GpuProbe(MemoryProbe):
    """Made before the server starts, so that it sees what the GPU held without it.

    For a server that is already running there is no such baseline, and only the driver's list by process counts.
    """

    def __init__(self, target: Target, running_pid: int | None = None) -> None:
        self._gpu, self._pid, self._already_running = target.gpu, running_pid, running_pid is not None
        self._listed_elsewhere = {gpu: set(gpu.process_bytes()) for gpu in target.other_gpus}
        now = self._snapshot()
        others = {pid: size for pid, size in now.process_bytes.items() if pid not in now.own_ids}
        self._baseline = now.model_copy(update={"process_bytes": others})
        self._snapshots: list[Snapshot] = []
        self._after_requests: list[int] = []
        self._poller: PeakPoller | None = None
        self._is_load_span = True

    def watch(self, pid: int) -> None:
        self._pid = pid
        self._poller = PeakPoller(self._device_wide_bytes)

    def start_span(self) -> None:
        self.close()
        self._snapshots, self._after_requests, self._is_load_span = [], [], False
        self._poller = PeakPoller(self._device_wide_bytes)

    def sample(self, after_requests: int) -> None:
        self._snapshots.append(self._snapshot())
        self._after_requests.append(after_requests)

    def shows_use(self) -> bool | None:
        now = self._snapshot()
        if newcomers(self._baseline, [now]) & set(now.own_ids):
            return True
        before_bytes, now_bytes = device_wide(self._baseline), device_wide(now)
        if before_bytes is None or now_bytes is None:
            return True if newcomers(self._baseline, [now]) else None
        return now_bytes - before_bytes >= NOISE_BYTES

    def other_gpus_used(self) -> list[str]:
        own_ids = process_and_thread_ids(self._pid) if self._pid else frozenset()
        return [
            gpu.uuid for gpu, before in self._listed_elsewhere.items() if own_ids & gpu.process_bytes().keys() - before
        ]

    def count_arrivals(self) -> int:
        new, unknown = newcomers(self._baseline, self._snapshots), strangers(self._baseline, self._snapshots)
        return len(unknown) if new - unknown else max(0, len(unknown) - 1)

    def end_span(self, runtime: Runtime) -> MemorySpan:
        self.close()
        allocator = runtime.allocator
        if self._already_running and self._is_load_span:
            return MemorySpan(absent=ALREADY_LOADED)
        polled_bytes = self._poller.peak_bytes if self._poller else None
        driver = DriverReadings(baseline=self._baseline, snapshots=self._snapshots, polled_peak_bytes=polled_bytes)
        found = attribute(driver, allocator.reserved_bytes if allocator else 0)
        if found and self._already_running and found.method != "nvml_process":
            found = None
        return MemorySpan(
            method=found.method if found else None,
            absent=None if found else self._why_absent(allocator),
            held_bytes=found.held_bytes if found else [],
            after_requests=self._after_requests if found else [],
            high_water_bytes=polled_share_bytes(driver, found, self._is_load_span) if found else None,
            allocator=allocator,
            jax=runtime.jax,
            sources=self._sources(),
            driver=driver,
            poll_interval_ms=POLL_INTERVAL_MS,
            poll_count=self._poller.count if self._poller else 0,
        )

    def recheck(self, span: MemorySpan) -> MemorySpan:
        """An inferred figure is the server's only if it went away with the server."""
        if span.method in (None, "nvml_process"):
            return span
        deadline_s = time.monotonic() + _RELEASE_WAIT_S
        while (left_bytes := self._left_behind_bytes(span)) > max(NOISE_BYTES, span.held_bytes[-1] // 50):
            if time.monotonic() > deadline_s:
                absent = (
                    f"The driver does not say which memory is the server's, and others' use of the GPU changed by "
                    f"{left_bytes / 2**30:.2f} GiB during the run. Run again on a quiet GPU."
                )
                return span.changed(absent_reason=because(Absence.AS_WRITTEN, text=absent))
            time.sleep(0.1)
        return span

    def close(self) -> None:
        if self._poller:
            self._poller.stop()

    def _left_behind_bytes(self, span: MemorySpan) -> int:
        now = self._snapshot()
        if span.method == "nvml_inferred_process":
            return sum(now.process_bytes.get(pid) or 0 for pid in strangers(self._baseline, self._snapshots))
        listed_growth = sum(
            (now.process_bytes.get(pid) or 0) - (size or 0) for pid, size in self._baseline.process_bytes.items()
        )
        growth = (device_wide(now) or 0) - (device_wide(self._baseline) or 0)
        return abs(growth - (listed_growth if span.method == "nvml_device_difference" else 0))

    def _snapshot(self) -> Snapshot:
        listed = self._gpu.process_bytes() if self._gpu else {}
        return Snapshot(
            device_bytes=self._gpu.used_bytes() if self._gpu else None,
            process_bytes=listed,
            nvmap_bytes=machine.nvmap_used_bytes(),
            own_ids=sorted(process_and_thread_ids(self._pid) & listed.keys()) if self._pid else [],
        )

    def _device_wide_bytes(self) -> int | None:
        if self._gpu and self._baseline.device_bytes is not None:
            return self._gpu.used_bytes()
        return None if self._baseline.nvmap_bytes is None else machine.nvmap_used_bytes()

    def _sources(self) -> dict[str, int]:
        sources = {
            "device_baseline": device_wide(self._baseline),
            "device_used": max((device_wide(snapshot) or 0 for snapshot in self._snapshots), default=0) or None,
            "device_polled": self._poller.peak_bytes if self._poller else None,
        }
        return {name: size for name, size in sources.items() if size is not None}

    def _why_absent(self, allocator: AllocatorStats | None) -> str:
        if self._already_running:
            reason = "The driver does not say how much a process holds. Start the server with --launch."
        elif (count := len(strangers(self._baseline, self._snapshots))) > 1:
            reason = (
                f"{count} processes came onto the GPU during the run, and the driver's IDs do not say which is "
                "the server. Run on a quiet GPU, or give the container --pid=host."
            )
        elif self._gpu is None and self._baseline.nvmap_bytes is None:
            reason = "NVML is not available. A container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        else:
            reason = "The driver gave no figure that can be the server's. Run on a quiet GPU; see `vlaprof doctor`."
        if allocator:
            reason += f" torch reserved {allocator.reserved_peak_bytes / 2**30:.2f} GiB, which is a lower bound."
        return reason


@dataclass(frozen=True)
class Attribution:
    method: MemoryMethod
    held_bytes: list[int]


def attribute(driver: DriverReadings, least_bytes: int) -> Attribution | None:
    """A figure below `least_bytes`, torch's own, is another's."""
    for attribution in _candidates(driver.baseline, driver.snapshots):
        if min(attribution.held_bytes) > 0 and attribution.held_bytes[-1] >= max(least_bytes, NOISE_BYTES):
            return attribution
    return None


def polled_share_bytes(driver: DriverReadings, found: Attribution, since_baseline: bool) -> int | None:
    """The device's peak is the server's only while what others hold stays the same."""
    pairs = zip(driver.snapshots, found.held_bytes, strict=True)
    others_bytes = [(device_wide(snapshot) or 0) - held for snapshot, held in pairs]
    if since_baseline:
        others_bytes.append(device_wide(driver.baseline) or 0)
    if driver.polled_peak_bytes is None or max(others_bytes) - min(others_bytes) > NOISE_BYTES:
        return None
    return max(0, driver.polled_peak_bytes - max(others_bytes))


def device_wide(snapshot: Snapshot) -> int | None:
    return snapshot.nvmap_bytes if snapshot.device_bytes is None else snapshot.device_bytes


def newcomers(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> set[int]:
    return {pid for snapshot in snapshots for pid in snapshot.process_bytes} - set(baseline.process_bytes)


def strangers(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> set[int]:
    """Processes that came during the run and are not known to be the server's."""
    return newcomers(baseline, snapshots).difference(*(snapshot.own_ids for snapshot in snapshots))


def _candidates(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> Iterator[Attribution]:
    # An Orin's process list holds junk, and it is the only device with NvMap and no memory query.
    if baseline.nvmap_bytes and baseline.device_bytes is None:
        yield _nvmap_growth(baseline, snapshots)
    # An ID that was listed before the server started is a host's process that happens to share a number.
    new, unknown = newcomers(baseline, snapshots), strangers(baseline, snapshots)
    if own := new - unknown:
        yield Attribution("nvml_process", _listed_bytes(own, snapshots))
    elif len(unknown) == 1:
        yield Attribution("nvml_inferred_process", _listed_bytes(unknown, snapshots))
    alone = len(unknown) <= (0 if own else 1) and not _departed(baseline, snapshots)
    if alone and baseline.device_bytes is not None:
        yield Attribution("nvml_device_difference", [_device_growth(baseline, snapshot) for snapshot in snapshots])
    if alone and baseline.nvmap_bytes == 0:
        yield _nvmap_growth(baseline, snapshots)


def _listed_bytes(pids: set[int], snapshots: Sequence[Snapshot]) -> list[int]:
    return [sum(snapshot.process_bytes.get(pid) or 0 for pid in pids) for snapshot in snapshots]


def _departed(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> bool:
    return any(baseline.process_bytes.keys() - snapshot.process_bytes.keys() for snapshot in snapshots)


def _device_growth(baseline: Snapshot, snapshot: Snapshot) -> int:
    others_growth = sum(
        (snapshot.process_bytes.get(pid) or 0) - (size or 0) for pid, size in baseline.process_bytes.items()
    )
    return (snapshot.device_bytes or 0) - (baseline.device_bytes or 0) - others_growth


def _nvmap_growth(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> Attribution:
    growth = [(snapshot.nvmap_bytes or 0) - (baseline.nvmap_bytes or 0) for snapshot in snapshots]
    return Attribution("nvmap_growth", growth)
