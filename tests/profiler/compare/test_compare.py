from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.records import WORKLOAD, make_record
from tests.simulation import latencies_ms
from tests.support import QUICK, vlaprof, write_policy
from vlaprof.common.errors import InputError
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.compare.ratio import unpaired_ratio
from vlaprof.profiler.record.record import to_json
from vlaprof.profiler.record.schema import Device, Pairing
from vlaprof.profiler.record.weights import Weights
from vlaprof.profiler.report.comparison_words import rows
from vlaprof.profiler.spec.rules import Rules

STEADY = np.array(latencies_ms(np.random.default_rng(0), 1, 500, spread=0.01)[0])


@pytest.mark.parametrize(
    ("slowdown", "launches", "verdict", "least", "most"),
    [
        (1, 1, "regression", 0, 1),
        (1.25, 1, "regression", 39, 40),
        (1, 5, "regression", 0, 0),
        (0.8, 1, "no_regression", 40, 40),
    ],
)
@pytest.mark.slow
def test_verdicts_on_launches_that_differ_by_several_percent(slowdown, launches, verdict, least, most):
    random = np.random.default_rng(0)

    def record(factor):
        return make_record(*factor * np.array(latencies_ms(random, launches, 200, 0.8, 0.03, launch_spread=0.02)))

    verdicts = Counter(compare(record(1), record(slowdown), Rules()).verdict for _ in range(40))
    assert least <= verdicts[verdict] <= most


def test_tiny_drift_does_not_hide_a_plain_slowdown():
    old, new = (make_record(level_ms + np.linspace(0, 0.2, 500)) for level_ms in (50, 60))
    assert old.summary.latency_p95_interval_ms[1] is None
    assert compare(old, new, Rules()).verdict == "regression"
    assert compare(new, old, Rules()).verdict == "no_regression"


def test_single_launches_allow_six_percent_and_several_measure_it():
    single = compare(make_record(STEADY), make_record(STEADY[::-1]), Rules())
    assert (single.verdict, single.launch_allowance) == ("cannot_tell", 0.06)
    assert single.latency_p95_ratio_interval == pytest.approx((1 / 1.06, 1.06), abs=0.002)
    assert "--launches 3" in single.explanation
    several = compare(
        *(make_record(*(STEADY * factor for factor in (0.995, 1, 1.005)), name=name) for name in "ab"), Rules()
    )
    assert (several.verdict, several.launch_allowance) == ("no_regression", None)


def test_a_host_that_moves_within_a_run_may_have_moved_between_two():
    spells = np.repeat([1, 1.25, 1, 1.25, 1.25], 100)
    old, new = make_record(*[STEADY * spells] * 3), make_record(*[STEADY * spells * 1.15] * 3)
    result = compare(old, new, Rules())
    assert result.verdict == "cannot_tell" and "vlaprof ab" in result.explanation


@pytest.mark.parametrize(
    ("factor", "changes", "words"),
    [
        (1.5, {}, "NEW is 50% slower (41% to 59%) at L95, and the limit is 5%. They were measured alike."),
        (1 / 30, {}, "NEW is 30.0 times as fast (28.3 to 31.8)"),
        (0.8, {"memory_gib": 1440}, "M grew from 14.4 GiB to 1,440 GiB."),
        (0.8, {"weights": Weights()}, "differ in their weights"),
    ],
)
def test_the_headline_has_the_estimate_and_what_differs(factor, changes, words):
    assert words in compare(make_record(STEADY), make_record(STEADY * factor, **changes), Rules()).explanation


def test_the_median_can_decide():
    old, new = make_record(STEADY), make_record(STEADY * np.resize([1] * 9 + [2], 500))
    assert [compare(old, new, Rules(stat=stat, tolerance=10)).verdict for stat in ("p95", "p50")] == [
        "regression",
        "no_regression",
    ]


def test_a_handful_of_requests_cannot_tell():
    result = compare(make_record(STEADY[:20]), make_record(STEADY[:20] * 2), Rules())
    assert (result.verdict, result.latency_p95_ratio_interval) == ("cannot_tell", (None, None))
    assert "--requests" in result.explanation


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"protocol": {"precision": "bf16"}}, "precision"),
        ({"protocol": {"integration_steps": 4}}, "steps"),
        ({"protocol": {"cameras": {"head": {"height": 96, "width": 96}}}}, "cameras"),
        ({"protocol": {"seed": 1}}, "inputs"),
        ({"workload": WORKLOAD.model_copy(update={"rate_hz": 5}), "late_ms": [0] * 500}, "rate"),
        ({"device": Device(kind="cuda", model="Fake B")}, "device"),
    ],
)
def test_unlike_records_are_refused_unless_the_difference_is_named(changes, key):
    old, new = make_record(STEADY), make_record(STEADY, **changes)
    with pytest.raises(InputError, match=f"differ in {key} .*→.*--vary {key}"):
        compare(old, new, Rules(vary=["shared_gpu"]))
    assert list(compare(old, new, Rules(vary=[key])).varied) == [key]


def test_memory_of_different_bases_is_compared_only_when_asked():
    old, new = make_record(STEADY), make_record(STEADY, memory_gib=16.4, weights_gb=8.766, basis="held")
    changes = compare(old, new, Rules()).changes
    assert changes["peak_memory_gib"].change is changes["d_score"].change is None
    assert changes["weights_gb"].change == pytest.approx(1)
    assert compare(old, new, Rules(vary=["memory-basis"])).changes["peak_memory_gib"].change == pytest.approx(2)


def save(name, record):
    Path(name).write_text(to_json(record))
    return name


@pytest.mark.parametrize(
    ("new", "arguments", "code", "words"),
    [
        (make_record(STEADY * 1.3), (), 1, "Regression"),
        (make_record(STEADY * 1.3), ("--tolerance", "50"), 0, "No regression"),
        (make_record(STEADY * 1.05), (), 4, "Cannot tell"),
        (make_record(STEADY), (), 4, "the same record"),
        (make_record(STEADY), ("--tolerance", "0.1"), 2, "Write 10% or 0.1%"),
        (make_record(STEADY), ("--vary", "step"), 2, "did you mean 'steps'"),
        (make_record(STEADY, status="incomplete", fault="Crashed."), (), 2, "no L95 to compare"),
    ],
)
def test_exit_codes(new, arguments, code, words):
    result = vlaprof("compare", save("old.json", make_record(STEADY)), save("new.json", new), *arguments)
    assert result.code == code and words in result.text


def test_a_name_stays_text_in_markdown():
    new = make_record(STEADY * 1.3, name="a|b <img src=x> [c](http://d) @team\n# e")
    text = vlaprof("compare", save("old.json", make_record(STEADY)), save("new.json", new), "--markdown").out
    assert text.startswith("**Regression.**") and "| L95 | " in text
    assert not any(live in text for live in ("a|b", " <img", " [c]", "http://", "@team", "\n# e"))


@pytest.mark.slow
def test_the_stage_that_moved_is_named_on_real_runs():
    body = "def preprocess(self, observation): time.sleep(float(self.settings.options['sleep_s']))"
    for name, sleep_s in (("old", 0), ("new", 0.1)):
        vlaprof("run", write_policy(body), *QUICK, "--requests", 80, "--option", f"sleep_s={sleep_s}", "--out", name)
    result = vlaprof("compare", *Path("old").glob("*.json"), *Path("new").glob("*.json"), "--json")
    assert (result.code, result.json["stage"]["name"]) == (1, "preprocess")


def test_two_launches_that_disagree_are_told_to_use_more():
    result = compare(make_record(STEADY, STEADY * 1.01, STEADY), make_record(STEADY, STEADY * 1.5), Rules())
    assert result.verdict == "cannot_tell" and "--launches" in result.explanation


def test_the_row_of_l95_agrees_with_itself_where_one_slow_launch_sets_it():
    pairing = Pairing(id="one", together=True)
    old = make_record(*[np.full(30, 1444)] * 6, pairing=pairing)
    new = make_record(*[np.full(30, 1100)] * 5, np.full(30, 1525), pairing=pairing)
    result = compare(old, new, Rules())
    _, before, after, change = next(rows(result))
    assert (before, after) == ("1,444 ms", "1,525 ms") and change.startswith("5.6% slower")
    low, high = result.latency_p95_ratio_interval
    assert low < result.latency_p95_ratio <= high and "5.6% slower" in result.explanation
    assert result.verdict == "cannot_tell"


def test_runs_made_apart_are_held_to_a_memory_tolerance_only_if_one_is_given():
    old, new = make_record(STEADY), make_record(STEADY / 2, memory_gib=15.4)
    assert compare(old, new, Rules()).verdict == "no_regression"
    assert compare(old, new, Rules(memory_tolerance="2GiB")).memory_tolerance_gib == pytest.approx(2)
    result = compare(old, new, Rules(memory_tolerance="256MiB"))
    assert result.worse == ["memory"] and "1,024 MiB more, where 256 MiB are allowed" in result.explanation


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.uniform(6, 20, 500),
        lambda random: random.lognormal(2, 0.4, 500),
        lambda random: random.choice([8, 12, 16, 20], 500) + random.random(500),
        lambda random: np.resize(np.linspace(6, 20, 25), 500),
    ],
    ids=["uniform", "skewed", "steps", "episodes"],
)
def test_a_policys_own_scatter_is_not_taken_for_the_hosts_drift(draw):
    random = np.random.default_rng(0)
    slower = Counter(
        compare(make_record(draw(random)), make_record(1.5 * draw(random)), Rules()).verdict for _ in range(8)
    )
    same = Counter(compare(make_record(draw(random)), make_record(draw(random)), Rules()).verdict for _ in range(8))
    assert slower["regression"] >= 6 and same["regression"] == 0


@pytest.mark.slow
def test_a_scattered_policy_on_a_drifting_host_is_seldom_called_worse_than_itself():
    random = np.random.default_rng(0)

    def run():
        host = np.array(latencies_ms(random, 1, 2500, rho=0.998, spread=0.1))[:, -500:]
        return (host * random.lognormal(0, 0.2, 500)).tolist()

    alarms = sum(unpaired_ratio(run(), run()).interval[0] > 1.05 for _ in range(200))
    assert alarms <= 200 / 40
