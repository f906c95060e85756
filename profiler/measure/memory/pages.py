"""Reads from /proc how much memory a family of processes holds, with each page counted once and in full."""

import mmap
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.profiler.measure.devices.machine import kib_field_bytes
from vlaprof.profiler.measure.processes.tree import process_tree

FileId = tuple[int, int]
"""A file's device and inode. Anonymous memory has inode 0."""

_MAPPING = re.compile(
    r"^(?P<start>\w+)-(?P<end>\w+) \S+ (?P<offset>\w+) (?P<major>\w+):(?P<minor>\w+) (?P<inode>\d+) "
    r".*?^Rss: +(?P<resident_kib>\d+)"
    r".*?^Pss: +(?P<proportional_kib>\d+)"
    r".*?^Anonymous: +(?P<anonymous_kib>\d+)",
    re.MULTILINE | re.DOTALL,
)
_PROCESS_AND_PARENT = re.compile(r"^Tgid:\s+(?P<process>\d+).*?^PPid:\s+(?P<parent>\d+)", re.MULTILINE | re.DOTALL)
_SHARED_MEMORY = ("/memfd:", "/dev/shm/")
# What /proc calls an anonymous shared mapping, and a segment of System V.
_NAMELESS_SHARED_MEMORY = ("/dev/zero", "[anon_shmem:", "/SYSV")
_SHARED_MAPPING = re.compile(r"^(?P<start>\w+)-(?P<end>\w+) ...s \S+ \S+ \d+ +(?P<path>.*)", re.MULTILINE)
_LEAST_RISE_BYTES = 2**20
_FORKED_WITHOUT_EXEC = 0x40
# Beyond this many new IDs, listing the process tree is cheaper than trying each ID.
_MOST_NEW_IDS = 500


def proc_file(pid: int | str, name: str) -> str:
    """The text of /proc/PID/NAME, which is empty if it cannot be read."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


@dataclass(frozen=True)
class ProcessStat:
    flags: int
    ended_children_faults: int
    """The page faults of the children that the process has waited for. Every child causes some."""


def read_stat(pid: int) -> ProcessStat | None:
    # The fields are counted from the end of the process's name, which may hold spaces.
    fields = proc_file(pid, "stat").rpartition(")")[2].split()
    if not fields:
        return None
    return ProcessStat(flags=int(fields[6]), ended_children_faults=int(fields[8]))


def shared_blocks(pids: Iterable[int], other_files: Iterable[Path]) -> dict[FileId, int]:
    """The size in bytes of each block of shared memory that the processes have open, or that is among the files.

    A block takes up memory whether or not it is mapped.
    """
    files = [file for file in other_files if _is_shared_memory(file)]
    for pid in pids:
        files += _shared_memory_descriptors(pid)
    blocks = {}
    for file in files:
        with suppress(OSError):
            status = file.stat()
            blocks[status.st_dev, status.st_ino] = 512 * status.st_blocks
    return blocks


def _shared_memory_descriptors(pid: int) -> list[Path]:
    found = []
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if _is_shared_memory(descriptor.readlink()):
                    found.append(descriptor)
    return found


def _is_shared_memory(path: Path) -> bool:
    return str(path).startswith(_SHARED_MEMORY)


@dataclass
class _MappedFile:
    """One process's mappings of one file, added up."""

    resident_bytes: int = 0
    proportional_bytes: int = 0
    """Each resident page is divided by the number of mappings that share it."""
    anonymous_bytes: int = 0
    extents: set[tuple[int, int]] = field(default_factory=set)
    """The offset and the length of each part of the file that is mapped."""

    def counted_once_bytes(self) -> int:
        """The resident size, in which a part that is mapped twice counts only once."""
        mapped_bytes = sum(length for _, length in self.extents)
        return min(self.resident_bytes, self.anonymous_bytes + mapped_bytes)


def _mapped_files(pid: int) -> dict[FileId, _MappedFile]:
    files: dict[FileId, _MappedFile] = defaultdict(_MappedFile)
    for mapping in _MAPPING.finditer(proc_file(pid, "smaps")):
        device = os.makedev(int(mapping["major"], 16), int(mapping["minor"], 16))
        file = files[device, int(mapping["inode"])]
        file.resident_bytes += 1024 * int(mapping["resident_kib"])
        file.proportional_bytes += 1024 * int(mapping["proportional_kib"])
        file.anonymous_bytes += 1024 * int(mapping["anonymous_kib"])
        length = int(mapping["end"], 16) - int(mapping["start"], 16)
        file.extents.add((int(mapping["offset"], 16), length))
    return files


def unmapped_bytes(pid: int, blocks: dict[FileId, int]) -> int:
    """How much of the blocks is no part of the process's resident size now."""
    if not blocks:
        return 0
    mapped = _mapped_files(pid)
    return sum(max(0, size_bytes - mapped[block].resident_bytes) for block, size_bytes in blocks.items())


def distinct_bytes(pids: Collection[int], blocks: dict[FileId, int]) -> int:
    """The memory of the processes and the shared blocks together. Reading it takes milliseconds for each process.

    Proportional sizes add up rightly for anonymous memory, which only the family shares. A file's pages may be
    shared with unrelated processes too, so a file counts for at least what any one process has of it.
    """
    proportional_bytes = Counter[FileId]()
    most_in_one_process_bytes = Counter[FileId]()
    for pid in pids:
        for file_id, file in _mapped_files(pid).items():
            proportional_bytes[file_id] += file.proportional_bytes
            _, inode = file_id
            if inode:
                most_in_one_process_bytes[file_id] = max(most_in_one_process_bytes[file_id], file.counted_once_bytes())
    # The union of counters keeps the largest count of each file.
    return (proportional_bytes | most_in_one_process_bytes | Counter(blocks)).total()


class _NamelessSharedMemory:
    """What a process has in shared mappings that are no block, and so are gone once it unmaps them.

    The kernel's quick count has these and the blocks in one figure. The list of mappings tells them apart, and is
    slow enough that it is read only when that figure is at a new high.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._highest_bytes = 0
        self._nameless_bytes = 0

    def part_of(self, resident_shared_bytes: int) -> int:
        if resident_shared_bytes > self._highest_bytes + _LEAST_RISE_BYTES:
            self._highest_bytes = resident_shared_bytes
            mappings = list(_SHARED_MAPPING.finditer(proc_file(self._pid, "maps")))
            outside_blocks_bytes = max(0, resident_shared_bytes - _length_bytes(mappings, _SHARED_MEMORY))
            self._nameless_bytes = min(outside_blocks_bytes, _length_bytes(mappings, _NAMELESS_SHARED_MEMORY))
        return min(self._nameless_bytes, resident_shared_bytes)


def _length_bytes(mappings: list[re.Match[str]], prefixes: tuple[str, ...]) -> int:
    return sum(int(each["end"], 16) - int(each["start"], 16) for each in mappings if each["path"].startswith(prefixes))


class Family:
    """A process and its descendants, followed cheaply enough to be read every few milliseconds."""

    def __init__(self, pid: int) -> None:
        self.ended_members = 0
        self._root = pid
        self._inherited_bytes: dict[int, int] = {}
        """For each member, the memory that it shares with the parent that it was forked from."""
        self._last_id: int | None = None
        self._nameless = _NamelessSharedMemory(pid)

    def changing_bytes(self) -> int:
        """A sum that rises and falls as the family's memory does. It leaves out what several members may map."""
        self._add_new_members()
        status = proc_file(self._root, "status")
        total_bytes = kib_field_bytes(status, "RssFile") or 0
        total_bytes += self._nameless.part_of(kib_field_bytes(status, "RssShmem") or 0)
        for pid in list(self._inherited_bytes):
            if self._inherited_bytes[pid] and not _is_forked_without_exec(pid):
                self._inherited_bytes[pid] = 0
            anonymous_bytes = _anonymous_bytes(pid)
            if anonymous_bytes is None:
                del self._inherited_bytes[pid]
                self.ended_members += 1
            else:
                total_bytes += max(0, anonymous_bytes - self._inherited_bytes[pid])
        return total_bytes

    def _add_new_members(self) -> None:
        for pid in self._ids_to_examine():
            if pid in self._inherited_bytes or not self._belongs(pid):
                continue
            anonymous_bytes = _anonymous_bytes(pid)
            if anonymous_bytes is None:
                continue
            shares_with_parent = pid != self._root and _is_forked_without_exec(pid)
            self._inherited_bytes[pid] = anonymous_bytes if shares_with_parent else 0

    def _ids_to_examine(self) -> Iterable[int]:
        """The IDs that the kernel has given out since the last call, or the whole tree's where that is cheaper."""
        previous_id = self._last_id
        self._last_id = _newest_process_id()
        if previous_id is not None and 0 <= self._last_id - previous_id < _MOST_NEW_IDS:
            return range(previous_id + 1, self._last_id + 1)
        return [process.pid for process in process_tree(self._root)]

    def _belongs(self, pid: int) -> bool:
        """Whether the ID is that of the root or of a member's child. A thread's ID is neither."""
        ids = _PROCESS_AND_PARENT.search(proc_file(pid, "status"))
        if ids is None or int(ids["process"]) != pid:
            return False
        return pid == self._root or int(ids["parent"]) in self._inherited_bytes


def _newest_process_id() -> int:
    fields = proc_file(".", "loadavg").split()
    return int(fields[-1]) if fields else 0


def _anonymous_bytes(pid: int) -> int | None:
    """None for a process that has ended."""
    pages = [int(count) for count in proc_file(pid, "statm").split()]
    if not any(pages):
        return None
    resident_pages, file_pages = pages[1:3]
    return (resident_pages - file_pages) * mmap.PAGESIZE


def _is_forked_without_exec(pid: int) -> bool:
    stat = read_stat(pid)
    return stat is not None and bool(stat.flags & _FORKED_WITHOUT_EXEC)
