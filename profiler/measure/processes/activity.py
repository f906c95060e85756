"""Whether a server works while it has no request."""

import time
from contextlib import suppress

import psutil

from vlaprof.profiler.measure.processes.tree import process_tree

# A runtime's threads spin for a moment after their last operator.
_SETTLING_S = 0.3
_WATCHING_S = 0.3


def cores_used_at_rest(pid: int) -> float:
    time.sleep(_SETTLING_S)
    began_s = time.monotonic()
    before_s = _cpu_time_s(pid)
    time.sleep(_WATCHING_S)
    return max(0.0, _cpu_time_s(pid) - before_s) / (time.monotonic() - began_s)


def _cpu_time_s(pid: int) -> float:
    total_s = 0.0
    for process in process_tree(pid):
        with suppress(psutil.Error):
            times = process.cpu_times()
            total_s += times.user + times.system
    return total_s
