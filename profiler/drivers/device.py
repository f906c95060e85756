"""Keeps a GPU for one driver."""

from collections.abc import Iterator
from contextlib import contextmanager

from vlaprof.profiler.measure.devices.selection import exclusive
from vlaprof.profiler.measure.devices.sensors import look_for_other_processes
from vlaprof.profiler.measure.launch import Subject
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.schema import OtherProcesses


@contextmanager
def holding_the_device(subject: Subject, progress: Progress) -> Iterator[OtherProcesses | None]:
    """No other run of ours can use the GPU inside the block. Gives the processes that are on it already."""
    target = subject.deployment.target
    with exclusive(target, lambda: progress.phase("Waiting for another run to leave the GPU")):
        if target.gpu is None:
            yield None
        else:
            yield look_for_other_processes(target.gpu, subject.spec.shared_gpu, subject.deployment.server_ids)
