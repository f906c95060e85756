"""How long a run goes on."""

import numpy as np
import pytest

from tests.fakes.server import fake_run
from tests.support import vlaprof, write_policy
from vlaprof.profiler.record.analysis import analyse


def steady(level_ms=20):
    return lambda: lambda *_: level_ms


def unsteady(seed=0, level_ms=20):
    random = np.random.default_rng(seed)
    return lambda: (lambda offset: lambda *_: offset * random.lognormal(0, 0.1))(level_ms * random.lognormal(0, 0.1))


def counts(record):
    return [launch.requests for launch in record.samples.launches]


def test_a_steady_policy_needs_three_launches_and_200_requests():
    record, seconds = fake_run(steady())
    assert (counts(record), record.summary.interval_scope) == ([67] * 3, "launches") and seconds < 10
    assert record.summary.latency_p95_interval_ms == pytest.approx((20, 20))


@pytest.mark.parametrize(("settings", "limit_s"), [({}, 19), ({"max_time": 15}, 15)])
def test_an_unsteady_policy_goes_on_until_the_time_is_up(settings, limit_s):
    record, seconds = fake_run(unsteady(), **settings)
    assert 0.7 * limit_s < seconds <= limit_s and None not in record.summary.latency_p95_interval_ms


def test_a_policy_that_is_slow_to_load_is_loaded_three_times_and_timed_for_longer():
    assert counts(fake_run(unsteady(), {"load_s": 60})[0]) == [500] * 3


def test_a_policy_that_is_reset_is_timed_for_whole_episodes():
    record, _ = fake_run(lambda: lambda _, step: 5 + step, {"can_reset": True})
    assert ({count % 50 for count in counts(record)}, record.summary.latency_p95_ms) == ({0}, pytest.approx(52))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"requests": 30}, [30]), ({"launches": 2}, [500] * 2), ({"protocol": {"requests": 9}}, [9])],
)
def test_a_length_that_is_given_is_kept(settings, expected):
    record, _ = fake_run(unsteady(), **settings)
    assert counts(record) == expected
    assert record.summary.interval_scope == ("launch" if len(expected) == 1 else "launches")


@pytest.mark.slow
def test_the_interval_holds_the_truth_though_the_run_stops_when_it_is_narrow():
    truth_ms, held = 20 * np.exp(1.645 * np.hypot(0.01, 0.01)), 0
    for seed in range(40):
        random = np.random.default_rng(seed)

        def launch(random=random):
            level_ms = 20 * random.lognormal(0, 0.01)
            return lambda *_: level_ms * random.lognormal(0, 0.01)

        low_ms, high_ms = fake_run(launch)[0].summary.latency_p95_interval_ms
        held += low_ms <= truth_ms <= high_ms
    assert held >= 36


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wait", "server_cpu_s"), [("time.sleep(0.05)", 0), ("while time.thread_time() < began_s + 0.05: pass", 1)]
)
def test_the_record_tells_a_policy_that_computes_from_one_that_waits(wait, server_cpu_s):
    policy = write_policy(infer=f"began_s = time.thread_time()\n{wait}\nreturn np.random.randn(8, 7)")
    result = vlaprof("run", policy, "--device", "cpu", "--requests", 20, "--warmup", 2, "--fresh-replies", "--json")
    [launch] = result.json["samples"]["launches"]
    assert launch["surroundings"]["server_cpu_s"] == pytest.approx(server_cpu_s, abs=0.25)


@pytest.mark.parametrize(("kind", "cpu_s", "is_wide"), [("cpu", 2, True), ("cpu", 0.05, False), ("cuda", 2, False)])
def test_only_a_policy_that_computes_on_the_cpu_gets_the_allowance_for_slow_minutes(kind, cpu_s, is_wide):
    random = np.random.default_rng(0)
    record, _ = fake_run(lambda: lambda *_: 20 * random.lognormal(0, 0.03), launches=3, requests=100)
    launches = []
    for launch in record.samples.launches:
        launches.append(launch.changed(surroundings=launch.surroundings.changed(server_cpu_s=cpu_s)))
    evidence = record.changed(
        samples=record.samples.changed(launches=launches), device=record.device.changed(kind=kind)
    )
    summary = analyse(evidence).summary
    assert (summary.latency_p95_interval_ms[1] > 1.2 * summary.latency_p95_ms) == is_wide
