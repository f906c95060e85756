"""What a run needs of a source of memory readings."""

from contextlib import suppress
from typing import Protocol

import psutil

from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.protocols.control import AllocatorStats


class MemoryProbe(Protocol):
    """Its first span, the load, begins with the server's process. No method is called during a request."""

    def watch(self, pid: int) -> None: ...

    def start_span(self) -> None: ...

    def sample(self, after_requests: int) -> None: ...

    def end_span(self, allocator: AllocatorStats | None) -> MemorySpan:
        """Of the samples taken so far, the last of which is as recent as `allocator`."""

    def recheck(self, span: MemorySpan) -> MemorySpan:
        """Once the server has stopped: the span, or its absence if the readings turn out not to be the server's."""

    def close(self) -> None: ...


def process_tree(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []
