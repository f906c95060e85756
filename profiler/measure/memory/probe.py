"""What a run needs of a source of memory readings, and what those sources share."""

import threading
from collections.abc import Callable

from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.reasons import Reason
from vlaprof.protocols.control import Runtime

# Polling catches the spikes that fall between two readings by process.
POLL_INTERVAL_MS = 2.0


class MemoryProbe:
    """Reads a server's memory over spans of time. No method is called during a request.

    The first span covers loading, and begins with the server's process. This base class reads nothing, and its spans
    hold only the reason for that.
    """

    def __init__(self, absent_reason: Reason | None = None) -> None:
        self._absent_reason = absent_reason

    def watch(self, pid: int) -> None:
        """Begins the first span, for the server with this process ID."""

    def start_span(self) -> None:
        """Begins a new span, which keeps none of the earlier samples and peaks."""

    def sample(self, after_requests: int) -> None:
        """Takes one reading, after this many timed requests."""

    def end_span(self, runtime: Runtime) -> MemorySpan:
        """The span of the samples taken so far. The last sample must be as recent as `runtime`."""
        return MemorySpan(absent_reason=self._absent_reason)

    def set_resting(self, resting: bool) -> None:
        """Polling pauses while the server rests, because a peak on the device would then be another process's."""

    def shows_use(self) -> bool | None:
        """Whether anything has come onto the device since the probe was made. None if the probe cannot tell."""
        return None

    def other_gpus_used(self) -> list[str]:
        """The UUIDs of the GPUs, apart from its own, on which the driver lists the server."""
        return []

    def count_arrivals(self) -> int:
        """The number of processes that came onto the device during the span and cannot be the server."""
        return 0

    def recheck(self, span: MemorySpan) -> MemorySpan:
        """Called once the server has stopped. Marks the span absent if its readings were not the server's after all."""
        return span

    def close(self) -> None:
        """Stops polling."""


class PeakPoller:
    """Takes a reading every few milliseconds on a thread of its own, and keeps the highest."""

    def __init__(self, read_bytes: Callable[[], int | None]) -> None:
        self.peak_bytes: int | None = None
        self.count = 0
        self.is_resting = False
        self._read_bytes = read_bytes
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._poll, name="memory poller", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def fall_from_peak_bytes(self) -> int:
        """How far the reading is now below its peak. The peak then starts again from this reading."""
        with self._lock:
            now_bytes = self._read_bytes() or 0
            peak_bytes = self.peak_bytes or 0
            self.peak_bytes = now_bytes
        return peak_bytes - now_bytes

    def _poll(self) -> None:
        while not self._stopped.wait(POLL_INTERVAL_MS / 1e3):
            with self._lock:
                self._take_reading()

    def _take_reading(self) -> None:
        if self.is_resting:
            return
        reading_bytes = self._read_bytes()
        # A rest may have begun during the reading.
        if reading_bytes is None or self.is_resting:
            return
        self.peak_bytes = max(self.peak_bytes or 0, reading_bytes)
        self.count += 1
