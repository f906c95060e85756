"""Run as a script that prepares its own process and then becomes the command.

Doing this between fork and exec is unsafe in a parent that has threads. It imports nothing of vlaprof's.
"""

import ctypes
import errno
import json
import os
import signal
import socket
import sys

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_FLAG_NEW_LISTENER = 1 << 3
# Without this flag, kernels before 5.16 slow a filtered process down with Spectre mitigations.
_FLAG_SPEC_ALLOW = 1 << 2
_FILTER_FLAGS = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW


class _Program(ctypes.Structure):
    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


def _install_filter(libc: ctypes.CDLL, seccomp_call: int, instructions: bytes) -> list[int]:
    """Returns the descriptor on which the kernel reports the filtered calls, or an empty list if it refuses."""
    program = _Program(len(instructions) // 8, instructions)
    listener = libc.syscall(seccomp_call, _SET_MODE_FILTER, _FILTER_FLAGS, ctypes.byref(program))
    if listener < 0 and ctypes.get_errno() in (errno.EACCES, errno.EPERM):
        # A process without privileges may install a filter only once it has promised never to gain any.
        libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        listener = libc.syscall(seccomp_call, _SET_MODE_FILTER, _FILTER_FLAGS, ctypes.byref(program))
    return [listener] if listener >= 0 else []


def _start(channel: socket.socket, group: int, cores: list[int], watch: tuple[int, str] | None) -> None:
    os.setpgid(0, group)
    listeners = []
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        # A worker started with a shell's `&` then stays in the command's tree, where its memory counts.
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if cores:
            os.sched_setaffinity(0, cores)
        if watch:
            seccomp_call, program_hex = watch
            listeners = _install_filter(libc, seccomp_call, bytes.fromhex(program_hex))
    socket.send_fds(channel, [b"."], listeners)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[3], sys.argv[3:])


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as to_parent:
        to_parent.set_inheritable(False)
        try:
            _start(to_parent, **json.loads(sys.argv[2]))
        except OSError as error:
            to_parent.sendall(str(error.errno).encode())
