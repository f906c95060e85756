"""M on the CPU: resident memory, with the kernel's high-water mark for what falls between readings."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vlaprof.profiler.measure.devices.machine import kib_field_bytes
from vlaprof.profiler.measure.memory.probe import ALREADY_LOADED, MemoryProbe, process_tree
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.protocols.control import AllocatorStats


@dataclass(frozen=True)
class _Usage:
    resident_bytes: int
    high_water_bytes: int
    ended_children_faults: int
    """Page faults of its children that have ended. Any child has some."""


class ResidentProbe(MemoryProbe):
    def __init__(self, already_running: bool = False) -> None:
        self._missed_the_load = already_running
        self._pid = 0
        self._held_bytes: list[int] = []
        self._after_requests: list[int] = []
        self._high_water_bytes = 0
        self._most_processes = 0
        self._stale_marks: dict[int, int] = {}
        self._hidden_by_stale_mark = self._missed_a_child = False
        self._at_span_start: dict[int, _Usage] = {}

    def watch(self, pid: int) -> None:
        self._pid = pid

    def start_span(self) -> None:
        self._held_bytes, self._after_requests, self._missed_the_load = [], [], False
        self._high_water_bytes = self._most_processes = 0
        self._at_span_start = self._usages()
        for pid, usage in self._at_span_start.items():
            with suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text("5")
            # Some sandboxes accept the write and do nothing.
            after = _usage(pid) or usage
            if after.high_water_bytes > 1.01 * max(after.resident_bytes, usage.resident_bytes):
                self._stale_marks[pid] = after.high_water_bytes

    def sample(self, after_requests: int) -> None:
        usages = self._usages()
        if self._pid not in usages:
            return
        # Processes share pages, so a sum of their resident sizes would count some many times.
        held = sum(map(_proportional_bytes, usages)) if len(usages) > 1 else usages[self._pid].resident_bytes
        given_back = sum(usage.high_water_bytes - usage.resident_bytes for usage in usages.values())
        self._held_bytes.append(held)
        self._after_requests.append(after_requests)
        self._high_water_bytes = max(self._high_water_bytes, held + given_back)
        self._most_processes = max(self._most_processes, len(usages))
        self._missed_a_child = any(
            usages[pid].ended_children_faults > earlier.ended_children_faults
            for pid, earlier in self._at_span_start.items()
            if pid in usages
        )
        self._hidden_by_stale_mark = any(
            usage.high_water_bytes == self._stale_marks.get(pid) for pid, usage in usages.items()
        )

    def end_span(self, allocator: AllocatorStats | None) -> MemorySpan:
        absent = None
        if self._missed_the_load:
            absent = ALREADY_LOADED
        elif not self._held_bytes:
            absent = f"This system ({sys.platform}) gives no peak of resident memory. Measure on Linux or WSL."
        elif self._missed_a_child:
            absent = (
                "The policy ran child processes that ended between readings, so their memory is unknown. "
                "Keep its workers alive across requests."
            )
        elif self._hidden_by_stale_mark:
            absent = (
                "The kernel would not reset the server's memory peak, so the peak of loading hides that of "
                "inference. Run where /proc/PID/clear_refs can be written."
            )
        return MemorySpan(
            method=None if absent else "process_tree" if self._most_processes > 1 else "resident_peak",
            absent=absent,
            held_bytes=self._held_bytes,
            after_requests=self._after_requests,
            high_water_bytes=None if absent else self._high_water_bytes,
        )

    def _usages(self) -> dict[int, _Usage]:
        return {process.pid: usage for process in process_tree(self._pid) if (usage := _usage(process.pid))}


def _usage(pid: int) -> _Usage | None:
    status = _proc_file(pid, "status")
    resident, high_water = kib_field_bytes(status, "VmRSS"), kib_field_bytes(status, "VmHWM")
    fields = _proc_file(pid, "stat").rpartition(")")[2].split()
    return _Usage(resident, high_water, int(fields[8])) if resident and high_water and fields else None


def _proportional_bytes(pid: int) -> int:
    proportional = kib_field_bytes(_proc_file(pid, "smaps_rollup"), "Pss")
    return proportional or kib_field_bytes(_proc_file(pid, "status"), "VmRSS") or 0


def _proc_file(pid: int, name: str) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""
