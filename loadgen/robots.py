"""Several robots against one server, each with its own connection and its own schedule.

Independent robots are not in step. Each starts at a random phase, and their clocks differ by up to 2%, so in the
course of a run they meet in every relation: now spread out, now all at once.
"""

import itertools
import math
import queue
import random
import threading
import time
from collections.abc import Generator, Sequence
from dataclasses import replace

from vlaprof.loadgen.sender import Sender, SentRequest

CLOCK_SPREAD = 0.02
_UNTIMED_PERIODS = 2


class Fleet:
    def __init__(self, senders: Sequence[Sender], rate_hz: float, requests: int, seed: int) -> None:
        self._senders = senders
        self._period_s = 1 / rate_hz
        self._requests = requests
        self._random = random.Random(seed)
        self._tickets = itertools.count()
        self._done: queue.SimpleQueue[SentRequest | BaseException] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self._untimed_by_robot = [0] * len(senders)

    def run(self) -> Generator[SentRequest, None, None]:
        """The robots go on until the last timed reply has come, so that it meets the same load as the rest."""
        start_s = time.perf_counter() + 0.05
        threads = [self._start_robot(robot, start_s) for robot in range(len(self._senders))]
        try:
            for _ in range(self._requests):
                result = self._done.get()
                if isinstance(result, BaseException):
                    raise result
                yield result
        finally:
            self._stopped.set()
        for thread in threads:
            thread.join()

    def untimed_requests(self) -> int:
        """Those that the robots sent before and after the timed ones."""
        return sum(self._untimed_by_robot)

    def _start_robot(self, robot: int, start_s: float) -> threading.Thread:
        count = len(self._senders)
        # The clocks' errors are spread evenly from the slowest to the fastest.
        drift = CLOCK_SPREAD * (2 * robot + 1 - count) / max(1, count - 1)
        first_s = start_s + self._random.random() * self._period_s
        period_s = self._period_s / (1 + drift)
        thread = threading.Thread(target=self._drive, args=(robot, first_s, period_s), name="robot", daemon=True)
        thread.start()
        return thread

    def _drive(self, robot: int, first_s: float, period_s: float) -> None:
        try:
            self._send_until_stopped(robot, first_s, period_s)
        except BaseException as error:
            self._done.put(error)

    def _send_until_stopped(self, robot: int, first_s: float, period_s: float) -> None:
        sender = self._senders[robot]
        first_index = robot * math.ceil(self._requests / len(self._senders))
        replied_s = 0.0
        for number in itertools.count():
            index = first_index + number - _UNTIMED_PERIODS
            is_warming_up = number < _UNTIMED_PERIODS
            if is_warming_up:
                observation = sender.inputs.warmup(first_index + number + 1000)
            else:
                observation = sender.inputs.timed(index)
            if sender.reset_if_due():
                replied_s = time.perf_counter()
            due_s = first_s + number * period_s
            if self._stopped.wait(max(0.0, due_s - time.perf_counter())):
                return
            is_timed = not is_warming_up and next(self._tickets) < self._requests
            sent_s = time.perf_counter()
            sample = sender.send(observation, sender.timeout_s)
            if is_timed:
                late_ms = max(0.0, sent_s - due_s) * 1e3
                own_delay_ms = max(0.0, sent_s - max(due_s, replied_s)) * 1e3
                self._done.put(SentRequest(replace(sample, late_ms=late_ms), index, robot, own_delay_ms))
            else:
                self._untimed_by_robot[robot] += 1
            replied_s = time.perf_counter()
