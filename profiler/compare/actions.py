"""How far two policies' actions are apart on the same observations. It says nothing of task success."""

import math
from typing import Literal

import numpy as np

from vlaprof.common.model import Model
from vlaprof.profiler.compare import noise
from vlaprof.profiler.compare.noise import BeyondNoise, Draws
from vlaprof.profiler.record.readings import ActionSample
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.spec.rules import LEAST_ACTION_SAMPLES
from vlaprof.protocols.protocol import DEFAULT_INSTRUCTION

_LARGEST_ACTION = 1e50
"""The fourth power of a much larger one overflows."""

Finding = Literal["within", "within_noise", "exceeds", "too_few_observations", "too_much_noise"]
"""How a difference stands to a limit. The first two pass, and the last two neither pass nor fail."""


class ActionDifference(Model):
    """In the actions' own units. Observations and dimensions are counted from 0."""

    rmse: float
    max: float
    observations: int
    recorded_observations: int
    """How many of them are from the user's episodes or frames."""
    generated_instructions: bool = False
    """Whether the instructions were vlaprof's own, since the user stated none and gave no episodes."""
    worst_observation: int
    worst_observation_rmse: float
    worst_dimension: int
    worst_dimension_rmse: float
    rmse_by_dimension: list[float]
    spread: float
    """The standard deviation of OLD's actions about each dimension's own mean, pooled over the dimensions."""
    resampling_rmse: float
    """What another seed alone does to OLD's actions."""
    new_resampling_rmse: float
    repeatable: bool
    """Whether each policy repeated itself under one seed."""
    noise_differs: bool
    """Whether both draw noise, and not the same. `rmse` then includes it."""
    beyond_noise: BeyondNoise | None
    """Given where the noise differs and there are enough observations. It is then what a limit is held against."""

    def against(self, limit: float) -> Finding:
        if self.rmse <= limit:
            finding: Finding = "within"
        elif self.noise_differs:
            finding = self._allowing_for_noise(limit)
        else:
            finding = "exceeds"
        if finding != "exceeds" and self.observations < LEAST_ACTION_SAMPLES:
            return "too_few_observations"
        return finding

    def _allowing_for_noise(self, limit: float) -> Finding:
        beyond = self.beyond_noise
        if beyond is None:
            return "exceeds" if self.rmse > limit + 4 * self.resampling_rmse else "too_much_noise"
        if beyond.low > limit:
            return "exceeds"
        # What could have gone unseen must be less than a single draw of OLD strays from its own mean.
        shows_no_difference = beyond.low == 0 and beyond.high <= self.resampling_rmse / math.sqrt(2)
        if beyond.high <= limit or shows_no_difference:
            return "within_noise"
        return "too_much_noise"

    def exceeds(self, limit: float) -> bool | None:
        """None where it cannot be told. `against` says why."""
        finding = self.against(limit)
        if finding in ("too_few_observations", "too_much_noise"):
            return None
        return finding == "exceeds"


def action_difference(old: Record, new: Record) -> ActionDifference | str:
    """Or why there is none."""
    before, after = old.samples.actions, new.samples.actions
    if before is None or not before.seeded:
        return _why_no_sample("OLD", before)
    if after is None or not after.seeded:
        return _why_no_sample("NEW", after)
    if (before.observation_seed is None) != (after.observation_seed is None):
        return "An earlier release kept one side's actions for other observations. Measure that side again."
    if old.workload.inputs_sha256 != new.workload.inputs_sha256 or before.observation_seed != after.observation_seed:
        return "The two were sent different observations, so their actions cannot be compared."
    difference = difference_of_samples(before, after)
    if isinstance(difference, str):
        return difference
    states_no_instruction = list(old.protocol.instructions()) == [DEFAULT_INSTRUCTION]
    return difference.changed(generated_instructions=states_no_instruction and old.workload.replay is None)


def difference_of_samples(before: ActionSample, after: ActionSample) -> ActionDifference | str:
    """Chunks, and series of observations, of different lengths are compared over the shorter."""
    old, new = (Draws(np.array(each.seeded), np.array(each.reseeded)) for each in (before, after))
    if max(np.abs(actions).max() for actions in (*old, *new)) > _LARGEST_ACTION:
        return "The actions are too large for their difference to be worked out."
    if old.seeded.shape[2] != new.seeded.shape[2]:
        return f"OLD's actions have {old.seeded.shape[2]} dimensions, and NEW's {new.seeded.shape[2]}."
    observations, horizon, _ = np.minimum(old.seeded.shape, new.seeded.shape).tolist()
    old_actions = old.seeded[:observations, :horizon]
    error = new.seeded[:observations, :horizon] - old_actions
    by_observation = np.sqrt(np.mean(error**2, axis=(1, 2)))
    by_dimension = np.sqrt(np.mean(error**2, axis=(0, 1)))

    old, new = (_drawn_twice(side, observations, horizon) for side in (old, new))
    repeatable = before.repeats and after.repeats
    both_draw_noise = old.moves.any() and new.moves.any() and len(old.seeded) == len(new.seeded)
    noise_differs = bool(both_draw_noise) and not (repeatable and noise.share_their_noise(old, new))
    can_allow_for_noise = noise_differs and len(old.seeded) >= noise.LEAST_OBSERVATIONS
    return ActionDifference(
        rmse=_root_mean_square(error),
        max=float(np.abs(error).max()),
        observations=observations,
        recorded_observations=min(observations, before.recorded_observations),
        worst_observation=int(by_observation.argmax()),
        worst_observation_rmse=float(by_observation.max()),
        worst_dimension=int(by_dimension.argmax()),
        worst_dimension_rmse=float(by_dimension.max()),
        rmse_by_dimension=by_dimension.tolist(),
        spread=_root_mean_square(old_actions.std(axis=(0, 1))),
        resampling_rmse=_root_mean_square(old.moves),
        new_resampling_rmse=_root_mean_square(new.moves),
        repeatable=repeatable,
        noise_differs=noise_differs,
        beyond_noise=noise.beyond_noise(old, new) if can_allow_for_noise else None,
    )


def _drawn_twice(draws: Draws, observations: int, horizon: int) -> Draws:
    shared = np.s_[: min(observations, len(draws.reseeded)), :horizon]
    return Draws(draws.seeded[shared], draws.reseeded[shared])


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _why_no_sample(label: str, sample: ActionSample | None) -> str:
    reason = sample.absent if sample else None
    return f"{label} has no sample of its actions. {reason or 'Measure it again.'}"
