"""What the search makes of actions that carry noise."""

import numpy as np
import pytest

import vlaprof as api
from tests.profiler.compare.test_actions import MEANS, sample
from tests.profiler.drivers.optimize.test_optimize import LOAD
from tests.support import write_policy
from vlaprof.profiler.compare.actions import difference_of_samples
from vlaprof.profiler.drivers.optimize.findings import Candidate
from vlaprof.profiler.drivers.optimize.judging import ActionScale, loss_by_the_actions
from vlaprof.profiler.record.readings import ActionSample


@pytest.mark.parametrize("limit", [0.001, 0.005, 0.01])
def test_a_variant_beyond_the_limit_cannot_win_by_hiding_in_the_noise(limit):
    differences = [
        difference_of_samples(sample(seed), sample(seed + 1000, MEANS * (1 + 1.5 * limit), repeats=False))
        for seed in range(20)
    ]
    assert all(loss_by_the_actions(difference, limit).status == "actions_differ" for difference in differences)
    hidden = next(difference for difference in differences if difference.against(limit) == "within_noise")
    reason = loss_by_the_actions(hidden, limit).reason
    assert "could hide" in reason and "global generator" in reason


def test_other_noise_passes_where_the_limit_is_shown_to_be_kept():
    difference = difference_of_samples(sample(0), sample(1, repeats=False))
    assert difference.rmse > 0.06 and loss_by_the_actions(difference, 0.06) is None


def test_other_noise_counts_as_a_difference_without_the_second_pass():
    old, new = (each.changed(reseeded=each.reseeded[:3]) for each in (sample(0), sample(1)))
    assert loss_by_the_actions(difference_of_samples(old, new), 0.06).status == "actions_differ"
    assert loss_by_the_actions(difference_of_samples(old, old), 0.06) is None


@pytest.mark.parametrize(("offset", "swing", "limit"), [(0, 2, 0.03), (3, 4, 0.06), (50, 0, 0.5)])
def test_the_default_limit_leaves_out_the_offsets_except_to_admit_rounding(offset, swing, limit):
    actions = (np.array([offset, -offset]) + np.array([swing, -swing]).reshape(2, 1, 1)).tolist()
    assert ActionScale.of(ActionSample(seeded=actions, reseeded=actions)).default_limit == limit


def test_a_failure_is_shared_only_through_changes_that_can_move_the_actions():
    both = Candidate().plus("bf16", "compile")
    assert both.includes(Candidate().plus("bf16", "malloc"))
    assert not both.includes(Candidate(threads=1)) and not both.includes(Candidate().plus("malloc"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "try_steps", "asked_twice"),
    [("np.random", [], 3), ("np.random.default_rng()", [], 32), ("np.random", [2], 32)],
)
def test_the_second_seed_is_used_throughout_only_where_the_noise_may_differ(generator, try_steps, asked_twice):
    # Every trial is slower or is refused, so the record is the search's own.
    infer = f"time.sleep(0.2 * (self.steps == 2))\nreturn {generator}.normal(size=(8, 4))"
    best = api.optimize(write_policy(load=LOAD, infer=infer), device="cpu", try_steps=try_steps)
    actions = api.load(best.old_record_file).samples.actions
    assert len(actions.reseeded) == min(asked_twice, len(actions.seeded)) and len(actions.seeded) > 3
