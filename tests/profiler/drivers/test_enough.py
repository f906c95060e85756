"""When a run or an `ab` that chooses its own length has measured enough."""

import numpy as np
import pytest

from tests.fakes.client import FakeClock
from tests.fakes.server import fake_deployment, fake_run
from vlaprof.profiler.drivers.ab import run_pairs
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.spec.run import Spec


def launches_of(seed, scatter, launch_spread, factor=1.0):
    random = np.random.default_rng(seed)

    def launch():
        level_ms = 20 * factor * random.lognormal(0, launch_spread)
        return lambda *_: level_ms * random.lognormal(0, scatter)

    return launch


def test_launches_that_cannot_narrow_the_interval_are_not_added():
    record, seconds = fake_run(launches_of(0, scatter=0.01, launch_spread=0.1), max_time=600)
    assert 5 <= len(record.samples.launches) <= 20 and seconds < 80


def test_a_policy_that_is_slower_to_start_gets_a_fourth_launch():
    record, seconds = fake_run(launches_of(0, scatter=0.1, launch_spread=0.1), {"load_s": 6})
    assert len(record.samples.launches) == 4 and seconds < 45


def fake_ab(seed, factor, launch_spread=0.03, **settings):
    clock, spec = FakeClock(), Spec(policy="fake", **settings)
    old = fake_deployment(clock, spec, launches_of(seed, 0.1, launch_spread), 2)
    new = fake_deployment(clock, spec, launches_of(seed + 1000, 0.1, launch_spread, factor), 2)
    ending = run_pairs(Order(spec=spec, baseline=Order(spec=spec)), (old, new), Progress(), clock)
    return ending.comparison.verdict, clock.now_s()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "right", "wrong"), [(1, "no_regression", "regression"), (1.12, "regression", "no_regression")]
)
def test_an_ab_goes_on_until_it_can_tell(factor, right, wrong):
    verdicts, times_s = zip(*(fake_ab(seed, factor) for seed in range(20)), strict=True)
    assert verdicts.count(right) >= 18 and wrong not in verdicts
    assert np.median(times_s) < 90 and max(times_s) <= 180


@pytest.mark.parametrize(("settings", "limit_s"), [({}, 180), ({"max_time": 60}, 60)])
def test_an_ab_that_cannot_tell_uses_its_time_and_no_more(settings, limit_s):
    verdict, seconds = fake_ab(3, 1, launch_spread=0.3, **settings)
    assert verdict == "cannot_tell" and 0.7 * limit_s < seconds <= limit_s


@pytest.mark.parametrize(("requests", "verdict"), [(20, "cannot_tell"), (24, "no_regression")])
def test_too_few_requests_to_have_met_the_tail_do_not_pass_l95(requests, verdict):
    assert fake_ab(0, 0.3, launches=3, requests=requests)[0] == verdict
