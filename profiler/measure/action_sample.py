"""Keeps a policy's actions for some fixed observations, so that a faster variant can be held against it."""

from collections.abc import Callable

import numpy as np

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import ActionSample
from vlaprof.profiler.record.reasons import because

# A plain run keeps this many actions, and only one if a request is slow.
_FEW = 3
_SLOW_S = 1.0
_MOST_VALUES = 10_000
_OTHER_SEED = 1000


def usual_count(request_s: float) -> int:
    """Of observations, where no limit on the actions has to be judged."""
    return 1 if request_s >= _SLOW_S else _FEW


def sampling_s(count: int | None, request_s: float) -> float:
    """The longest that it should take."""
    return (2 * (count or usual_count(request_s)) + 1) * request_s


def sample_actions(
    sender: Sender,
    seed: Callable[[int], None],
    can_reset: bool,
    count: int,
    expects_shared_noise: bool,
    advance: Callable[[int, int], None],
) -> ActionSample:
    """The figures have been read by now, so a failure here costs only the sample.

    A whole pass under a second seed serves only to allow for noise that the other side does not share. Without it, such
    noise counts as a difference.
    """
    shape = sender.validator.shape or (0, 0)
    if shape[0] * shape[1] > _MOST_VALUES:
        return ActionSample(absent_reason=because(Absence.REPLY_TOO_LARGE_TO_KEEP, most_values=_MOST_VALUES))

    def actions_for(numbers: range, first_seed: int) -> list[np.ndarray]:
        chunks = []
        for number in numbers:
            observation = sender.inputs.example(number)
            seed(first_seed + number)
            if can_reset:
                sender.reset()
            sender.send(observation, sender.timeout_s)
            chunks.append(sender.validator.last.reshape(shape))
            if len(numbers) > _FEW:
                advance(number + 1, count)
        return chunks

    sender.pace(None)
    few = min(count, _FEW)
    try:
        seeded = actions_for(range(count), first_seed=0)
        reseeded = actions_for(range(few), _OTHER_SEED)
        if np.array_equal(reseeded, seeded[:few]):
            repeats = True
        else:
            repeats = _repeats(seeded[0], reseeded[0], again=actions_for(range(1), first_seed=0)[0])
            if not (repeats and expects_shared_noise):
                reseeded += actions_for(range(few, count), _OTHER_SEED)
    except PolicyError as error:
        return ActionSample(absent_reason=because(Absence.POLICY_FAILED_ON_THE_SAMPLE, error=str(error)))
    except InputError as error:
        return ActionSample(absent_reason=because(Absence.SAMPLE_OBSERVATION_UNREADABLE, error=str(error)))
    rounded = np.vectorize(lambda value: float(f"{value:.8g}"))
    return ActionSample(
        seeded=rounded(seeded).tolist(),
        reseeded=rounded(reseeded).tolist(),
        repeats=repeats,
        observation_seed=sender.inputs.seed,
        recorded_observations=min(count, sender.inputs.recorded_examples()),
    )


def _repeats(first: np.ndarray, reseeded: np.ndarray, again: np.ndarray) -> bool:
    """Some GPU kernels add in no fixed order, so it is enough to be far nearer than under another seed."""
    return bool(np.abs(again - first).max() <= 0.05 * np.abs(reseeded - first).max())
