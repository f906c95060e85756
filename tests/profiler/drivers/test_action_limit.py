"""A limit on the actions, with real servers."""

from pathlib import Path

import pytest

import vlaprof as api
from tests.support import vlaprof, write_policy

pytestmark = pytest.mark.slow

FEW = {"device": "cpu", "requests": 4, "warmup": 0, "launches": 1}
# It pools its pixels, so a picture that is grey on average would hide the order of the colours.
POOLING = """
    picture = next(iter(observation["images"].values()))
    colour = picture[..., ::{order}].mean(axis=(0, 1)) / 255
    return np.tile(colour + {rounding}, (8, 1))
"""
NOISY = """
    import random
    shape = (16, 4)
    noise = {{"numpy": np.random.randn(*shape), "python": np.reshape([random.gauss(0, 1) for _ in range(64)], shape)}}
    return 0.1 * noise["{source}"] + observation["state"][:4] + {shift}
"""


def test_an_export_with_red_and_blue_swapped_is_caught_and_a_rounder_one_passes():
    original = write_policy(infer=POOLING.format(order=1, rounding=0))
    rounder = write_policy(infer=POOLING.format(order=1, rounding=0.01), name="rounder.py")
    swapped = write_policy(infer=POOLING.format(order=-1, rounding=0), name="swapped.py")
    assert api.ab(original, rounder, max_action_error=0.1, **FEW).action_difference.against(0.1) == "within"
    result = api.ab(original, swapped, max_action_error=0.1, **FEW)
    difference = result.action_difference
    assert result.worse == ["actions"] and "on 32 generated observations" in result.explanation
    assert difference.rmse_by_dimension[1] < 1e-6 and difference.worst_observation_rmse > difference.rmse
    # The seed makes no difference to it, so there is no second pass.
    assert [len(record.samples.actions.reseeded) for record in result.records] == [3, 3]


def test_records_with_too_few_observations_do_not_pass_until_the_advice_is_followed():
    def compared(**settings):
        policy = write_policy()
        files = [api.measure(policy, **FEW | {"requests": 12} | settings).save(name) for name in ("old", "new")]
        assert vlaprof("verify", files[0]).code == 0
        return vlaprof("compare", *files, "--max-action-error", 0.1, "--stat", "p50", "--tolerance", "1000%")

    too_few = compared()
    assert too_few.code == 4 and "Measure both with --action-samples 32 or more" in too_few.text
    enough = compared(action_samples=32)
    assert enough.code == 0 and "the same actions for 32 generated observations" in enough.text
    assert max(path.read_text().count("\n") for path in Path("old").glob("*.json")) < 32 * 8 * 7


def test_a_sweep_passes_other_noise_and_not_another_policy():
    for name, source, shift in (("full", "numpy", 0), ("export", "python", 0), ("wrong", "python", 0.1)):
        write_policy(infer=NOISY.format(source=source, shift=shift), name=f"{name}.py")
    Path("sweep.yaml").write_text(
        "device: cpu\nrequests: 4\nwarmup: 0\nreference: full\nmax_action_error: 0.05\n"
        "variants: {full: {policy: full.py}, export: {policy: export.py}, wrong: {policy: wrong.py}}"
    )
    cells = vlaprof("sweep", "sweep.yaml", "--json").json["cells"]
    assert [cell["action_finding"] for cell in cells] == ["within", "within_noise", "exceeds"]
    assert [cell["within_action_error"] for cell in cells] == [True, True, False]
    assert cells[1]["action_difference"]["rmse"] == pytest.approx(0.141, rel=0.1)
    page = Path("records/sweep.html").read_text()
    assert "draw their noise differently" in page and "on 32 generated observations" in page


def test_a_limit_between_sides_with_other_observations_is_refused_before_the_timing():
    with pytest.raises(api.InputError, match=r"different observations\. They differ in state_dim"):
        api.ab(write_policy(), new={"protocol": {"state_dim": 3}}, max_action_error=0.1, **FEW)
