"""Where a policy's replies came from, with the probes that showed it."""

from typing import Literal

from pydantic import NonNegativeInt

from vlaprof.common.model import Model

Origin = Literal[
    "model", "declared", "unknown", "emptied_queue", "queue", "background", "cache", "maybe_queue", "maybe_background"
]
ProbeName = Literal["alternation", "replay", "reset", "search", "pause", "activity"]


class Probe(Model):
    """One test, with the untimed requests that it sent."""

    name: ProbeName
    varied: Literal["view", "state"] | None = None
    """What differed between its two observations: only the images, or the state too."""
    outcome: str
    work_ms: list[float] = []
    """Of each request: the model's time where the server gives it, and otherwise the round trip."""
    reply_moves: list[float] = []
    """How far each reply was from the one before."""
    busy_threads: NonNegativeInt | None = None
    """For `activity`: the policy's threads that were at work just after a reply."""
    busy_cores: float | None = None
    """For `activity`: the CPU time that the server used while it had no request."""


class Replies(Model):
    """Where the timed replies came from."""

    origin: Origin
    """`model` if each was shown to follow its own observation, and `declared` if the user said so.

    `unknown` if nothing showed that, and nothing suggested otherwise. A `maybe` means that something did.
    An `emptied_queue` was reset before every request.
    """
    queue_period: int | None = None
    repeats: NonNegativeInt = 0
    """How many were the same as the one before."""
    probes: list[Probe] = []
    """Only a policy's first launch has them."""
