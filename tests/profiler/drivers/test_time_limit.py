"""A time limit that the user gives is kept, and what was measured in it is right or absent."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.client import FakeClock
from tests.fakes.server import fake_deployment, fake_run
from tests.support import QUICK, vlaprof_process, write_policy
from vlaprof.common.errors import InputError
from vlaprof.profiler.drivers.ab import run_pairs
from vlaprof.profiler.drivers.run import run_launches
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.allowance import Allowance, Costs
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress, Step
from vlaprof.profiler.report.terminal import ProgressLine
from vlaprof.profiler.spec.run import Spec


def steady(level_ms):
    return lambda: lambda *_: level_ms


def launches(*latencies):
    return iter(latencies).__next__


def cut_at(request, before_ms=20):
    def latency_ms(total, _):
        if total == request:
            raise OutOfTime
        return before_ms

    return latency_ms


def counts(record):
    return [launch.requests for launch in record.samples.launches]


def check(record, name):
    return next((each for each in record.checks if each.name == name), None)


def steps_of(launch, **settings):
    clock, spec, steps = FakeClock(), Spec(policy="fake", **settings), []
    run_launches(Order(spec=spec), fake_deployment(clock, spec, launch), Progress(steps.append), clock)
    return steps


@pytest.mark.parametrize(
    "settings", [{}, {"requests": 500}, {"launches": 5}, {"requests": 500, "launches": 5}, {"rate": 0.5}]
)
def test_a_slow_policy_ends_in_time_with_a_complete_record(settings):
    record, seconds = fake_run(steady(1000), max_time=60, **settings)
    assert 35 < seconds < 60
    assert (record.status, record.summary.latency_p95_ms) == ("complete", pytest.approx(1000))
    assert check(record, "time_limit").status == check(record, "sample_count").status == "warn"


def test_without_a_limit_a_slow_policy_still_has_200_requests_and_3_launches():
    record, _ = fake_run(steady(1000))
    assert len(counts(record)) >= 3 and sum(counts(record)) >= 200 and check(record, "time_limit") is None


def test_a_limit_that_leaves_room_changes_nothing():
    record, _ = fake_run(steady(20), max_time=100, requests=30, launches=2)
    assert counts(record) == [30, 30] and check(record, "time_limit") is None


def test_a_given_length_is_kept_at_the_cost_of_launches():
    record, seconds = fake_run(steady(100), max_time=40, requests=100, launches=9)
    assert counts(record) == [100, 100] and seconds < 40


def test_a_policy_that_slows_after_the_plan_is_stopped_in_time_and_its_slow_requests_count():
    record, seconds = fake_run(lambda: lambda total, _: 20 if total < 40 else 900, max_time=30, requests=300)
    assert seconds < 30 and counts(record) == [record.protocol.requests] and record.protocol.requests < 100
    assert record.summary.latency_p95_ms == pytest.approx(900)


def test_a_shortened_launch_has_whole_episodes():
    record, seconds = fake_run(lambda: lambda _, step: 100 + step, {"can_reset": True}, max_time=30, requests=1000)
    assert seconds < 30 and counts(record)[0] % 50 == 0 and record.summary.latency_p95_ms == pytest.approx(147)


@pytest.mark.parametrize(
    ("server", "protocol"), [({"can_reset": True}, {}), ({}, {"instruction": ["pick it up", "put it down"]})]
)
def test_a_part_of_the_workload_gives_no_latency(server, protocol):
    record, seconds = fake_run(steady(1000), server, max_time=40, protocol=protocol)
    assert seconds < 40 and record.summary.latency_p95_ms is None and record.summary.peak_memory_gib == 1
    assert "only a part of the workload" in record.summary.missing["latency_p95_ms"]


@pytest.mark.parametrize(("slows_at", "has_a_latency"), [(None, True), (40, False)])
def test_a_shortened_replay_is_spread_over_the_dataset_and_one_that_stops_early_is_not(slows_at, has_a_latency):
    Path("data").mkdir()
    for number in range(12):
        np.savez(f"data/{number}.npz", top=np.zeros((200, 8, 8, 3), np.uint8), state=np.zeros((200, 2), np.float32))
    record, seconds = fake_run(
        lambda: lambda total, _: 2000 if slows_at and total > slows_at else 200, episodes="data", max_time=40
    )
    assert seconds < 40 and (record.summary.latency_p95_ms is not None) == has_a_latency
    assert record.workload.replay.observations == counts(record)[0] < 240


def test_a_launch_that_is_cut_is_left_out_and_named():
    record, _ = fake_run(launches(lambda *_: 20, cut_at(60)), max_time=100, requests=100, launches=2)
    assert (record.status, counts(record)) == ("complete", [100])
    assert record.summary.latency_p95_ms == pytest.approx(20, rel=0.01)
    assert "A request was cut" in check(record, "time_limit").detail


def test_a_launch_that_was_cut_for_being_slow_does_not_flatter_the_latency():
    record, _ = fake_run(launches(lambda *_: 20, cut_at(60, before_ms=200)), max_time=100, requests=100, launches=2)
    assert record.summary.latency_p95_ms is None and max(record.time_up.unfinished_ms) == pytest.approx(200)


def test_a_first_launch_that_is_cut_gives_no_latency():
    record, _ = fake_run(lambda: cut_at(60), max_time=100, requests=100)
    assert (record.status, record.summary.latency_p95_ms) == ("incomplete", None) and "too short" in record.fault


def test_the_advice_for_too_few_requests_names_the_limit_too():
    record, _ = fake_run(steady(500), max_time=30)
    for figure in ("d_score", "latency_p95_interval_ms"):
        assert "--max-time" in record.summary.missing[figure]


def test_a_run_that_timed_nothing_says_what_would_do():
    with pytest.raises(InputError, match=r"too short: nothing had been timed.*--max-time 90 "):
        fake_run(lambda: cut_at(2, before_ms=2000), max_time=10)


@pytest.mark.parametrize(("old_ms", "new_ms"), [(300, 300), (50, 600), (600, 50)])
def test_an_ab_ends_in_time_whichever_side_is_slow(old_ms, new_ms):
    clock, spec = FakeClock(), Spec(policy="fake", max_time=120)
    sides = tuple(fake_deployment(clock, spec, steady(level_ms)) for level_ms in (old_ms, new_ms))
    ending = run_pairs(Order(spec=spec, baseline=Order(spec=spec)), sides, Progress(), clock)
    assert clock.now_s() < 120 and counts(ending.record) == counts(ending.baseline.record)
    assert len(counts(ending.record)) >= 3 and (ending.exit_code == 1) == (new_ms > old_ms)


def test_an_ab_names_the_side_that_never_answered():
    clock, spec = FakeClock(), Spec(policy="fake", max_time=60)

    def hangs(*_):
        raise OutOfTime

    sides = fake_deployment(clock, spec, steady(20)), fake_deployment(clock, spec, lambda: hangs)
    ending = run_pairs(Order(spec=spec, baseline=Order(spec=spec)), sides, Progress(), clock)
    assert ending.exit_code == 2 and "If NEW hangs" in str(ending.fault)


def test_an_ab_plans_for_the_launches_that_measure_each_sides_memory_alone():
    allowance = Allowance(FakeClock(), ends_s=300, launches=3, needs_every_launch=True, other_request_s=0.5)
    costs = Costs(startup_s=10, request_s=0.5, once_s=0)
    requests = replace(allowance, repeats_each_alone=True).fit(67, 1, costs)
    starts_to_come, launches_to_time = 10, 12
    assert requests >= 10 and starts_to_come * 10 + launches_to_time * requests * 0.5 < 300
    assert requests < allowance.fit(67, 1, costs)


def test_an_ab_whose_side_slows_after_the_plan_ends_in_time():
    clock, spec = FakeClock(), Spec(policy="fake", max_time=40)
    sides = tuple(fake_deployment(clock, spec, side) for side in (steady(20), lambda: lambda n, _: 20 + 980 * (n > 40)))
    ending = run_pairs(Order(spec=spec, baseline=Order(spec=spec)), sides, Progress(), clock)
    assert clock.now_s() < 40 and ending.comparison.verdict == "cannot_tell"
    assert ending.record.summary.latency_p95_ms == pytest.approx(1000)


def test_progress_has_one_time_and_the_running_figures():
    unlimited = [str(step) for step in steps_of(steady(5000)) if step.so_far]
    assert "min left (median 5,000 ms, slowest 5,000 ms)" in unlimited[0] and unlimited[0].count("left") == 1
    limited = [step.left_s for step in steps_of(steady(5000), max_time=200) if step.left_s is not None]
    assert limited == sorted(limited, reverse=True) and limited[0] < 200


def test_a_log_gets_each_milestone_once_and_rare_signs_of_life(capsys):
    clock = FakeClock()
    line = ProgressLine(clock.now_s)
    for step in steps_of(steady(20), launches=12, requests=10):
        line(step)
    assert len(capsys.readouterr().err.splitlines()) == 3
    for clock.time_s in range(3600):
        line(Step(kind="advance", text="Measuring"))
    assert 25 < len(capsys.readouterr().err.splitlines()) < 45


def rising(total, _):
    return 20 + total / 10


@pytest.mark.parametrize(
    ("latencies", "warned"),
    [
        ([rising, rising, rising], {"drift"}),
        ([rising, lambda *_: 28, lambda total, _: 36 - total / 10], set()),
        ([lambda *_: 20, lambda *_: 24, lambda *_: 29], set()),
        ([lambda *_: 20, lambda *_: 45, lambda *_: 21], {"launch_spread"}),
    ],
)
def test_only_a_common_drift_or_a_lone_launch_is_warned_of(latencies, warned):
    record, _ = fake_run(launches(*latencies), launches=3, requests=100)
    assert {name for name in ("drift", "launch_spread") if check(record, name).status == "warn"} == warned


@pytest.mark.slow
def test_the_command_cuts_a_load_that_hangs(tmp_path):
    (tmp_path / "policy.py").write_text("import time\ntime.sleep(600)\n")
    command = [
        sys.executable,
        "-m",
        "vlaprof",
        "run",
        "policy.py",
        "--device",
        "cpu",
        "--max-time",
        "20",
        "--launches",
        "1",
    ]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 2 and "too short" in ended.stdout + ended.stderr
    assert 'policy.py", line 2' in next((tmp_path / "records").glob("*.log")).read_text()


def test_a_limit_that_ends_while_the_server_stops_keeps_the_launch():
    clock, spec = FakeClock(), Spec(policy="fake", requests=200, max_time=60)
    deployment = fake_deployment(clock, spec, steady(20))

    @contextmanager
    def slow_to_stop(log, watch):
        with deployment.start(log, watch) as server:
            yield server
        raise OutOfTime

    record = run_launches(Order(spec=spec), replace(deployment, start=slow_to_stop), Progress(), clock).record
    assert record.status == "complete" and record.summary.latency_p95_ms == pytest.approx(20)


def test_a_policy_that_slows_is_stopped_at_the_end_of_a_round_of_its_instructions():
    protocol = {"instruction": [f"task {number}" for number in range(7)], "episode_steps": 100}
    record, seconds = fake_run(
        lambda: lambda total, _: 5 if total < 100 else 30, protocol=protocol, requests=1400, max_time=16
    )
    assert counts(record)[0] < 1400 and seconds <= 16 and record.summary.latency_p95_ms == pytest.approx(30)


@pytest.mark.parametrize("levels_ms", [(10, 100), (10, 10, 30, 30), (10, 20, 40)])
def test_launches_that_plainly_disagree_are_warned_of(levels_ms):
    each = launches(*(steady(level_ms)() for level_ms in levels_ms))
    record, _ = fake_run(each, launches=len(levels_ms), requests=50)
    assert check(record, "launch_spread").status == "warn"


@pytest.mark.slow
def test_a_shell_that_replaces_itself_with_the_command_uses_none_of_its_time():
    command = [sys.executable, "-m", "vlaprof", "run", write_policy(), *map(str, QUICK), "--max-time", "14"]
    assert subprocess.run(["bash", "-c", 'sleep 13; exec "$@"', "-", *command], check=False).returncode == 0


@pytest.mark.slow
def test_a_request_that_hangs_until_the_limit_is_named_and_leaves_its_place_in_the_log():
    policy = write_policy(infer="time.sleep(300 if self.calls == 60 else 0.002)\nreturn np.random.randn(8, 7)")
    result = vlaprof_process("run", policy, "--device", "cpu", "--requests", 100, "--max-time", 30)
    assert result.code == 2 and "may be stuck" in result.text
    assert "in infer" in next(Path("records").glob("*.log")).read_text()
