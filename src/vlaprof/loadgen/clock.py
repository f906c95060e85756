"""Time, as a seam: tests drive the loops with a clock of their own."""

import time


class Clock:
    def now_s(self) -> float:
        return time.perf_counter()

    def sleep_until(self, time_s: float) -> None:
        time.sleep(max(0.0, time_s - self.now_s()))
