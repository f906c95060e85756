"""The kernel's interface for pausing a process's calls and reporting them to us. It needs Linux 5.5."""

import errno
import fcntl
import os
import platform
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_IOCTL_RECEIVE = 0xC0502100
_IOCTL_SEND = 0xC0182101
_IOCTL_SET_FLAGS = 0x40082104
_FLAG_CONTINUE = 1
_FLAG_WAKE_ON_THE_SAME_CORE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_AT_FDCWD = -100
_PATH_MAX_BYTES = 4096
_NO_SUCH_CALL = 0xFFFF


@dataclass(frozen=True)
class CallNumbers:
    """How one processor architecture, and its system calls, are known to the kernel."""

    architecture: int
    seccomp: int
    execve: int
    open: int
    openat: int
    rename: int
    renameat: int
    renameat2: int
    openat2: int = 437


_CALL_NUMBERS = {
    "x86_64": CallNumbers(
        architecture=0xC000003E, seccomp=317, execve=59, open=2, openat=257, rename=82, renameat=264, renameat2=316
    ),
    "aarch64": CallNumbers(
        architecture=0xC00000B7,
        seccomp=277,
        execve=221,
        open=_NO_SUCH_CALL,
        openat=56,
        rename=_NO_SUCH_CALL,
        renameat=38,
        renameat2=276,
    ),
}


@dataclass(frozen=True)
class PausedCall:
    """A call that opens, runs or renames a file, and that waits for us to resume it."""

    id: int
    thread: int
    runs_a_program: bool
    folder_descriptor: int
    """The folder from which a relative path starts."""
    path_address: int
    writes: bool = False
    reads: bool = True

    def read_path(self) -> str:
        """The absolute path that the call names. Raises OSError if the caller's memory cannot be read."""
        if self.path_address >= 2**63:
            raise OSError(errno.EFAULT, "bad address")
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            raw_path = os.pread(memory, _PATH_MAX_BYTES, self.path_address).partition(b"\0")[0]
        finally:
            os.close(memory)
        path = os.fsdecode(raw_path)
        if path.startswith("/"):
            return path
        return f"{self._folder()}/{path}"

    def _folder(self) -> Path:
        # The descriptor is a signed 32-bit number, which arrives in an unsigned 64-bit register.
        descriptor = self.folder_descriptor & 0xFFFFFFFF
        if descriptor == _AT_FDCWD & 0xFFFFFFFF:
            return Path(f"/proc/{self.thread}/cwd").readlink()
        return Path(f"/proc/{self.thread}/fd/{descriptor}").readlink()


def call_numbers() -> CallNumbers | None:
    """None on a system where a paused call cannot be resumed, or whose numbers are not known."""
    major_and_minor = platform.release().replace("-", ".").split(".")[:2]
    release = [int(part) for part in major_and_minor if part.isdigit()]
    if sys.platform != "linux" or release < [5, 5]:
        return None
    return _CALL_NUMBERS.get(platform.machine())


def filter_program(calls: CallNumbers) -> bytes:
    """A classic BPF program that reports each call that runs, opens or renames a file.

    A jump's two numbers are the instructions to pass over if its test holds, and if it does not.
    """
    load = 0x20
    equals = 0x15
    has_bits = 0x45
    jump = 0x05
    end = 0x06
    opens_no_file = os.O_DIRECTORY | os.O_PATH
    instructions = [
        (load, 0, 0, 4),  # the architecture
        (equals, 0, 13, calls.architecture),
        (load, 0, 0, 0),  # the call's number
        (equals, 10, 0, calls.rename),
        (equals, 9, 0, calls.renameat),
        (equals, 8, 0, calls.renameat2),
        (equals, 7, 0, calls.execve),
        (equals, 6, 0, calls.openat2),
        (equals, 0, 2, calls.open),
        (load, 0, 0, 24),  # open's flags
        (jump, 0, 0, 2),
        (equals, 0, 3, calls.openat),
        (load, 0, 0, 32),  # openat's flags
        (has_bits, 1, 0, opens_no_file),
        (end, 0, 0, 0x7FC00000),  # report the call
        (end, 0, 0, 0x7FFF0000),  # allow it
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)


def ask_for_fast_wakeups(listener: int) -> None:
    """This shortens each pause. Kernels before 6.6 refuse it, and work without."""
    with suppress(OSError):
        fcntl.ioctl(listener, _IOCTL_SET_FLAGS, _FLAG_WAKE_ON_THE_SAME_CORE)


def receive(listener: int, calls: CallNumbers) -> PausedCall:
    notification = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _IOCTL_RECEIVE, notification)
    call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
    if number in (calls.rename, calls.renameat, calls.renameat2):
        # A file is often written under one name and then given another, so the new name counts as written.
        folder, new_name = (_AT_FDCWD, arguments[1]) if number == calls.rename else arguments[2:4]
        return PausedCall(
            call_id,
            thread,
            runs_a_program=False,
            folder_descriptor=folder,
            path_address=new_name,
            writes=True,
            reads=False,
        )
    if number in (calls.open, calls.execve):
        # These two take no folder, and start a relative path from the working one.
        arguments = [_AT_FDCWD, *arguments]
    # `openat2` keeps its flags in the caller's memory, and is taken to read.
    access = arguments[2] & os.O_ACCMODE if number in (calls.open, calls.openat) else os.O_RDONLY
    return PausedCall(
        id=call_id,
        thread=thread,
        runs_a_program=number == calls.execve,
        folder_descriptor=arguments[0],
        path_address=arguments[1],
        writes=access != os.O_RDONLY,
        reads=access != os.O_WRONLY,
    )


def resume(listener: int, call: PausedCall) -> None:
    fcntl.ioctl(listener, _IOCTL_SEND, _RESPONSE.pack(call.id, 0, 0, _FLAG_CONTINUE))
