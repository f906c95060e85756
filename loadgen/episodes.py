"""Finds out whether a run that ends inside an episode has timed a part that is unlike the whole."""

from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

from vlaprof.loadgen.sender import Sample, Sender

# Latency depends on the place in an episode only if it changes by more than both of these.
_CLEAR_SHARE, _CLEAR_MS = 0.1, 0.5
_COMPARED = 6
_MOST_EXTRA_TIME = 2.0
"""As a multiple of the time that the timed requests took."""


def ends_unlike_whole_episodes(
    sender: Sender, timed: Sequence[Sample], may_finish: bool, between: Callable[[], None]
) -> bool:
    """Call it straight after the timed requests. A change counts only if a reset undoes it, which noise would not."""
    episode = sender.inputs.episode_requests
    if len(timed) % episode == 0 or min(episode, len(timed)) < 2 * _COMPARED:
        return False
    latencies_ms = [sample.request_ms for sample in timed]
    if len(timed) > episode or not _changed_while_timed(latencies_ms):
        rest = episode - sender.sent_since_reset % episode
        if not may_finish or rest > _MOST_EXTRA_TIME * len(timed):
            return False
        timed_p95_ms = _p95(latencies_ms)
        latencies_ms += _send(sender, rest, between)
        if not _differ(timed_p95_ms, _p95(latencies_ms)):
            return False
    sender.reset()
    after_reset_ms = _send(sender, _COMPARED, between)
    starts_ms = _without_the_slowest(latencies_ms[:_COMPARED]) + _without_the_slowest(after_reset_ms)
    ends_ms = _without_the_slowest(latencies_ms[-_COMPARED:])
    is_apart = max(starts_ms) < min(ends_ms) or max(ends_ms) < min(starts_ms)
    return is_apart and _differ(median(starts_ms), median(ends_ms))


def _changed_while_timed(latencies_ms: list[float]) -> bool:
    quarter = len(latencies_ms) // 4
    return _differ(median(latencies_ms[quarter : -2 * quarter]), median(latencies_ms[-quarter:]))


def _send(sender: Sender, count: int, between: Callable[[], None]) -> list[float]:
    latencies_ms = []
    for _ in range(count):
        latencies_ms.append(sender.send_spare().request_ms)
        between()
    return latencies_ms


def _without_the_slowest(latencies_ms: list[float]) -> list[float]:
    """One request of each group may have been disturbed."""
    return sorted(latencies_ms)[:-1]


def _differ(one_ms: float, other_ms: float) -> bool:
    return abs(one_ms - other_ms) > max(_CLEAR_SHARE * min(one_ms, other_ms), _CLEAR_MS)


def _p95(latencies_ms: Sequence[float]) -> float:
    return float(np.percentile(latencies_ms, 95, method="inverted_cdf"))
