"""Sorts comparable records into lines, and finds where a line jumps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise

from vlaprof.profiler.record.figures import L95, Headline, M
from vlaprof.profiler.record.schema import Interval
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.report.step_names import Unit

_JUMP_RATIO = 1.11


@dataclass(frozen=True)
class Line:
    """Records that differ in nothing but the step. Without steps, one checkpoint that was measured again and again."""

    subject: str
    """The training run, or else the records' name."""
    traits: dict[str, str]
    """All else that its records share, and that those of another line may not."""
    unit: Unit | None
    """None for a line along the time of measuring."""
    digests: list[Digest]
    """In the line's order."""

    def place(self, digest: Digest) -> int | datetime:
        if self.unit is None or digest.lineage.step is None:
            return digest.created
        return digest.lineage.step.number

    @property
    def order_is_known(self) -> bool:
        """Steps that go against their epochs begin again in each epoch, or come from two runs."""
        steps = [digest.lineage.step for digest in self.digests]
        epochs = [step.epoch for step in steps if step and step.epoch is not None]
        return self.unit is None or all(earlier <= later for earlier, later in pairwise(epochs))


@dataclass(frozen=True)
class Jump:
    headline: Headline
    line: Line
    before: Digest
    after: Digest

    @property
    def growth(self) -> float:
        return value_of(self.headline, self.after) / value_of(self.headline, self.before) - 1

    @property
    def is_unsure(self) -> bool:
        """Whether the earlier figure's interval has no upper end."""
        return interval_of(self.headline, self.before)[1] is None

    @property
    def machine_warnings(self) -> list[str]:
        """Why the later L95 may be the machine's doing, and not the policy's."""
        return self.after.machine_warnings if self.headline is L95 else []

    @property
    def other_changes(self) -> list[str]:
        """Only a line along time can have any."""
        return differing_keys([self.before.lineage.software, self.after.lineage.software])


def lines_of(digests: Sequence[Digest]) -> list[Line]:
    """Takes comparable records, oldest first."""
    numbers_by_unit = defaultdict(set)
    for digest in digests:
        if digest.lineage.step:
            numbers_by_unit[digest.lineage.step.unit].add(digest.lineage.step.number)
    lines: dict[object, Line] = {}
    for digest in digests:
        step = digest.lineage.step
        if step and len(numbers_by_unit[step.unit]) > 1:
            line = Line(step.run, digest.lineage.setup | digest.lineage.software, step.unit, digests=[])
        else:
            line = Line(digest.name, _traits_along_time(digest), unit=None, digests=[])
        key = (line.subject, line.unit, frozenset(line.traits.items()))
        lines.setdefault(key, line).digests.append(digest)
    for line in lines.values():
        line.digests.sort(key=line.place)
    return sorted(lines.values(), key=lambda line: line.subject)


def _traits_along_time(digest: Digest) -> dict[str, str]:
    """Without the software, since a change of that is what measuring again is meant to show."""
    lineage = digest.lineage
    traits = {"training run": lineage.stated_run, "checkpoint": lineage.checkpoint, **lineage.setup}
    return {name: value for name, value in traits.items() if value is not None}


def differing_keys(mappings: Sequence[Mapping[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if len({mapping.get(key) for mapping in mappings}) > 1]


def jumps_of(line: Line) -> list[Jump]:
    if not line.order_is_known:
        return []
    return [*_jumps_in(L95, line), *_jumps_in(M, line)]


def _jumps_in(headline: Headline, line: Line) -> list[Jump]:
    """Where a step was measured several times, every one of them must show the jump, and the least is given."""
    measured = [digest for digest in line.digests if headline.value(digest.summary)]
    places = [list(repeats) for _, repeats in groupby(measured, key=line.place)]
    if not places:
        return []

    def value(digest: Digest) -> float:
        return value_of(headline, digest)

    jumps = []
    earlier = places[0]
    for later in places[1:]:
        highest_before = max(earlier, key=value)
        if all(_is_clearly_above(headline, old, new) for old in earlier for new in later):
            jumps.append(Jump(headline, line, highest_before, min(later, key=value)))
        elif max(map(value, later)) > _JUMP_RATIO * value(highest_before):
            # It may have jumped here. If the next were held against this one, that would never show.
            continue
        earlier = later
    return jumps


def _is_clearly_above(headline: Headline, old: Digest, new: Digest) -> bool:
    old_value = value_of(headline, old)
    _, old_high = interval_of(headline, old)
    new_low, _ = interval_of(headline, new)
    return new_low is not None and new_low > max(_JUMP_RATIO * old_value, old_high or old_value)


def value_of(headline: Headline, digest: Digest) -> float:
    value = headline.value(digest.summary)
    assert value is not None
    return value


def interval_of(headline: Headline, digest: Digest) -> Interval:
    if headline is L95:
        return digest.summary.latency_p95_interval_ms
    value = value_of(headline, digest)
    return value, value
