import numpy as np
import pytest

from tests.simulation import latencies_ms, true_p95_ms
from vlaprof.profiler.record.statistics import p95_interval, percentile


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (19, 19), (20, 19), (60, 57), (200, 190), (501, 476)])
def test_p95_is_by_nearest_rank(count, rank):
    assert percentile(range(count, 0, -1), 95) == rank


def evenly_mixed(count):
    """The ranks 1 to count, in an order that spreads the large ones evenly."""
    return (np.argsort(np.argsort(np.arange(count) * 0.6180339887 % 1)) + 1).tolist()


@pytest.mark.parametrize(
    ("count", "ranks"), [(100, (90, 100)), (200, (184, 197)), (500, (465, 485)), (1000, (936, 964))]
)
def test_independent_samples_get_the_textbook_ranks(count, ranks):
    assert p95_interval([evenly_mixed(count)]) == ranks


def test_too_few_samples_have_no_upper_end():
    assert p95_interval([evenly_mixed(58)]) == (51, None)
    assert p95_interval([[5.0]]) == (None, None)


def covers(interval, truth):
    return None not in interval and interval[0] <= truth <= interval[1]


@pytest.mark.parametrize("rho", [0, 0.3, 0.5, 0.7, 0.8, 0.9])
@pytest.mark.slow
def test_the_interval_covers_the_truth_for_correlated_latencies(rho):
    runs = latencies_ms(np.random.default_rng(0), 2000, 500, rho=rho, spread=0.2)
    intervals = [p95_interval([run]) for run in runs]
    bounded = [interval for interval in intervals if None not in interval]
    assert np.mean([covers(interval, true_p95_ms(0.2)) for interval in bounded]) >= 0.9
    if rho <= 0.5:
        assert np.mean([None not in interval for interval in intervals]) >= 0.9


@pytest.mark.parametrize("launches", [2, 3, 5])
@pytest.mark.parametrize(("spread", "launch_spread", "rho"), [(0.1, 0, 0), (0.1, 0.03, 0.95), (0.01, 0.03, 0.5)])
@pytest.mark.slow
def test_launches_carry_their_differences_into_an_interval_with_both_ends(launches, spread, launch_spread, rho):
    random = np.random.default_rng(0)
    intervals = [p95_interval(latencies_ms(random, launches, 500, rho, spread, launch_spread)) for _ in range(1000)]
    assert np.mean([covers(interval, true_p95_ms(spread, launch_spread)) for interval in intervals]) >= 0.92
    assert all(None not in interval for interval in intervals)


@pytest.mark.parametrize("launches", [3, 8, 20])
def test_the_interval_allows_for_a_host_that_is_the_same_for_all_launches_and_differs_between_runs(launches):
    random = np.random.default_rng(0)
    runs = (latencies_ms(random, launches, 70, spread=0.03, launch_spread=0.02) for _ in range(500))
    intervals = [p95_interval((np.array(run) * random.lognormal(0, 0.02)).tolist()) for run in runs]
    assert np.mean([covers(interval, true_p95_ms(0.03, np.hypot(0.02, 0.02))) for interval in intervals]) >= 0.92


def test_a_pattern_that_every_launch_repeats_is_not_taken_for_the_hosts_doing():
    episodes_ms = list(range(10, 110)) * 4
    assert p95_interval([episodes_ms] * 3) == pytest.approx((104, 104), abs=2)


def test_the_scatter_of_a_few_requests_is_not_taken_for_a_difference_between_launches():
    random = np.random.default_rng(0)
    intervals = [p95_interval(latencies_ms(random, 4, 67, spread=0.1)) for _ in range(200)]
    assert np.mean([covers(interval, true_p95_ms(0.1)) for interval in intervals]) >= 0.95
    assert np.median([high / low for low, high in intervals]) < 1.12


def launches_in_spells(random, slowdown, launches=4):
    """The host is fast or slow by turns, each for five launches on average."""
    is_slow = random.random() < 0.5
    for _ in range(launches):
        if random.random() < 0.2:
            is_slow = not is_slow
        [launch] = latencies_ms(random, 1, 67, rho=0.5, spread=0.03, launch_spread=0.01)
        yield [value_ms * (slowdown if is_slow else 1) for value_ms in launch]


@pytest.mark.parametrize("slowdown", [1.1, 1.2, 1.25])
def test_the_interval_of_a_computing_policy_allows_for_slow_spells_that_the_run_did_not_meet(slowdown):
    random = np.random.default_rng(0)
    runs = [list(launches_in_spells(random, slowdown)) for _ in range(200)]
    truth_ms = np.percentile(runs, 95)
    assert np.mean([covers(p95_interval(run, cpu_share=1), truth_ms) for run in runs]) >= 0.9
    assert np.mean([covers(p95_interval(run, cpu_share=0), truth_ms) for run in runs]) < 0.85


def test_a_host_that_gives_each_request_the_same_time_in_every_launch_gets_no_allowance():
    random = np.random.default_rng(0)
    own_ms = random.uniform(10, 30, 100)
    low, high = p95_interval([own_ms * random.lognormal(0, 0.001, 100) for _ in range(3)], cpu_share=1)
    assert high / low < 1.06
