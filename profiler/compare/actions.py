"""How far two policies' actions are apart on the same observations. It says nothing of task success."""

import numpy as np

from vlaprof.common.model import Model
from vlaprof.profiler.record.readings import ActionSample
from vlaprof.profiler.record.record import Record

_LARGEST_ACTION = 1e100
"""The square of a much larger one overflows."""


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
        if self.repeatable or self.rmse > limit + 2 * self.resampling_rmse:
            return True
        return None


def action_difference(old: Record, new: Record) -> ActionDifference | str:
    """Or why there is none. Chunks of different lengths are compared over the shorter."""
    before, after = old.samples.actions, new.samples.actions
    if before is None or not before.seeded:
        return _why_no_sample("OLD", before)
    if after is None or not after.seeded:
        return _why_no_sample("NEW", after)
    if old.workload.inputs_sha256 != new.workload.inputs_sha256:
        return "The two were sent different observations, so their actions cannot be compared."
    old_actions, new_actions = np.array(before.seeded), np.array(after.seeded)
    if max(np.abs(actions).max() for actions in (old_actions, new_actions, before.reseeded)) > _LARGEST_ACTION:
        return "The actions are too large for their difference to be worked out."
    dimensions = old_actions.shape[2]
    if new_actions.shape[2] != dimensions:
        return f"OLD's actions have {dimensions} dimensions, and NEW's {new_actions.shape[2]}."
    observations = min(len(old_actions), len(new_actions))
    horizon = min(old_actions.shape[1], new_actions.shape[1])
    shared = np.s_[:observations, :horizon]
    error = (new_actions[shared] - old_actions[shared]).reshape(-1, dimensions)
    resampling_error = np.array(before.reseeded)[shared] - old_actions[shared]
    return ActionDifference(
        rmse=float(np.sqrt(np.mean(error**2))),
        max=float(np.abs(error).max()),
        rmse_by_dimension=np.sqrt(np.mean(error**2, axis=0)).tolist(),
        resampling_rmse=float(np.sqrt(np.mean(resampling_error**2))),
        repeatable=before.repeats and after.repeats,
    )


def _why_no_sample(label: str, sample: ActionSample | None) -> str:
    reason = sample.absent if sample else None
    return f"{label} has no sample of its actions. {reason or 'Measure it again.'}"
