"""`ab`, and the difference between two policies' actions."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vlaprof as api
from tests.fakes.client import FakeClock
from tests.fakes.driver import GIB, Card
from tests.fakes.gpu_run import POLICY
from tests.fakes.server import fake_deployment
from tests.support import vlaprof, write_policy
from vlaprof.profiler.compare.ratio import paired_ratio
from vlaprof.profiler.drivers.ab import run_pairs
from vlaprof.profiler.drivers.turns import plan_turns
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.report.comparison_words import memory_grew, title
from vlaprof.profiler.spec.rules import Rules
from vlaprof.profiler.spec.run import Spec

FEW = ("--device", "cpu", "--requests", 12, "--warmup", 2)
SAMPLING = """
    steps = self.settings.integration_steps or 10
    time.sleep(0.002 * steps)
    return np.random.randn(8, 2) + [0, 1 / steps]
"""


def fake_ab(seed, more_work=lambda _: 1, new_gib=1.0, **rules):
    """On a host that is 60% slower for a few seconds at a time, where each process has a speed of its own."""
    random, clock, spec = np.random.default_rng(seed), FakeClock(), Spec(policy="fake")

    def launch(work):
        level_ms = 15 * random.lognormal(0, 0.02)
        return lambda total, _: (
            level_ms * work(total) * random.lognormal(0, 0.04) * (1 + 0.6 * (math.sin(clock.now_s()) > 0.3))
        )

    sides = (
        fake_deployment(clock, spec, lambda: launch(lambda _: 1), 3),
        fake_deployment(clock, spec, lambda: launch(more_work), 3, new_gib),
    )
    outcome = run_pairs(Order(spec=spec, baseline=Order(spec=spec), rules=Rules(**rules)), sides, Progress(), clock)
    assert clock.now_s() < 190
    return outcome.comparison


@pytest.mark.parametrize("seed", range(3))
def test_turns_tell_a_small_change_from_none_on_a_host_that_comes_and_goes(seed):
    assert fake_ab(seed, stat="p50").verdict == "no_regression"
    assert fake_ab(seed, lambda _: 1.12).verdict == "regression"
    assert fake_ab(seed, lambda total: 1 + (total % 10 == 0)).worse == ["p95"]
    grown = fake_ab(seed, new_gib=1.2)
    assert grown.worse == ["memory"] and "M is 20% larger" in grown.explanation


@pytest.mark.parametrize(
    ("new_gib", "tolerance", "worse"),
    [
        (1.057, None, []),
        (1.13, None, ["memory"]),
        (1.057, "2%", ["memory"]),
        (1.057, "32 mib", ["memory"]),
        (1.245, "256MiB", []),
        (1.245, "256MB", ["memory"]),
        (1.9, "100%", []),
    ],
)
def test_m_has_a_tolerance_of_its_own(new_gib, tolerance, worse):
    result = fake_ab(0, lambda _: 0.64, new_gib, tolerance=0, memory_tolerance=tolerance)
    assert result.worse == worse
    assert title(result) == ("Regression" if worse else "No regression")
    assert memory_grew(result) == bool(worse) and "MiB are allowed" in result.explanation


@pytest.mark.parametrize("tolerance", ["10", "0.1", "-5%", "lots", "5 MiBs", "nan%", ""])
def test_a_memory_tolerance_needs_its_unit(tolerance):
    result = vlaprof("ab", "demo", f"--memory-tolerance={tolerance}")
    assert result.code == 2 and "10% or 256MiB" in result.text


@pytest.mark.parametrize(("level_ms", "period"), [(28, 10), (28, 5), (60, 6), (12, 10)])
@pytest.mark.slow
def test_a_stall_that_comes_at_fixed_intervals_cannot_hide_in_the_untimed_requests(level_ms, period):
    for phase in range(period):
        clock, spec = FakeClock(), Spec(policy="fake", launches=3, requests=100)

        def latency_ms(total, _, phase=phase):
            return level_ms * (1 + (total % period == phase))

        sides = [fake_deployment(clock, spec, lambda: latency_ms) for _ in range(2)]
        outcome = run_pairs(Order(spec=spec, baseline=Order(spec=spec)), sides, Progress(), clock)
        stalled = np.array(outcome.record.samples.request_ms) > 1.5 * level_ms
        assert stalled.mean() == pytest.approx(1 / period, rel=0.25)


def test_looking_after_every_pair_does_not_raise_the_false_alarms():
    random = np.random.default_rng(0)
    trials = random.lognormal(0, 0.05, (400, 15))
    alarms = sum(any(paired_ratio(trial[:n]).interval[0] > 1 for n in range(3, 16)) for trial in trials)
    assert alarms <= 0.035 * len(trials)


@pytest.mark.slow
def test_two_real_servers_take_turns_and_the_idle_one_is_stopped():
    load = "self.held = np.ones(int(settings.options['mib']) * 2**20, 'u1')\n"
    load += "open('pid' + settings.options['mib'], 'w').write(str(os.getpid()))"
    infer = """
        import psutil
        if self.calls == 16:
            other = "pid" + {"0": "200", "200": "0"}[self.settings.options["mib"]]
            assert psutil.Process(int(open(other).read())).status() == "stopped"
        time.sleep(0.005)
        return np.zeros((8, 7))
    """
    sides = ("--old", "options.mib=0", "--new", "options.mib=200")
    result = vlaprof("ab", write_policy(load=load, infer=infer), *FEW, *sides, "--launches", 3, "--json")
    document = result.json
    assert (result.code, document["paired"]) == (1, True) and "memory" in document["worse"]
    assert document["changes"]["peak_memory_gib"]["change"] * 1024 == pytest.approx(200, abs=8)
    assert "the option mib (0 → 200)" in document["explanation"]
    records = {api.load(path).id: path for path in Path("records").glob("*.json")}
    assert (
        vlaprof("compare", records[document["old"]["id"]], records[document["new"]["id"]], "--json").json["worse"]
        == document["worse"]
    )


@pytest.mark.parametrize(("total_gib", "together"), [(24, True), (5, False)])
@pytest.mark.slow
def test_on_a_gpu_each_side_has_its_own_m_whether_or_not_both_fit(install_driver, total_gib, together):
    install_driver(Card(total=total_gib * GIB))
    arguments = ("--requests", 6, "--warmup", 2, "--launches", 1, "--new", "options.activations=2", "--json")
    document = vlaprof("ab", POLICY, *arguments).json
    memory = document["changes"]["peak_memory_gib"]
    assert (memory["old"], memory["new"]) == (3.0, 4.5)
    assert any("did not fit" in note for note in document["notes"]) != together
    assert not any("gpu_sharing" in note for note in document["notes"])


@pytest.mark.slow
def test_a_side_that_fails_is_named_and_both_records_are_kept():
    result = vlaprof("ab", write_policy(), write_policy(load="1 / 0", name="broken.py"), *FEW)
    assert result.code == 3 and "NEW: The policy failed while loading: ZeroDivisionError" in result.err
    assert [api.load(path).status for path in Path("records").glob("*.json")] == ["incomplete"] * 2


# As a GPU in EXCLUSIVE_PROCESS mode does, a lock admits one process.
EXCLUSIVE = "import fcntl; self.lock = open('lock', 'w'); fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)"


@pytest.mark.parametrize(
    "policy",
    [{"load": EXCLUSIVE}, {"infer": f"if not hasattr(self, 'lock'): {EXCLUSIVE}\nreturn np.zeros((8, 7))"}],
    ids=["on loading", "on the first request"],
)
@pytest.mark.slow
def test_sides_that_cannot_start_beside_each_other_are_measured_alone(policy):
    result = vlaprof("ab", write_policy(**policy), *FEW, "--launches", 2)
    records = [api.load(path) for path in Path("records").glob("*.json")]
    assert result.code != 3 and result.err.count("NEW did not start beside OLD") == 1
    assert [(record.status, len(record.samples.launches)) for record in records] == [("complete", 2)] * 2


@pytest.mark.slow
def test_a_difference_reads_from_old_to_new_though_new_was_started_first():
    new = write_policy(load=EXCLUSIVE, infer="return np.zeros((9, 7))", name="longer.py")
    result = vlaprof("ab", write_policy(load=EXCLUSIVE), new, *FEW)
    assert result.code != 2 and "The two differ in prediction_horizon (8 → 9)" in result.err


def test_what_differs_between_the_sides_is_named_and_compared():
    longer = write_policy(infer="return np.zeros((9, 7))", name="longer.py")
    result = vlaprof("ab", write_policy(), longer, *FEW, "--launches", 1, "--json")
    assert result.json["varied"] == {"prediction_horizon": [8, 9]}
    assert "differ in prediction_horizon (8 → 9)" in result.json["explanation"]
    assert vlaprof("compare", *Path("records").glob("*.json")).code == result.code == 4


@pytest.mark.slow
def test_a_faster_variant_whose_actions_are_far_off_is_a_regression():
    settings = {"device": "cpu", "requests": 6, "warmup": 0, "launches": 1, "max_action_error": 0.1}
    result = api.ab(write_policy(infer=SAMPLING), new={"steps": 1}, **settings)
    difference = result.action_difference
    assert (result.verdict, result.worse, difference.repeatable) == ("regression", ["actions"], True)
    assert difference.rmse_by_dimension == pytest.approx([0, 0.9], abs=1e-5) and difference.max == pytest.approx(0.9)
    assert difference.resampling_rmse == pytest.approx(2**0.5, rel=0.3) and not Path("records").exists()
    assert [record.protocol.integration_steps for record in result.records] == [None, 1]


@pytest.mark.slow
def test_a_policy_that_seeding_does_not_repeat_says_so():
    policy = write_policy(infer="return np.random.default_rng().normal(size=(8, 7))")
    result = vlaprof("ab", policy, *FEW, "--launches", 1, "--max-action-error", 0.1)
    assert "Seeding does not make them repeat" in result.text and "on 32 generated observations" in result.text


@pytest.mark.slow
def test_a_sweep_names_the_fastest_variant_whose_actions_are_near_enough():
    write_policy(infer=SAMPLING)
    Path("sweep.yaml").write_text(
        "policy: policy.py\ndevice: cpu\nrequests: 5\nwarmup: 0\nreference: full\nmax_action_error: 0.1\n"
        "variants: {full: {steps: 100}, few: {steps: 10}, one: {steps: 1}}"
    )
    result = vlaprof("sweep", "sweep.yaml")
    assert result.code == 0 and "is variant=few." in result.text and "actions too far off" in result.text
    assert (
        "variant=full: W –, M " in result.err
        and "action RMSE from the reference" in Path("records/sweep.html").read_text()
    )


@pytest.mark.parametrize("episode", [3, 40, 120, 500])
def test_untimed_requests_come_only_between_episodes_and_a_long_one_still_has_turns(episode):
    plan = SimpleNamespace(requests=500, episode_ends=tuple(range(episode, 500, episode)))
    turns = plan_turns(plan, request_s=0.02, seed=0)
    starts = np.cumsum([0, *(turn.timed for turn in turns)])
    assert starts[-1] == 500 and max(turn.timed for turn in turns) < 100
    for start, turn in zip(starts, turns, strict=False):
        assert (turn.untimed > 0) == (start % episode == 0)


@pytest.mark.slow
def test_a_side_that_fails_while_answering_is_named_with_its_cause_and_output():
    broken = write_policy(infer="print('about to fail')\nraise RuntimeError('boom')", name="broken.py")
    with pytest.raises(api.PolicyError, match="OLD: The policy failed while answering a request: Runt") as caught:
        api.ab(broken, write_policy(), device="cpu")
    assert "about to fail" in caught.value.output


def test_a_malformed_option_is_refused_without_showing_the_others():
    result = vlaprof("ab", "demo", "--old", "options=db_password=hun ter2;x", "--old", "options=oops")
    assert result.code == 2 and "KEY=VALUE" in result.err and "ter2" not in result.text


def test_a_mistake_in_one_sides_settings_names_that_side():
    assert "In NEW's own settings: --steps is '0'" in vlaprof("ab", "demo", "--new", "steps=0").text
    assert "own settings" not in vlaprof("ab", "demo", "--steps", 0).text
    with pytest.raises(api.InputError, match="take a dict"):
        api.ab("demo", new="steps=4")


@pytest.mark.parametrize("sides", [("--new", "checkpoint=b"), ("--old", "checkpoint=a"), ("other.py",)])
def test_one_training_step_is_not_stated_for_two_sets_of_weights(sides):
    result = vlaprof("ab", "policy.py", *sides, "--training-step", 1000)
    assert result.code == 2 and "give each its own --training-step" in result.text
