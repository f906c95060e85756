"""Sees every file that a process and its descendants open, from Python or native code, with no privileges.

A seccomp filter makes the kernel pause each `open` for reading and report it to a thread of ours, which notes the
file and lets the call go on. This needs Linux 5.5. Inotify cannot do it, since nobody knows the folders beforehand.
"""

import errno
import fcntl
import os
import platform
import select
import stat
import struct
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vlaprof.profiler.measure.memory.probe import process_tree

OPEN_COST_MS = 0.05
"""About what watching adds to each call."""
HEAD_BYTES = 4096

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_CONTINUE = _WAKE_ON_THE_SAME_CORE = 1
_AT_FDCWD = -100


class _Calls(NamedTuple):
    architecture: int
    seccomp: int
    openat: int
    execve: int
    open: int = 0xFFFF
    openat2: int = 437


_CALLS = {"x86_64": _Calls(0xC000003E, 317, 257, 59, open=2), "aarch64": _Calls(0xC00000B7, 277, 56, 221)}


@dataclass(frozen=True)
class OpenedFile:
    """As it was when it was opened."""

    path: Path
    status: os.stat_result
    new_head: bytes | None = None
    """The start of a file that was written after the process began. Such a file may be gone by now."""


@dataclass(frozen=True)
class OpenedFiles:
    files: tuple[OpenedFile, ...] = ()
    complete: bool = False
    """Whether these are all the files that were opened."""


class WatchInTheWayError(Exception):
    """The watch slows the server or keeps it from starting, so the launch must be made again without it."""


class FileWatch:
    """For one process and its descendants."""

    def __init__(self) -> None:
        self.calls_seen = 0
        self.denied_privileges = False
        """A setuid program such as sudo was run, which the filter makes powerless for all but root."""
        self._calls = _CALLS.get(platform.machine()) if _kernel_can_continue_calls() else None
        self._files: dict[tuple[int, int], OpenedFile] = {}
        self._complete = False
        self.started_ns = time.time_ns()

    def retired(self) -> "FileWatch":
        """One that leaves its process alone, and answers with what this one saw of a load that was not hindered."""
        watch = FileWatch()
        watch._calls = None
        if not self.denied_privileges:
            watch._files, watch._complete = self._files, self._complete
        return watch

    def filter(self) -> tuple[int, str] | None:
        """The number of the seccomp call, and the program to give it."""
        return (self._calls.seccomp, _program(self._calls).hex()) if self._calls else None

    def follow(self, listener: int) -> None:
        """Until the last watched process has ended."""
        self._complete = True
        with suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THE_SAME_CORE)
        threading.Thread(target=self._answer_calls, args=(listener,), name="file watch", daemon=True).start()

    def opened_files(self, pid: int | None) -> OpenedFiles:
        """Where nothing was watched, a process still shows the files that it has mapped."""
        if pid is None:
            return OpenedFiles()
        return (
            OpenedFiles(tuple(self._files.copy().values()), True) if self._complete else OpenedFiles(_mapped_files(pid))
        )

    def new_files(self) -> list[Path]:
        """Those that were written after the process began."""
        return [file.path for file in self._files.copy().values() if file.new_head is not None]

    def _answer_calls(self, listener: int) -> None:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        try:
            while not waiting.poll()[0][1] & select.POLLHUP:
                notification = bytearray(_NOTIFICATION.size)
                # Either call fails if a signal has interrupted the caller meanwhile.
                with suppress(FileNotFoundError, InterruptedError):
                    fcntl.ioctl(listener, _RECEIVE, notification)
                    call_id, thread, _, call, _, _, *arguments = _NOTIFICATION.unpack(notification)
                    self._note(thread, call, arguments)
                    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call_id, 0, 0, _CONTINUE))
        finally:
            os.close(listener)

    def _note(self, thread: int, call: int, arguments: list[int]) -> None:
        assert self._calls
        self.calls_seen += 1
        if call in (self._calls.open, self._calls.execve):
            arguments = [_AT_FDCWD, *arguments]
        try:
            path = _path_in(thread, arguments[0], arguments[1])
        except OSError as error:
            self._complete &= not isinstance(error, PermissionError)
            return
        # Through the process's own root, in case it has other mounts than ours.
        seen_as = f"/proc/{thread}/root{path}"
        with suppress(OSError):
            status = os.stat(seen_as)  # noqa: PTH116
            if call == self._calls.execve:
                self.denied_privileges |= os.geteuid() != 0 and _gains_privileges(seen_as, status)
            elif stat.S_ISREG(status.st_mode) and status.st_size and not path.startswith(("/proc/", "/sys/")):
                head = None
                if status.st_ctime_ns >= self.started_ns:
                    with Path(seen_as).open("rb") as stream:
                        head = stream.read(HEAD_BYTES)
                self._files[status.st_dev, status.st_ino] = OpenedFile(Path(path), status, head)


def _kernel_can_continue_calls() -> bool:
    release = [int(part) for part in platform.release().replace("-", ".").split(".")[:2] if part.isdigit()]
    return sys.platform == "linux" and release >= [5, 5]


def _program(calls: _Calls) -> bytes:
    """Classic BPF. A jump's two numbers are the instructions to pass over if its test holds, and if it does not."""
    load, equals, has_bits, jump, end = 0x20, 0x15, 0x45, 0x05, 0x06
    reads_nothing = os.O_WRONLY | os.O_DIRECTORY | os.O_PATH
    instructions = [
        (load, 0, 0, 4),  # the architecture
        (equals, 0, 10, calls.architecture),
        (load, 0, 0, 0),  # the call's number
        (equals, 7, 0, calls.execve),
        (equals, 6, 0, calls.openat2),
        (equals, 0, 2, calls.open),
        (load, 0, 0, 24),  # open's flags
        (jump, 0, 0, 2),
        (equals, 0, 3, calls.openat),
        (load, 0, 0, 32),  # openat's flags
        (has_bits, 1, 0, reads_nothing),
        (end, 0, 0, 0x7FC00000),  # report the call
        (end, 0, 0, 0x7FFF0000),  # allow it
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)


def _path_in(thread: int, folder_argument: int, address: int) -> str:
    if address >= 2**63:
        raise OSError(errno.EFAULT, "bad address")
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        path = os.fsdecode(os.pread(memory, 4096, address).partition(b"\0")[0])
    finally:
        os.close(memory)
    if path.startswith("/"):
        return path
    folder = folder_argument & 0xFFFFFFFF
    link = "cwd" if folder == _AT_FDCWD & 0xFFFFFFFF else f"fd/{folder}"
    return f"{Path(f'/proc/{thread}/{link}').readlink()}/{path}"


def _gains_privileges(program: str, status: os.stat_result) -> bool:
    return bool(status.st_mode & (stat.S_ISUID | stat.S_ISGID)) or "security.capability" in os.listxattr(program)


def _mapped_files(pid: int) -> tuple[OpenedFile, ...]:
    paths: set[str] = set()
    for process in process_tree(pid):
        with suppress(OSError):
            lines = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes()).splitlines()
            paths |= {fields[5] for line in lines if len(fields := line.split(maxsplit=5)) == 6}
    files = [Path(path) for path in sorted(paths) if path.startswith("/") and not path.startswith("/dev/")]
    return tuple(OpenedFile(file, file.stat()) for file in files if os.path.isfile(file))  # noqa: PTH113
