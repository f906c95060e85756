"""What a run needs of a source of memory readings, and what those sources share."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.reasons import Reason
from vlaprof.protocols.control import Runtime

POLL_INTERVAL_MS = 2.0


class MemoryProbe:
    """Its first span, the load, begins with the server's process. No method is called during a request.

    This base reads nothing, and gives the reason.
    """

    _poller: "PeakPoller | None" = None

    def __init__(self, absent_reason: Reason | None = None) -> None:
        self._absent_reason = absent_reason

    def watch(self, pid: int) -> None:
        pass

    def start_span(self) -> None:
        pass

    def sample(self, after_requests: int) -> None:
        pass

    def end_span(self, runtime: Runtime) -> MemorySpan:
        """Of the samples taken so far, the last of which is as recent as `runtime`."""
        return MemorySpan(absent_reason=self._absent_reason)

    def set_resting(self, resting: bool) -> None:
        """While the server rests, what the device does is another's."""
        if self._poller:
            self._poller.is_resting = resting

    def shows_use(self) -> bool | None:
        """Whether anything has come onto the device since the probe was made. None where it cannot say."""
        return None

    def other_gpus_used(self) -> list[str]:
        """The UUIDs of the GPUs, apart from its own, on which the driver lists the server."""
        return []

    def count_arrivals(self) -> int:
        """Processes that came onto the device during the span and cannot be the server."""
        return 0

    def recheck(self, span: MemorySpan) -> MemorySpan:
        """Once the server has stopped: the span, or its absence if the readings turn out not to be the server's."""
        return span

    def close(self) -> None:
        pass


def process_and_thread_ids(pid: int) -> frozenset[int]:
    ids: set[int] = set()
    for process in process_tree(pid):
        with suppress(psutil.Error):
            ids |= {process.pid, *(thread.id for thread in process.threads())}
    return frozenset(ids)


def process_tree(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        # A script can serve a policy and start us as well.
        return [process, *(child for child in process.children(recursive=True) if child.pid != os.getpid())]
    return []


class PeakPoller:
    def __init__(self, read_bytes: Callable[[], int | None]) -> None:
        self.peak_bytes: int | None = None
        self.count, self.is_resting = 0, False
        self._read_bytes = read_bytes
        self._stopped, self._reading = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._poll, name="memory poller", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def fall_from_peak_bytes(self) -> int:
        """How far the reading is now below its peak since this was last asked."""
        with self._reading:
            now_bytes = self._read_bytes() or 0
            peak_bytes, self.peak_bytes = self.peak_bytes or 0, now_bytes
        return peak_bytes - now_bytes

    def _poll(self) -> None:
        while not self._stopped.wait(POLL_INTERVAL_MS / 1e3):
            with self._reading:
                if not self.is_resting and (reading := self._read_bytes()) is not None and not self.is_resting:
                    self.peak_bytes = max(self.peak_bytes or 0, reading)
                    self.count += 1
