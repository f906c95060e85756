"""M on the CPU: resident memory, with the kernel's high-water mark for what falls between readings."""

import re
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.profiler.measure.devices.machine import kib_field_bytes
from vlaprof.profiler.measure.memory.pages import (
    Family,
    FileId,
    distinct_bytes,
    proc_file,
    read_stat,
    shared_blocks,
    unmapped_bytes,
)
from vlaprof.profiler.measure.memory.probe import POLL_INTERVAL_MS, MemoryProbe, PeakPoller
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.tree import process_tree
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.protocols.control import Runtime


@dataclass(frozen=True)
class _Usage:
    """What /proc says of one living process."""

    resident_bytes: int
    high_water_bytes: int
    ended_children_faults: int
    ignores_sigchld: bool
    """If so, a child that ends leaves no trace."""


@dataclass(frozen=True)
class _Tree:
    """The server and its descendants at one moment."""

    living: dict[int, _Usage]
    zombies: set[int]
    """The processes that have ended, and that nobody has waited for."""


@dataclass
class _Span:
    """What is known so far of the span that is being measured."""

    tree_at_start: _Tree | None = None
    """None for the span of loading, which begins before there is a process to read."""
    unreset_marks_bytes: dict[int, int] = field(default_factory=dict)
    """The high-water mark of each process for which the kernel would not reset it."""
    mapped_twice_bytes: int = 0
    held_bytes: list[int] = field(default_factory=list)
    after_requests: list[int] = field(default_factory=list)
    high_water_bytes: int = 0
    most_processes: int = 0
    missed_a_child: bool = False
    is_hidden_by_an_unreset_mark: bool = False


class ResidentProbe(MemoryProbe):
    """A lone process's peak is its high-water mark. Several marks cannot be added up, so a family is polled too."""

    def __init__(self, file_watch: FileWatch | None = None, already_running: bool = False) -> None:
        super().__init__()
        self._file_watch = file_watch
        self._already_running = already_running
        self._pid = 0
        self._span = _Span()
        self._family: Family | None = None
        self._poller: PeakPoller | None = None

    def watch(self, pid: int) -> None:
        self._pid = pid
        self._start_polling()

    def start_span(self) -> None:
        self.close()
        self._family = None
        self._poller = None
        tree = _read_tree(self._pid)
        self._span = _Span(tree_at_start=tree, unreset_marks_bytes=_reset_high_water_marks(tree))
        if self._needs_polling(tree):
            self._start_polling()
        else:
            self._span.mapped_twice_bytes = _mapped_twice_bytes(self._pid)

    def sample(self, after_requests: int) -> None:
        tree = _read_tree(self._pid)
        if self._pid not in tree.living:
            return
        blocks = self._shared_blocks(tree)
        held_bytes = self._held_bytes(tree, blocks)
        span = self._span
        span.held_bytes.append(held_bytes)
        span.after_requests.append(after_requests)
        span.high_water_bytes = max(span.high_water_bytes, held_bytes + self._largest_spike_bytes(tree, blocks))
        span.most_processes = max(span.most_processes, len(tree.living))
        if self._has_a_child_ended(tree):
            span.missed_a_child = True
        span.is_hidden_by_an_unreset_mark = any(
            usage.high_water_bytes == span.unreset_marks_bytes.get(pid) for pid, usage in tree.living.items()
        )

    def set_resting(self, resting: bool) -> None:
        if self._poller:
            self._poller.is_resting = resting

    def end_span(self, runtime: Runtime) -> MemorySpan:
        self.close()
        readings = MemorySpan(held_bytes=self._span.held_bytes, after_requests=self._span.after_requests)
        if self._poller:
            readings = readings.changed(poll_interval_ms=POLL_INTERVAL_MS, poll_count=self._poller.count)
        absent_reason = self._why_absent()
        if absent_reason:
            return readings.changed(absent_reason=absent_reason)
        method = "process_tree" if self._span.most_processes > 1 else "resident_peak"
        return readings.changed(method=method, high_water_bytes=self._span.high_water_bytes)

    def close(self) -> None:
        if self._poller:
            self._poller.stop()

    def _needs_polling(self, tree: _Tree) -> bool:
        """Whether the server may hold memory that its own high-water mark does not show."""
        if len(tree.living) > 1 or self._shared_blocks(tree):
            return True
        return any(usage.ignores_sigchld for usage in tree.living.values())

    def _start_polling(self) -> None:
        self._family = Family(self._pid)
        self._poller = PeakPoller(self._family.changing_bytes)

    def _shared_blocks(self, tree: _Tree) -> dict[FileId, int]:
        """This includes blocks that the server has made, and opens only while it needs them."""
        new_files = self._file_watch.new_files() if self._file_watch else []
        return shared_blocks(tree.living, new_files)

    def _held_bytes(self, tree: _Tree, blocks: dict[FileId, int]) -> int:
        own_bytes = tree.living[self._pid].resident_bytes - self._span.mapped_twice_bytes
        if len(tree.living) == 1 and not blocks:
            return own_bytes
        return max(own_bytes, distinct_bytes(tree.living, blocks))

    def _largest_spike_bytes(self, tree: _Tree, blocks: dict[FileId, int]) -> int:
        """How far above its present level the memory has been, by any process's mark or by polling."""
        spikes_bytes = [0]
        for pid, usage in tree.living.items():
            # A mark may have been set by mapping a block for a moment, and the blocks count already.
            spikes_bytes.append(usage.high_water_bytes - usage.resident_bytes - unmapped_bytes(pid, blocks))
        if self._poller:
            spikes_bytes.append(self._poller.fall_from_peak_bytes())
        return max(spikes_bytes)

    def _has_a_child_ended(self, now: _Tree) -> bool:
        start = self._span.tree_at_start
        if start is None:
            return False
        if now.zombies - start.zombies:
            return True
        for pid, usage in now.living.items():
            faults_at_start = start.living[pid].ended_children_faults if pid in start.living else 0
            if usage.ended_children_faults > faults_at_start:
                return True
        return self._family is not None and self._family.ended_members > 0

    def _why_absent(self) -> Reason | None:
        is_load_span = self._span.tree_at_start is None
        if self._already_running and is_load_span:
            return because(Absence.ALREADY_LOADED)
        if not self._span.held_bytes:
            return because(Absence.NO_RESIDENT_PEAK, system=sys.platform)
        if self._span.missed_a_child:
            return because(Absence.CHILD_ENDED_BETWEEN_READINGS)
        if self._span.is_hidden_by_an_unreset_mark:
            return because(Absence.RESIDENT_PEAK_NOT_RESET)
        return None


def _reset_high_water_marks(tree: _Tree) -> dict[int, int]:
    """Returns the marks that stayed as they were. Some sandboxes accept the request and do nothing."""
    unreset_marks_bytes = {}
    for pid, before in tree.living.items():
        with suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        after = _read_usage(pid) or before
        if after.high_water_bytes > 1.01 * max(after.resident_bytes, before.resident_bytes):
            unreset_marks_bytes[pid] = after.high_water_bytes
    return unreset_marks_bytes


def _mapped_twice_bytes(pid: int) -> int:
    """How much a lone process's resident size overstates its memory, because it has mapped some pages twice."""
    usage = _read_usage(pid)
    counted_once_bytes = distinct_bytes([pid], blocks={})
    if usage is None or counted_once_bytes == 0:
        return 0
    return max(0, usage.resident_bytes - counted_once_bytes)


def _read_tree(pid: int) -> _Tree:
    living = {}
    zombies = set()
    for process in process_tree(pid):
        usage = _read_usage(process.pid)
        if usage is None:
            zombies.add(process.pid)
        else:
            living[process.pid] = usage
    return _Tree(living, zombies)


def _read_usage(pid: int) -> _Usage | None:
    """None for a process that has ended, and on a system without /proc."""
    status = proc_file(pid, "status")
    stat = read_stat(pid)
    resident_bytes = kib_field_bytes(status, "VmRSS")
    high_water_bytes = kib_field_bytes(status, "VmHWM")
    if not resident_bytes or not high_water_bytes or stat is None:
        return None
    return _Usage(
        resident_bytes=resident_bytes,
        high_water_bytes=high_water_bytes,
        ended_children_faults=stat.ended_children_faults,
        ignores_sigchld=_ignores_sigchld(status),
    )


def _ignores_sigchld(status: str) -> bool:
    ignored_mask = re.search(r"^SigIgn:\s+(\w+)", status, re.MULTILINE)
    if ignored_mask is None:
        return False
    sigchld_bit = 1 << (signal.SIGCHLD - 1)
    return bool(int(ignored_mask[1], 16) & sigchld_bit)
