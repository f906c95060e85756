"""The pairs of launches that an `ab`, or the confirmation of `optimize`, has measured so far."""

import secrets
from dataclasses import dataclass, field

from vlaprof.profiler.drivers.pair import Contender, Outlook, Pair, measure_pair
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchResult, Subject
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.schema import OtherProcesses, Pairing, TimeUp
from vlaprof.profiler.spec.rules import Rules

OLD, NEW = "OLD", "NEW"


@dataclass(frozen=True)
class Pairs:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    pairs: tuple[Pair, ...] = ()

    @property
    def fit_together(self) -> bool:
        return all(pair.together for pair in self.pairs)

    def measure_the_next(
        self, old: Subject, new: Subject, rules: Rules, progress: Progress, outlook: Outlook | None = None
    ) -> Pair:
        outlook = outlook or Outlook()
        old_side = Contender(old, self.launches(OLD), is_old=True, outlook=outlook)
        new_side = Contender(new, self.launches(NEW), is_old=False, outlook=outlook)
        return measure_pair(old_side, new_side, self.fit_together, rules, progress)

    def with_another(self, pair: Pair) -> "Pairs":
        return Pairs(self.id, (*self.pairs, pair))

    def launches(self, label: str) -> list[LaunchResult]:
        return [pair.launches[label] for pair in self.pairs if label in pair.launches]

    def measurement(
        self, label: str, others: OtherProcesses | None = None, time_up: TimeUp | None = None
    ) -> Measurement:
        return Measurement(
            self.launches(label), others, Pairing(id=self.id, together=self.fit_together), time_up=time_up
        )
