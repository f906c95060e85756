"""What the trials have shown so far, and which of them leads."""

from dataclasses import dataclass, field, replace
from typing import Any

from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.drivers.optimize.result import Status
from vlaprof.profiler.measure.launch import LaunchResult
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.speedups import in_order

NOISE = 1.04
"""A trial's few requests cannot tell apart two gains that are nearer than this factor."""
HARMLESS = ("malloc", "channels_last")
"""These cost no time to apply, and leave the actions alone."""


@dataclass(frozen=True)
class Candidate:
    """How a trial differs from the original."""

    speedups: frozenset[str] = frozenset()
    threads: int | None = None
    steps: int | None = None

    @property
    def changes(self) -> int:
        return len(self.speedups) + (self.threads is not None) + (self.steps is not None)

    def plus(self, *names: str) -> "Candidate":
        return replace(self, speedups=self.speedups | set(names))

    def without(self, *names: str) -> "Candidate":
        return replace(self, speedups=self.speedups - set(names))

    def includes(self, other: "Candidate") -> bool:
        """Whether the other has changes that can move the actions, and this has all of them."""
        moving = other.speedups - set(HARMLESS)
        if not moving and other.steps is None:
            return False
        return self.speedups >= moving and other.steps in (None, self.steps)

    def settings(self) -> dict[str, Any]:
        values = {"speedups": in_order(self.speedups), "threads": self.threads, "steps": self.steps}
        return {key: value for key, value in values.items() if value}

    def applied_to(self, spec: Spec) -> Spec:
        return spec.changed(**self.settings())


def name_of(settings: dict[str, Any]) -> str:
    """Such as "bf16 + compile + 4 steps"."""
    parts = list(settings.get("speedups", []))
    for noun in ("thread", "step"):
        count = settings.get(f"{noun}s")
        if count:
            parts.append(f"{count} {noun}" if count == 1 else f"{count} {noun}s")
    return " + ".join(parts)


@dataclass(frozen=True)
class Loss:
    status: Status
    reason: str


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    seconds: float
    gain: float | None = None
    """The original's median ÷ this one's."""
    startup_s: float | None = None
    loss: Loss | None = None
    """Set if it cannot win, however the others do."""
    unusable: str | None = None
    """The speed-up that the server could not apply."""
    actions: ActionDifference | None = None
    launch: LaunchResult | None = None
    """Only a trial that could lead is read out, which includes its actions."""


@dataclass
class Findings:
    outcomes: dict[Candidate, Outcome] = field(default_factory=dict)
    """In the order of the trials."""
    not_tried: list[Candidate] = field(default_factory=list)

    def add(self, outcome: Outcome) -> None:
        self.outcomes[outcome.candidate] = outcome

    def unusable(self) -> set[str]:
        """A speed-up that has run in another combination is not given up."""
        refused = {outcome.unusable for outcome in self.outcomes.values() if outcome.unusable}
        ran = {name for outcome in self.outcomes.values() if outcome.gain for name in outcome.candidate.speedups}
        return refused - ran

    def leader(self) -> Outcome | None:
        """The best of those whose actions have passed."""
        return _best([outcome for outcome in self.contenders() if outcome.actions])

    def next_to_confirm(self) -> Outcome | None:
        """Once no leader is left, the confirmation's own test of the actions serves for the others."""
        return self.leader() or _best(self.contenders())

    def could_lead(self, candidate: Candidate, gain: float) -> bool:
        """Whether it is worth the test of its actions."""
        leader = self.leader()
        if gain < NOISE:
            return False
        if leader is None:
            return True
        assert leader.gain and leader.actions
        if gain > leader.gain * NOISE:
            return True
        if gain * NOISE < max(outcome.gain or 0 for outcome in self.contenders() if outcome.actions):
            return False
        if candidate.changes == leader.candidate.changes:
            return leader.actions.rmse > 0
        return candidate.changes < leader.candidate.changes

    def reject(self, outcome: Outcome, loss: Loss) -> None:
        self.add(replace(outcome, loss=loss))

    def contenders(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if not outcome.loss and (outcome.gain or 0) >= NOISE]


def _best(outcomes: list[Outcome]) -> Outcome | None:
    """Among those that are as fast as the fastest, within noise: the fewest changes, then the nearest actions."""
    if not outcomes:
        return None
    highest_gain = max(outcome.gain or 0 for outcome in outcomes)
    fastest = [outcome for outcome in outcomes if (outcome.gain or 0) * NOISE >= highest_gain]
    return min(fastest, key=_preference)


def _preference(outcome: Outcome) -> tuple[int, float, float]:
    rmse = outcome.actions.rmse if outcome.actions else 0.0
    return outcome.candidate.changes, rmse, -(outcome.gain or 0)
