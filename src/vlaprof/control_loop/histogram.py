"""A distribution of times in bounded memory."""

import math
from collections import Counter

from vlaprof.control_loop.result import Distribution

_STEP = math.log(1.02)


class Histogram:
    def __init__(self) -> None:
        self.count = 0
        self.total_ns = 0
        self._total_of_squares = 0
        self._least_ns = math.inf
        self._most_ns = 0
        self._counts: Counter[int] = Counter()

    def add(self, time_ns: int) -> None:
        self.count += 1
        self.total_ns += time_ns
        self._total_of_squares += time_ns**2
        self._least_ns = min(self._least_ns, time_ns)
        self._most_ns = max(self._most_ns, time_ns)
        self._counts[round(math.log(max(time_ns, 1)) / _STEP)] += 1

    def standard_deviation_ms(self) -> float:
        # In whole numbers, so that a day of nearly equal ticks loses nothing to rounding.
        return math.sqrt(self.count * self._total_of_squares - self.total_ns**2) / self.count / 1e6

    def distribution(self) -> Distribution | None:
        if not self.count:
            return None
        ranks = [math.ceil(self.count * percent / 100) for percent in (50, 95, 99)]
        percentiles_ms = []
        seen = 0
        for bucket, count in sorted(self._counts.items()):
            seen += count
            while ranks and seen >= ranks[0]:
                ranks.pop(0)
                time_ns = min(max(math.exp(bucket * _STEP), self._least_ns), self._most_ns)
                percentiles_ms.append(time_ns / 1e6)
        p50_ms, p95_ms, p99_ms = percentiles_ms
        return Distribution(self.count, self.total_ns / 1e6, p50_ms, p95_ms, p99_ms, self._most_ns / 1e6)
