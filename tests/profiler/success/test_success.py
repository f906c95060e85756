"""`vlaprof success`, on rows constructed to have RoboSeed's figures."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, vlaprof


def write(header, rows, name="results.csv"):
    Path(name).write_text("\n".join(",".join(map(str, row)) for row in [header.split(), *rows]))
    return name


def success(*arguments):
    result = vlaprof("success", *arguments, "--json")
    assert result.code == 0, result.err
    assert vlaprof("success", *arguments).code == 0
    return result.json


def test_libero_and_robocasa():
    rows = [(n % 4, n // 4 % 10, n // 40, n < 1935) for n in range(2000)]
    found = success(write("suite task episode success", rows))
    assert (found["successes"], found["micro_pct"], found["macro_pct"]) == (1935, 96.75, pytest.approx(96.75))
    assert (len(found["by"]["task"]), found["bounds_pct"], found["functional_check"]) == (40, None, False)
    rows = [(n % 24, n // 24, int(n < 574)) for n in range(1200)]
    assert success(write("task episode success", rows))["micro_pct"] == pytest.approx(47.83, abs=0.005)


@pytest.mark.parametrize("has_time", [True, False])
def test_libero_plus_with_its_repeats(has_time):
    rows = [(n, 0, n % 7, 1 <= n <= 8027, "2026-01-02T09:00:00Z") for n in range(10_030)]
    # The older ones come later in the file, and in another time zone.
    rows += [(n, 0, n % 7, (n >= 1) != (n < 3), "2026-01-02 10:00+02:00") for n in range(101)]
    found = success(write("task episode category success " + ("time" if has_time else "note"), rows))
    assert found["bounds_pct"] == pytest.approx([80.01, 80.04], abs=0.005) and len(found["by"]["category"]) == 7
    assert (found["episodes"], found["repeated"], found["disagreeing"], found["functional_check"]) == (
        10_030,
        101,
        3,
        False,
    )
    assert (found["successes"], found["micro_pct"]) == (
        (8027, pytest.approx(80.03, abs=0.005)) if has_time else (None, None)
    )


@pytest.mark.parametrize("first", [0, 1])
def test_calvin(first):
    lengths = [sum(n < count for count in (889, 798, 721, 646, 571)) for n in range(1000)]
    rows = [(n, first + at, at < length) for n, length in enumerate(lengths) for at in range(min(5, length + 1))]
    found = success(write("sequence position success", rows))
    assert found["chain"]["at_least_pct"] == pytest.approx([88.9, 79.8, 72.1, 64.6, 57.1])
    assert (found["chain"]["mean_length"], found["episodes"], found["micro_pct"]) == (3.625, 4054, None)


def test_strict_success_beside_the_momentary_one():
    good = {
        "goal": 1,
        "grasping": 0,
        "gripper_width_m": 0.06,
        "home_distance_m": 0.03,
        "home_angle_rad": 0,
        "joint_rmse_rad": 0,
    }
    episodes = {
        "strict": [{"goal": 0}, *[{}] * 5],
        "holds on": [{"grasping": 1, "gripper_width_m": 0.01}] * 6,
        "falls": [{}] * 4 + [{"goal": 0}] + [{}] * 4,
        "never": [{"goal": 0}] * 6,
    }
    rows = [
        {"task": name, "episode": 0, "step": n, **good, **each}
        for name, steps in episodes.items()
        for n, each in enumerate(steps)
    ]
    Path("steps.jsonl").write_text("\n".join(map(json.dumps, rows[::-1])))
    arguments = ("steps.jsonl", "--criterion", ROOT / "examples/released-stable-home.yaml")
    found = success(*arguments)
    assert (found["successes"], found["momentary"]["successes"], found["functional_check"]) == (1, 3, True)
    assert {each["episode"]: each["missed"] for each in found["lost"]} == {
        "holds on / 0": ["grasping", "gripper_width_m"],
        "falls / 0": ["hold_steps"],
    }
    assert "functional check" in (text := vlaprof("success", *arguments).out) and "%" not in text


def test_a_seed_is_a_part_of_the_episode_and_another_label_is_pointed_out():
    rows = [("a", seed, n, n < 10 * (seed + 1)) for seed in range(3) for n in range(40)]
    assert success(write("task seed episode success", rows))["micro_pct"] == 50
    assert "differ in `checkpoint`" in success(write("task checkpoint episode success", rows))["notes"][0]


def test_chains_that_all_fail_early_are_not_taken_for_short_ones():
    write("sequence position success", [(n, at, at == 1) for n in range(40) for at in (1, 2)])
    units = write("id benchmark results", [("a", "CALVIN", "results.csv"), ("b", "ours", "results.csv")], "units.csv")
    assert [unit["scores"]["P"] for unit in vlaprof("scorecard", units, "--json").json["units"]] == [20, None]


def test_the_files_of_lerobot_eval_and_vla_eval():
    tasks = [{"task_group": suite, "task_id": 0, "metrics": {"successes": [True, suite == "a"]}} for suite in "ab"]
    Path("eval_info.json").write_text(
        json.dumps({"per_task": tasks, "overall": {"pc_success": float("nan")}}, indent=2)
    )
    episodes = [
        {"episode_id": 0, "task_idx": 0, "metrics": {"success": True}},
        {"episode_id": 0, "task_idx": 1, "metrics": {}, "failure_reason": "timeout"},
    ]
    aggregate = {
        "benchmark": "LIBERO",
        "config": {"params": {"suite": "c"}},
        "tasks": [{"task": "pick", "episodes": episodes}],
    }
    Path("aggregate.json").write_text(json.dumps(aggregate))
    found = success("eval_info.json", "aggregate.json")
    assert {name: rate["successes"] for name, rate in found["by"]["suite"].items()} == {"a": 2, "b": 1, "c": 1}
    assert found["episodes"] == 6 and "ended in an error" in found["notes"][0]
    episodes[0]["metrics"]["completed_subtasks"], aggregate["metric_keys"] = 3, {"completed_subtasks": "mean"}
    Path("aggregate.json").write_text(json.dumps(aggregate))
    assert success("aggregate.json")["chain"]["at_least_pct"] == [50, 50, 50, 0, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("task,episode,success\na,0,1\na,1,0.5", "row 3, column success: '0.5' is not true or false"),
        ("task,episode,success\na,0,", "row 2, column success: it is empty"),
        ("task,success\na,1\na,0", "Add an `episode` column"),
        ("task,episode,succes\na,0,1", "did you mean 'succes'"),
        ("task,episode,step,goal\na,0,0,1", "--criterion"),
        ("task,episode,success,time\na,0,1,01/02/2026\na,0,0,02/01/2026", "neither a number nor a date"),
        ("sequence,position,success\na,1,1\na,3,1", "skips a position"),
        ("task,episode,success", "has no episodes"),
    ],
)
def test_what_could_be_misread_is_refused(content, cause):
    Path("r.csv").write_text(content)
    result = vlaprof("success", "r.csv")
    assert result.code == 2 and cause in result.text


def test_a_scorecard_takes_p_from_results_with_unequal_tasks():
    rows = [("clean", "easy", n, True) for n in range(90)] + [("clean", "hard", n, n < 2) for n in range(10)]
    write("scene task episode success", [*rows, *(("randomized", "easy", n, n < 20) for n in range(50))])
    units = write(
        "id benchmark results", [("a", "RoboTwin", "results.csv"), ("b", "LIBERO", "results.csv")], "units.csv"
    )
    a, b = vlaprof("scorecard", units, "--json").json["units"]
    assert (a["scenes"]["Clean"]["pct"], a["scores"]["P"], b["scores"]["P"]) == pytest.approx((60, 50, 50))
    assert a["p_group"] != b["p_group"]
