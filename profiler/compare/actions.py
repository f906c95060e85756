"""How far two policies' actions are apart on the same observations. It says nothing of task success."""

import numpy as np

from vlaprof.common.model import Model
from vlaprof.profiler.record.record import Record


class ActionDifference(Model):
    """In the actions' own units."""

    rmse: float
    max: float
    rmse_by_dimension: list[float]
    resampling_rmse: float
    """What another seed alone does to OLD's actions."""
    repeatable: bool
    """Whether each policy repeated itself under one seed. If not, `rmse` includes what it draws at random."""

    def exceeds(self, limit: float) -> bool | None:
        """None where random draws could account for the excess."""
        if self.rmse <= limit:
            return False
        return True if self.repeatable or self.rmse > limit + 2 * self.resampling_rmse else None


def action_difference(old: Record, new: Record) -> ActionDifference | str:
    """Or why there is none. Chunks of different lengths are compared over the shorter."""
    before, after = old.samples.actions, new.samples.actions
    if before is None or after is None or not before.seeded or not after.seeded:
        label, lacking = ("OLD", before) if before is None or not before.seeded else ("NEW", after)
        return f"{label} has no sample of its actions. {(lacking and lacking.absent) or 'Measure it again.'}"
    if old.workload.inputs_sha256 != new.workload.inputs_sha256:
        return "The two were sent different observations, so their actions cannot be compared."
    ours, theirs = np.array(before.seeded), np.array(after.seeded)
    if ours.shape[2] != theirs.shape[2]:
        return f"OLD's actions have {ours.shape[2]} dimensions, and NEW's {theirs.shape[2]}."
    count, length = min(len(ours), len(theirs)), min(ours.shape[1], theirs.shape[1])
    error = (theirs[:count, :length] - ours[:count, :length]).reshape(-1, ours.shape[2])
    return ActionDifference(
        rmse=float(np.sqrt(np.mean(error**2))),
        max=float(np.abs(error).max()),
        rmse_by_dimension=np.sqrt(np.mean(error**2, axis=0)).tolist(),
        resampling_rmse=float(np.sqrt(np.mean((np.array(before.reseeded) - ours)[:count, :length] ** 2))),
        repeatable=before.repeats and after.repeats,
    )
