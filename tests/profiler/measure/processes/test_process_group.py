"""How a child's end is reported."""

import subprocess

import pytest

from vlaprof.common.errors import OutOfMemoryError, PolicyError
from vlaprof.profiler.measure.processes.process_group import GuardedProcess


@pytest.mark.parametrize(
    ("script", "error_type", "start"),
    [
        ("kill -KILL $$", OutOfMemoryError, "The child was killed (SIGKILL)"),
        ("kill -TERM $$", PolicyError, "The child crashed (Terminated, signal 15)."),
        ("exit 7", PolicyError, "The child exited with code 7."),
    ],
)
def test_only_sigkill_is_taken_for_a_lack_of_memory(script, error_type, start):
    child = GuardedProcess(["sh", "-c", script], {}, stdin=subprocess.DEVNULL)
    try:
        error = child.exit_error("The child", wait_s=30)
    finally:
        child.stop()
    assert type(error) is error_type
    assert str(error).startswith(start)


def test_a_running_child_has_no_exit_error():
    child = GuardedProcess(["sleep", "30"], {}, stdin=subprocess.DEVNULL)
    try:
        assert child.exit_error("The child", wait_s=0) is None
    finally:
        child.stop()
