"""Sends untimed requests until latency is steady."""

from collections.abc import Callable
from statistics import median

from vlaprof.loadgen.sender import Sender

EXTRA_TIME_S = 30.0
_STEADY_SHARE = 0.05
_STEADY_FLOOR_MS = 0.2
_LONGEST_WINDOW = 10


def warm_up(sender: Sender, least_requests: int, between: Callable[[], None]) -> bool:
    """Whether the medians of the last two windows came to agree. Under 4 requests cannot show that."""
    window = min(_LONGEST_WINDOW, least_requests // 2)
    latencies_ms = []
    for _ in range(least_requests):
        latencies_ms.append(sender.send_untimed().request_ms)
        between()
    if window < 2:
        return False
    deadline_s = sender.clock.now_s() + EXTRA_TIME_S
    while not _is_steady(latencies_ms, window):
        if sender.clock.now_s() >= deadline_s:
            return False
        latencies_ms.append(sender.send_untimed().request_ms)
        between()
    return True


def _is_steady(latencies_ms: list[float], window: int) -> bool:
    earlier_ms, later_ms = median(latencies_ms[-2 * window : -window]), median(latencies_ms[-window:])
    return abs(earlier_ms - later_ms) <= max(_STEADY_SHARE * later_ms, _STEADY_FLOOR_MS)
