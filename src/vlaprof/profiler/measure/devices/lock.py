"""Keeps two runs from measuring on one GPU at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.protocols.errors import InputError

# Not TMPDIR, which differs between users and between a scheduler's jobs.
LOCK_FOLDER = Path("/tmp")


@contextmanager
def exclusive(target: Target, on_wait: Callable[[], None]) -> Iterator[None]:
    """The kernel drops the lock with its process, so a killed run leaves none behind."""
    if not target.is_gpu:
        yield
        return
    name = (target.device.uuid or "gpu").replace("/", "-")
    lock = FileLock(LOCK_FOLDER / f"vlaprof-{name}.lock", mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire(poll_interval=0.5)
    except OSError as error:
        raise InputError(f"Cannot take the GPU's lock {lock.lock_file}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
