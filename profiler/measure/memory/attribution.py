"""Works out from the driver's readings how much of a GPU's memory is the server's.

What a driver lists depends on its version and on containers, so every rule here goes by the readings alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vlaprof.profiler.record.readings import DriverReadings, MemoryMethod, Snapshot

# A desktop's use moves by this much, and no CUDA context is as small.
NOISE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Attribution:
    method: MemoryMethod
    held_bytes: list[int]
    """The server's share of each snapshot."""


@dataclass(frozen=True)
class NewProcesses:
    """The IDs that the driver began to list after the baseline was taken."""

    own: set[int]
    """Those that are known to be the server's."""
    unknown: set[int]


def new_processes(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> NewProcesses:
    listed: set[int] = set()
    own_ids: set[int] = set()
    for snapshot in snapshots:
        listed.update(snapshot.process_bytes)
        own_ids.update(snapshot.own_ids)
    # An ID that was listed before the server started is a host's process, even if the server has the same number.
    new = listed - set(baseline.process_bytes)
    return NewProcesses(own=new & own_ids, unknown=new - own_ids)


def attribute(driver: DriverReadings, least_bytes: int) -> Attribution | None:
    """The most direct attribution that is plausible. The server holds at least `least_bytes`, which torch reports."""
    for attribution in _candidates(driver.baseline, driver.snapshots):
        if min(attribution.held_bytes) > 0 and attribution.held_bytes[-1] >= max(least_bytes, NOISE_BYTES):
            return attribution
    return None


def polled_share_bytes(driver: DriverReadings, found: Attribution, since_baseline: bool) -> int | None:
    """The server's share of the device's polled peak. It is known only if what others hold stayed the same."""
    if driver.polled_peak_bytes is None:
        return None
    others_bytes = [
        (device_wide_bytes(snapshot) or 0) - held_bytes
        for snapshot, held_bytes in zip(driver.snapshots, found.held_bytes, strict=True)
    ]
    if since_baseline:
        others_bytes.append(device_wide_bytes(driver.baseline) or 0)
    if max(others_bytes) - min(others_bytes) > NOISE_BYTES:
        return None
    return max(0, driver.polled_peak_bytes - max(others_bytes))


def left_behind_bytes(method: MemoryMethod, driver: DriverReadings, after_exit: Snapshot) -> int:
    """How much the method still attributes to a server that has ended. That memory was never the server's."""
    baseline = driver.baseline
    if method == "nvml_inferred_process":
        return _listed_bytes(new_processes(baseline, driver.snapshots).unknown, after_exit)
    growth_bytes = (device_wide_bytes(after_exit) or 0) - (device_wide_bytes(baseline) or 0)
    if method == "nvml_device_difference":
        growth_bytes -= _others_growth_bytes(baseline, after_exit)
    return abs(growth_bytes)


def device_wide_bytes(snapshot: Snapshot) -> int | None:
    return snapshot.nvmap_bytes if snapshot.device_bytes is None else snapshot.device_bytes


def _candidates(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> Iterator[Attribution]:
    """Each attribution that the readings allow, with the most trustworthy first."""
    # An Orin's process list holds junk, and it is the only device with NvMap and no memory query.
    if baseline.nvmap_bytes and baseline.device_bytes is None:
        yield _nvmap_growth(baseline, snapshots)

    new = new_processes(baseline, snapshots)
    if new.own:
        yield Attribution("nvml_process", [_listed_bytes(new.own, snapshot) for snapshot in snapshots])
    elif len(new.unknown) == 1:
        yield Attribution("nvml_inferred_process", [_listed_bytes(new.unknown, snapshot) for snapshot in snapshots])

    # The whole device's growth is the server's only if no other process came or went.
    if count_other_arrivals(new) > 0 or _has_a_process_left(baseline, snapshots):
        return
    if baseline.device_bytes is not None:
        growth_bytes = [_device_growth_bytes(baseline, snapshot) for snapshot in snapshots]
        yield Attribution("nvml_device_difference", growth_bytes)
    if baseline.nvmap_bytes == 0:
        yield _nvmap_growth(baseline, snapshots)


def count_other_arrivals(new: NewProcesses) -> int:
    """The number of new processes that cannot be the server."""
    if new.own:
        return len(new.unknown)
    # One of them may be the server under its ID on the host.
    return max(0, len(new.unknown) - 1)


def _listed_bytes(pids: set[int], snapshot: Snapshot) -> int:
    return sum(snapshot.process_bytes.get(pid) or 0 for pid in pids)


def _has_a_process_left(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> bool:
    return any(baseline.process_bytes.keys() - snapshot.process_bytes.keys() for snapshot in snapshots)


def _others_growth_bytes(baseline: Snapshot, snapshot: Snapshot) -> int:
    """The growth of the processes that were there before the server."""
    others = set(baseline.process_bytes)
    return _listed_bytes(others, snapshot) - _listed_bytes(others, baseline)


def _device_growth_bytes(baseline: Snapshot, snapshot: Snapshot) -> int:
    growth_bytes = (snapshot.device_bytes or 0) - (baseline.device_bytes or 0)
    return growth_bytes - _others_growth_bytes(baseline, snapshot)


def _nvmap_growth(baseline: Snapshot, snapshots: Sequence[Snapshot]) -> Attribution:
    growth_bytes = [(snapshot.nvmap_bytes or 0) - (baseline.nvmap_bytes or 0) for snapshot in snapshots]
    return Attribution("nvmap_growth", growth_bytes)
