"""A GPU can be slower after a pause, so few timed requests may follow our own readings."""

from pathlib import Path

import pytest

from tests.fakes.gpu_run import POLICY, run
from vlaprof.profiler.measure import timing
from vlaprof.profiler.measure.memory.gpu import GpuProbe


@pytest.fixture
def measure(install_driver, monkeypatch):
    """Returns the timed requests, counted from 0, that the policy got straight after one of our readings."""
    install_driver()
    # By the clock alone, a reading would now be due after every request.
    monkeypatch.setattr(timing, "_READING_INTERVAL_S", 0)
    tally = Path("tally").absolute()
    answered_at_readings = []
    read_memory = GpuProbe.sample

    def noting_the_place(probe, after_requests):
        if tally.exists():
            answered_at_readings.append(tally.stat().st_size)
        read_memory(probe, after_requests)

    monkeypatch.setattr(GpuProbe, "sample", noting_the_place)

    def measure(requests, warmup=2, rate=None, **options):
        options["tally"] = str(tally)
        policy = f"{POLICY}:spared_the_probes"
        outcome = run(policy=policy, requests=requests, warmup=warmup, rate=rate, launches=1, options=options)
        assert outcome.exit_code == 0
        (launch,) = outcome.record.samples.launches
        assert len(launch.memory.held_bytes) >= 3 and requests in launch.memory.after_requests
        untimed = 1 + len(launch.warmup_ms)
        return sorted({answered - untimed for answered in answered_at_readings} & set(range(requests)))

    return measure


@pytest.mark.parametrize(("requests", "expected"), [(200, [50, 100, 150]), (20, [10])])
@pytest.mark.slow
def test_few_timed_requests_follow_a_reading(measure, requests, expected):
    assert measure(requests) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("warmup", "expected"), [(0, [0, 50]), (1, [50])])
def test_a_slow_first_request_does_not_make_it_a_slow_policy(measure, warmup, expected):
    """Without a warm-up, nothing is sent to take the cost of the first reading."""
    assert measure(100, warmup, first_request_s=1.2) == expected


@pytest.mark.slow
def test_at_a_set_rate_the_readings_go_by_the_clock(measure):
    assert measure(10, rate=50) == list(range(10))


@pytest.mark.slow
def test_between_long_requests_the_readings_go_by_the_clock(measure, monkeypatch):
    monkeypatch.setattr(timing, "UNAFFECTED_BY_A_PAUSE_S", 0.01)
    assert measure(10, sleep_s=0.02) == list(range(10))
