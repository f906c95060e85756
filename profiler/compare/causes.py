"""Which stage or part of the policy accounts for a change in latency."""

from vlaprof.common.model import Model
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.statistics import percentile


class StageChange(Model):
    name: str
    old_p95_ms: float
    new_p95_ms: float


class PartChange(Model):
    path: str
    old_ms: float
    new_ms: float


def moved_stage(old: Record, new: Record) -> StageChange | None:
    # On the wall clock, a GPU's model time shows in the stage that waits for it.
    on_cuda = old.samples.cuda_stage_ms and new.samples.cuda_stage_ms
    before, after = ({**r.samples.stage_ms, **(r.samples.cuda_stage_ms if on_cuda else {})} for r in (old, new))
    moved_ms = percentile(new.samples.request_ms, 95) - percentile(old.samples.request_ms, 95)
    stages = [
        StageChange(name=name, old_p95_ms=percentile(before[name], 95), new_p95_ms=percentile(after[name], 95))
        for name in before
        if name in after and moved_ms
    ]

    def share(stage: StageChange) -> float:
        return (stage.new_p95_ms - stage.old_p95_ms) / moved_ms

    return max((stage for stage in stages if share(stage) >= 0.3), key=share, default=None)


def moved_part(old: Record, new: Record) -> PartChange | None:
    if not (old.breakdown and old.breakdown.request_ms and new.breakdown and new.breakdown.request_ms):
        return None
    times_ms = [
        {row.path: row.ms for row in found.modules} | {part.path: part.ms for part in found.parts}
        for found in (old.breakdown, new.breakdown)
    ]
    if abs(moved_ms := new.breakdown.request_ms - old.breakdown.request_ms) < 0.05 * old.breakdown.request_ms:
        return None
    paths = dict.fromkeys(part.path for part in (*old.breakdown.parts, *new.breakdown.parts))
    changes = [
        PartChange(path=path, old_ms=times_ms[0].get(path, 0), new_ms=times_ms[1].get(path, 0)) for path in paths
    ]

    def share(change: PartChange) -> float:
        return (change.new_ms - change.old_ms) / moved_ms

    return max((change for change in changes if share(change) >= 0.3), key=share, default=None)
