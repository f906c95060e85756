"""Bounds a run: by an aim of our own, or by a limit that the user gave and that is kept whatever happens."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import median

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.measure.alarm import cut_after
from vlaprof.profiler.measure.allowance import Allowance
from vlaprof.profiler.measure.launch import LaunchResult
from vlaprof.profiler.measure.progress import Progress, TimeLeft, duration
from vlaprof.profiler.record.schema import TimeUp

_LEAST_WRITING_S, _MOST_WRITING_S = 1.0, 3.0
_MARGIN_OF_A_ROUND = 1.15
"""Under the user's limit, a round that overruns is lost."""
_STUCK_FACTOR = 20
_LEAST_STUCK_MS = 5000
_REQUESTS_OF_A_SHORT_RUN = 40
"""With the probes and the warm-up."""


class NoAnswerInTimeError(InputError):
    """The limit was too short, or else the policy hangs. Only its log can tell which, so that is kept."""


@dataclass(frozen=True)
class TimeLimit:
    clock: Clock
    deadline_s: float
    given_s: float | None = None
    """The user's limit. Without one, the deadline is only an aim."""

    @classmethod
    def from_now(cls, clock: Clock, seconds: float) -> "TimeLimit":
        return cls(clock, clock.now_s() + seconds)

    @classmethod
    def of_a_command(cls, clock: Clock, given_s: float | None, aim_s: float, spent_s: float) -> "TimeLimit":
        """`spent_s` is what the command has taken already. Time is kept back for writing and showing the result."""
        if given_s is None:
            return cls.from_now(clock, aim_s)
        # A machine that was slow to start the command is slow to end it.
        writing_s = min(_MOST_WRITING_S, max(_LEAST_WRITING_S, given_s / 15, spent_s / 2))
        return cls(clock, clock.now_s() + given_s - spent_s - writing_s, given_s)

    def after_waiting(self, aim_s: float) -> "TimeLimit":
        """The wait for a device counts against the user's limit, and not against our aim."""
        return self if self.given_s else self.from_now(self.clock, aim_s)

    def left_s(self) -> float:
        return self.deadline_s - self.clock.now_s()

    def enforced(self) -> AbstractContextManager[None]:
        """Raises OutOfTime inside the block, if the limit is the user's."""
        if self.given_s is None:
            return nullcontext()
        return cut_after(self.left_s())

    def allowance(
        self, launches: int = 1, needs_every_launch: bool = False, keeps_its_length: bool = False
    ) -> Allowance | None:
        if self.given_s is None:
            return None
        return Allowance(self.clock, self.deadline_s, launches, needs_every_launch, keeps_its_length)

    def allows_another_round(self, last_round_began_s: float, spared_s: float = 0.0) -> bool:
        """Whether a round as long as the one that has just ended would end in time, if it is spared so much."""
        round_s = self.clock.now_s() - last_round_began_s - spared_s
        if self.given_s:
            round_s *= _MARGIN_OF_A_ROUND
        return round_s <= self.left_s()

    def shown_in(self, progress: Progress, is_open_ended: bool = True) -> Progress:
        """A run that is open-ended may go on until the deadline, though the work that it knows of ends sooner."""

        def time_left(estimate_s: float | None) -> TimeLeft | None:
            until_the_deadline = TimeLeft(max(0.0, self.left_s()), is_the_most=True)
            if estimate_s is None:
                return until_the_deadline if self.given_s else None
            if estimate_s > self.left_s():
                return until_the_deadline if self.given_s else TimeLeft(estimate_s)
            return until_the_deadline if is_open_ended else TimeLeft(estimate_s)

        return progress.timed_by(time_left)

    def time_up(self, unfinished: LaunchResult | None = None) -> TimeUp:
        """For the record of a run that wanted more launches. `unfinished` is one that was cut, and is left out."""
        assert self.given_s
        if unfinished is None:
            return TimeUp(limit_s=self.given_s)
        return TimeUp(
            limit_s=self.given_s,
            unfinished_ms=[round(sample.sent.sample.request_ms, 6) for sample in unfinished.timed],
            cut_request_ms=unfinished.cut_request_ms,
        )

    def too_short(self, launches: Sequence[LaunchResult], last_started: str = "the policy") -> InputError:
        """For a run that finished no launch. These are what it had begun."""
        assert self.given_s
        for launch in launches:
            slowest_ms = max((sample.sent.sample.request_ms for sample in launch.timed), default=math.inf)
            if (launch.cut_request_ms or 0) > max(_STUCK_FACTOR * slowest_ms, _LEAST_STUCK_MS):
                return InputError(
                    f"The time limit of {self.given_s:g} s is over, and the policy may be stuck: {_how_far(launches)}. "
                    f"The slowest before it took {slowest_ms:,.0f} ms. The log may show where it was."
                )
        advice_s = 2 * self.given_s
        for launch in launches:
            latest_ms = [*launch.readings.warmup_ms, *(sample.sent.sample.request_ms for sample in launch.timed)][-3:]
            if latest_ms:
                advice_s = max(advice_s, self.given_s + _REQUESTS_OF_A_SHORT_RUN * median(latest_ms) / 1e3)
        text = message(
            "The time limit of {limit:g} s was too short: {how_far}. Try {--max-time} {advice} or more, or leave "
            "it out.",
            limit=self.given_s,
            how_far=_how_far(launches),
            advice=math.ceil(max(advice_s, 10)),
        )
        if any(launch.readings.first_request_ms is None for launch in launches):
            return NoAnswerInTimeError(
                message("{text} If {who} hangs, its log may show where.", text=text, who=last_started)
            )
        return InputError(text)


def _how_far(launches: Sequence[LaunchResult]) -> str:
    if not launches:
        return "it was over before the policy had been started"
    timed = sum(len(launch.timed) for launch in launches)
    waited_ms = max(launch.cut_request_ms or 0 for launch in launches)
    if waited_ms >= 1e3:
        return f"after {timed} timed requests, the next had been waiting for {duration(waited_ms / 1e3)}"
    if timed:
        return f"it ended the first launch after {timed} timed requests, before the last readings were taken"
    readings = launches[-1].readings
    if readings.first_request_ms is not None:
        return f"nothing had been timed, and the policy had answered {1 + len(readings.warmup_ms)} untimed requests"
    if readings.load_s is not None:
        return f"the policy took {readings.load_s:.1f} s to load, and had not answered its first request"
    return "the policy had not yet loaded and answered"
