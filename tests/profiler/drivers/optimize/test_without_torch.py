"""`optimize` on a policy that has no torch, and on the user's own episodes."""

from pathlib import Path

import numpy as np
import pytest

from tests.profiler.drivers.optimize.test_optimize import SHORT, stepped_policy
from tests.support import vlaprof_process
from vlaprof.profiler.drivers.optimize.candidates import Situation, candidates
from vlaprof.profiler.drivers.optimize.findings import Findings, Loss, Outcome


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_one_trial_shows_that_the_speedups_need_torch_and_the_others_are_still_tried(device):
    findings = Findings()
    for candidate in candidates(Situation(device, None, (), None, 2, has_torch=False), findings):
        refused = min(candidate.speedups - {"malloc"}, default=None)
        if refused:
            findings.add(Outcome(candidate, 1, loss=Loss("failed", ""), unusable=refused))
        else:
            findings.add(Outcome(candidate, 1, gain=1))
    first, second = findings.outcomes.values()
    assert first.unusable and second.candidate.speedups == {"malloc"}


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "is_enough"), [(40, True), (31, False)])
def test_episodes_are_long_enough_by_their_steps_and_not_by_their_requests(steps, is_enough):
    Path("episodes").mkdir()
    random = np.random.default_rng(0)
    for number in range(2):
        images = random.integers(0, 255, (steps, 16, 16, 3), dtype=np.uint8)
        np.savez(f"episodes/{number}.npz", top=images, state=random.normal(size=(steps, 4)).astype(np.float32))
    data = ("--device", "cpu", "--episodes", "episodes", "--try-steps", 1)
    result = vlaprof_process("optimize", stepped_policy(), *data, *SHORT, "--launches", 1, "--json").json
    assert result["action_difference"]["recorded_observations"] == 32
    assert result["unseen_observations"] == is_enough
    assert sum("torch" in trial["reason"] for trial in result["trials"]) == 1
