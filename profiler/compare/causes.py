"""Which stage or part of the policy accounts for a change in latency."""

from vlaprof.common.model import Model
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.breakdown import Breakdown

_LEAST_SHARE = 0.3
_LEAST_CHANGE = 0.05


class StageChange(Model):
    name: str
    old_p95_ms: float
    new_p95_ms: float


class PartChange(Model):
    path: str
    old_ms: float
    new_ms: float


def moved_stage(old: Record, new: Record) -> StageChange | None:
    moved_ms = percentile(new.samples.request_ms, 95) - percentile(old.samples.request_ms, 95)
    if not moved_ms:
        return None
    before, after = old.samples.stage_ms, new.samples.stage_ms
    if old.samples.cuda_stage_ms and new.samples.cuda_stage_ms:
        # On the wall clock, a GPU's model time shows in the stage that waits for it.
        before = before | old.samples.cuda_stage_ms
        after = after | new.samples.cuda_stage_ms
    stages = [
        StageChange(name=name, old_p95_ms=percentile(before[name], 95), new_p95_ms=percentile(after[name], 95))
        for name in before
        if name in after
    ]

    def share(stage: StageChange) -> float:
        return (stage.new_p95_ms - stage.old_p95_ms) / moved_ms

    return max((stage for stage in stages if share(stage) >= _LEAST_SHARE), key=share, default=None)


def moved_part(old: Record, new: Record) -> PartChange | None:
    if not old.breakdown or not new.breakdown:
        return None
    before, after = old.breakdown.with_parts_at_the_median(), new.breakdown.with_parts_at_the_median()
    if not before.request_ms or not after.request_ms:
        return None
    moved_ms = after.request_ms - before.request_ms
    if not moved_ms or abs(moved_ms) < _LEAST_CHANGE * before.request_ms:
        return None
    old_ms, new_ms = _times_ms(before), _times_ms(after)
    paths = dict.fromkeys(part.path for part in (*before.parts, *after.parts))
    changes = [PartChange(path=path, old_ms=old_ms.get(path, 0), new_ms=new_ms.get(path, 0)) for path in paths]

    def share(change: PartChange) -> float:
        return (change.new_ms - change.old_ms) / moved_ms

    return max((change for change in changes if share(change) >= _LEAST_SHARE), key=share, default=None)


def _times_ms(breakdown: Breakdown) -> dict[str, float]:
    """With the modules too, since a main part of one side may be only a module of the other."""
    return {row.path: row.ms for row in breakdown.modules} | {part.path: part.ms for part in breakdown.parts}
