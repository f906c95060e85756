"""Sees every file that a process and its descendants open, from Python or native code, with no privileges.

A seccomp filter makes the kernel pause each `open` and report it to a thread of ours, which notes the
file and lets the call go on. Inotify cannot do this, since the folders are not known beforehand.
"""

import os
import select
import stat
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from vlaprof.profiler.measure.processes import seccomp
from vlaprof.profiler.measure.processes.tree import process_tree

OPEN_COST_MS = 0.05
"""About what watching adds to each call."""
HEAD_BYTES = 4096
_MOST_WRITTEN = 5000


@dataclass(frozen=True)
class OpenedFile:
    """A file as it was when it was opened."""

    path: Path
    status: os.stat_result
    new_head: bytes | None = None
    """The start of a file that was written after the process began. Such a file may be gone by now."""


@dataclass(frozen=True)
class OpenedFiles:
    files: tuple[OpenedFile, ...] = ()
    complete: bool = False
    """Whether these are all the files that were opened."""
    written: tuple[Path, ...] = ()
    """The files that the process wrote. They are among `files` only if it also opened them for reading."""


class WatchInTheWayError(Exception):
    """The watch slows the server or keeps it from starting, so the launch must be made again without it."""


class PrivilegesDeniedError(WatchInTheWayError):
    """The server failed to start after it had run a setuid program. CUDA runs one, so this may not be the cause."""

    def __init__(self) -> None:
        super().__init__("The server failed after running a setuid program, which gains no privileges when watched.")


class FileWatch:
    """Watches one process and its descendants.

    A watch that is given `seen_earlier` leaves its process alone, and reports those files.
    """

    def __init__(self, seen_earlier: OpenedFiles | None = None) -> None:
        self.started_ns = time.time_ns()
        self.calls_seen = 0
        self.denied_privileges = False
        """Whether a setuid program such as sudo was run, which the filter makes powerless for all but root."""
        self._call_numbers = seccomp.call_numbers() if seen_earlier is None else None
        known = seen_earlier or OpenedFiles()
        self._files = {(file.status.st_dev, file.status.st_ino): file for file in known.files}
        self._complete = known.complete
        self._written_earlier = known.written
        self._opened_to_write: set[str] = set()
        self._successor: FileWatch | None = None

    @property
    def is_watching(self) -> bool:
        return self._call_numbers is not None

    def retired(self, reason: WatchInTheWayError) -> "FileWatch":
        """A watch for the next launch that does not hinder the server, and reports what this one saw."""
        if isinstance(reason, PrivilegesDeniedError):
            # The load failed, so its list of files is not whole.
            return FileWatch(seen_earlier=OpenedFiles())
        return FileWatch(seen_earlier=self._seen())

    def take_over_from(self, earlier: "FileWatch") -> None:
        """For a process that was started early. What was written while it waited is not of its own making."""
        self._files = earlier._files
        self._complete = earlier._complete
        self.denied_privileges = earlier.denied_privileges
        earlier._successor = self

    def filter(self) -> tuple[int, str] | None:
        """The number of the seccomp call, and the program to give it in hexadecimal. None if nothing is watched."""
        if self._call_numbers is None:
            return None
        return self._call_numbers.seccomp, seccomp.filter_program(self._call_numbers).hex()

    def follow(self, listener: int) -> None:
        """Answers the filter's reports on a thread, until the last watched process has ended."""
        self._complete = True
        seccomp.ask_for_fast_wakeups(listener)
        threading.Thread(target=self._answer_calls, args=(listener,), name="file watch", daemon=True).start()

    def opened_files(self, pid: int | None) -> OpenedFiles:
        """If the process was not watched throughout, these are only the files that it has mapped or open now."""
        if pid is None:
            return OpenedFiles()
        if self._complete:
            return self._seen()
        return OpenedFiles(_mapped_files(pid), complete=False)

    def new_files(self) -> list[Path]:
        """The opened files that were written after the process began."""
        return [file.path for file in self._files.copy().values() if file.new_head is not None]

    def _seen(self) -> OpenedFiles:
        # The copy is needed because the watch's thread may add a file meanwhile.
        return OpenedFiles(tuple(self._files.copy().values()), self._complete, self._written())

    def _written(self) -> tuple[Path, ...]:
        paths = {Path(name) for name in self._opened_to_write.copy()}
        written = list(self._written_earlier)
        for path in sorted(paths):
            with suppress(OSError):
                status = path.stat()
                if stat.S_ISREG(status.st_mode) and status.st_mtime_ns >= self.started_ns:
                    written.append(path)
        return tuple(written)

    def _answer_calls(self, listener: int) -> None:
        assert self._call_numbers
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        try:
            while True:
                [(_, events)] = waiting.poll()
                if events & select.POLLHUP:
                    return
                # Receiving or resuming fails if a signal has interrupted the caller meanwhile.
                with suppress(FileNotFoundError, InterruptedError):
                    call = seccomp.receive(listener, self._call_numbers)
                    watch = self._successor or self
                    watch._note(call)
                    seccomp.resume(listener, call)
        finally:
            os.close(listener)

    def _note(self, call: seccomp.PausedCall) -> None:
        self.calls_seen += 1
        try:
            path = call.read_path()
        except PermissionError:
            self._complete = False
            return
        except OSError:
            return
        # The file is reached through the process's own root, in case it has other mounts than ours.
        our_path = f"/proc/{call.thread}/root{path}"
        if call.writes and len(self._opened_to_write) < _MOST_WRITTEN and not path.startswith(("/proc/", "/sys/")):
            self._opened_to_write.add(path)
        if not call.reads:
            return
        with suppress(OSError):
            if not call.runs_a_program:
                self._note_file(path, our_path)
            elif os.geteuid() != 0 and _gains_privileges(our_path):
                self.denied_privileges = True

    def _note_file(self, path: str, our_path: str) -> None:
        # Most calls are an import's search for a file, and making a Path for each would lengthen the pause.
        status = os.stat(our_path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode) or status.st_size == 0 or path.startswith(("/proc/", "/sys/")):
            return
        new_head = None
        if status.st_ctime_ns >= self.started_ns:
            with Path(our_path).open("rb") as stream:
                new_head = stream.read(HEAD_BYTES)
        self._files[status.st_dev, status.st_ino] = OpenedFile(Path(path), status, new_head)


def _gains_privileges(program: str) -> bool:
    if Path(program).stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        return True
    return "security.capability" in os.listxattr(program)


def _mapped_files(pid: int) -> tuple[OpenedFile, ...]:
    paths: set[str] = set()
    for process in process_tree(pid):
        paths |= _mapped_paths(process.pid)
        with suppress(psutil.Error):
            paths.update(file.path for file in process.open_files() if getattr(file, "mode", "") == "r")
    files = []
    for path in sorted(paths):
        with suppress(OSError):
            status = Path(path).stat()
            if stat.S_ISREG(status.st_mode):
                files.append(OpenedFile(Path(path), status))
    return tuple(files)


def _mapped_paths(pid: int) -> set[str]:
    try:
        mappings = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
    except OSError:
        return set()
    paths = set()
    for line in mappings.splitlines():
        # The sixth field is the path. An anonymous mapping has none.
        fields = line.split(maxsplit=5)
        if len(fields) == 6 and fields[5].startswith("/") and not fields[5].startswith("/dev/"):
            paths.add(fields[5])
    return paths
