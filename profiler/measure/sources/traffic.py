"""Who sends the requests: one robot, or several at once."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.loadgen.robots import Fleet
from vlaprof.loadgen.sender import Sample, Sender, SentRequest, send_timed
from vlaprof.profiler.measure.sources.route import Route
from vlaprof.profiler.spec.values import MOST_ROBOTS

Robots = int | Literal["auto"] | None
"""As the setting has it."""


class Traffic(ABC):
    robots: int
    rate_hz: float | None
    """Of each robot. None for requests sent back to back."""
    is_in_order: bool
    """Whether the policy gets the observations one after the other, as in an episode."""

    @abstractmethod
    def send(self, sender: Sender, route: Route, requests: int, seed: int) -> Generator[SentRequest, None, None]:
        """Once it is exhausted, no request is under way."""

    def untimed_requests(self) -> int:
        """How many `send` has sent besides those that it gave."""
        return 0


@dataclass(frozen=True)
class OneRobot(Traffic):
    rate_hz: float | None
    robots = 1
    is_in_order = True

    def send(self, sender: Sender, route: Route, requests: int, seed: int) -> Generator[SentRequest, None, None]:
        samples = send_timed(sender, self.rate_hz)
        for index in range(requests):
            yield SentRequest(next(samples), index)


class SeveralRobots(Traffic):
    rate_hz: float
    is_in_order = False

    def __init__(self, rate_hz: float, robots: int) -> None:
        self.rate_hz = rate_hz
        self.robots = robots
        self._fleet: Fleet | None = None

    def send(self, sender: Sender, route: Route, requests: int, seed: int) -> Generator[SentRequest, None, None]:
        # The fleet keeps each robot's schedule itself.
        sender.pace(None)
        senders = [sender]
        for _ in range(self.robots - 1):
            senders.append(Sender(route.another_client(), sender.inputs, sender.clock, sender.timeout_s))
        self._fleet = Fleet(senders, self.rate_hz, requests, seed)
        yield from self._fleet.run()

    def untimed_requests(self) -> int:
        return self._fleet.untimed_requests() if self._fleet else 0


def rate_of_each_robot_hz(
    robots: Robots, given_hz: float | None, control_hz: float | None, executed: int
) -> float | None:
    """Without a given rate, a robot asks again when it has executed its actions."""
    if given_hz is None and robots is not None and control_hz:
        return control_hz / executed
    return given_hz


def warmup_rate_hz(robots: Robots, rate_hz: float | None) -> float | None:
    """Several robots leave a server few pauses, so for them it is warmed up back to back."""
    return rate_hz if robots in (None, 1) else None


def refuse_a_shared_queue(robots: Robots) -> None:
    if robots not in (None, 1):
        raise InputError(
            message(
                "The policy answers from an action queue, which several robots would take each other's actions from. "
                "For {--robots}, have it return a fresh chunk for every request."
            )
        )


def choose_traffic(robots: Robots, rate_hz: float | None, warmup: Sequence[Sample]) -> Traffic:
    """With `auto`, there are as many robots as the warm-up's speed could serve."""
    if robots is None or rate_hz is None:
        return OneRobot(rate_hz)
    if robots == "auto":
        request_s = median(sample.request_ms for sample in warmup[-10:]) / 1e3
        robots = max(1, min(MOST_ROBOTS, int(1 / rate_hz / request_s)))
    if robots == 1:
        return OneRobot(rate_hz)
    return SeveralRobots(rate_hz, robots)
