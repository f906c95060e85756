"""Keeps a policy's actions for a few fixed observations, so that a faster variant can be held against it."""

from collections.abc import Callable

import numpy as np

from vlaprof.common.errors import PolicyError
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import ActionSample
from vlaprof.profiler.record.reasons import because

_OBSERVATIONS = 3
_SLOW_S = 1.0
_MOST_VALUES = 10_000


def sample_actions(sender: Sender, seed: Callable[[int], None], can_reset: bool, request_s: float) -> ActionSample:
    """The figures have been read by now, so a failure here costs only the sample."""
    shape = sender.validator.shape or (0, 0)
    if shape[0] * shape[1] > _MOST_VALUES:
        return ActionSample(absent_reason=because(Absence.REPLY_TOO_LARGE_TO_KEEP, most_values=_MOST_VALUES))

    def actions_under(first_seed: int, count: int) -> np.ndarray:
        chunks = []
        for number in range(count):
            seed(first_seed + number)
            if can_reset:
                sender.reset()
            sender.send(sender.inputs.example(number, _OBSERVATIONS), sender.timeout_s)
            chunks.append(sender.validator.last.reshape(shape))
        return np.array(chunks)

    sender.pace(None)
    count = 1 if request_s >= _SLOW_S else _OBSERVATIONS
    try:
        seeded = actions_under(first_seed=0, count=count)
        reseeded = actions_under(first_seed=1000, count=count)
        again = actions_under(first_seed=0, count=1)
    except PolicyError as error:
        return ActionSample(absent_reason=because(Absence.POLICY_FAILED_ON_THE_SAMPLE, error=str(error)))
    # Some GPU kernels add in no fixed order.
    repeats = bool(np.abs(again - seeded[:1]).max() <= 1e-3 * np.abs(seeded).max())
    rounded = np.vectorize(lambda value: float(f"{value:.7g}"))
    return ActionSample(seeded=rounded(seeded).tolist(), reseeded=rounded(reseeded).tolist(), repeats=repeats)
