import numpy as np
import pytest

from tests.fakes.client import fake_sender
from vlaprof.loadgen.action_queue import ActionQueue, ReplySize, find_action_queue
from vlaprof.loadgen.timed import send_timed
from vlaprof.loadgen.warmup import EXTRA_TIME_S, warm_up

SINGLE = ReplySize(actions=1, predicted=None)


def nothing():
    pass


def test_warm_up_goes_on_until_latency_has_settled():
    sender = fake_sender(lambda total, _: 20 + 200 * 0.93**total)
    assert warm_up(sender, 20, nothing)
    assert sender.untimed[-1].request_ms < 22


def test_a_steady_policy_gets_only_the_least_warm_up():
    sender = fake_sender(lambda *_: 20)
    assert warm_up(sender, 20, nothing) and len(sender.untimed) == 20


def test_warm_up_gives_up_in_the_stated_time():
    sender = fake_sender(lambda total, _: 100 * 1.01**total)
    assert not warm_up(sender, 20, nothing)
    assert EXTRA_TIME_S < sender.clock.now_s() < EXTRA_TIME_S + 3


def test_resets_are_not_timed_and_no_stall_is_dropped():
    sender = fake_sender(lambda total, _: 500 if total == 3 else 10, reset_ms=1000)
    sender.reset_every = 2
    assert [sample.request_ms for sample in send_timed(sender, 5)] == pytest.approx([10, 10, 10, 500, 10])


@pytest.mark.parametrize(("period", "model_ms", "pop_ms"), [(50, 200, 0.1), (100, 942, 5), (2, 30, 1), (8, 18_000, 2)])
@pytest.mark.parametrize("can_reset", [True, False])
def test_an_action_queue_is_found(period, model_ms, pop_ms, can_reset):
    sender = fake_sender(lambda _, since_reset: pop_ms if since_reset % period else model_ms)
    sender.send_untimed()
    assert find_action_queue(sender, SINGLE, can_reset, nothing) == ActionQueue(period, reset_empties_it=can_reset)


def test_a_queue_longer_than_the_probe_is_found_by_its_reset():
    sender = fake_sender(lambda _, since_reset: 0.1 if since_reset else 200)
    assert find_action_queue(sender, SINGLE, True, nothing) == ActionQueue(None, reset_empties_it=True)


@pytest.mark.parametrize(
    "latency_ms",
    [lambda *_: 200, lambda *_: 0.1, lambda _, since_reset: 20 if since_reset else 300],
    ids=["a model each time", "a tiny model", "a costly start to each episode"],
)
def test_a_model_that_runs_every_time_is_no_queue(latency_ms):
    assert find_action_queue(fake_sender(latency_ms), SINGLE, True, nothing) is None


def test_random_stalls_are_not_taken_for_a_queue():
    random = np.random.default_rng(0)
    for share in (0.005, 0.02, 0.1):
        runs = 0.1 + (random.random((300, 500)) < share) * random.exponential(5, (300, 500))
        assert not any(SINGLE.refill_period(run) for run in runs)


def test_a_queue_is_seen_through_a_noisy_machine():
    random = np.random.default_rng(0)
    work_ms = 0.1 + (random.random(500) < 0.05) * random.exponential(3, 500)
    work_ms[7::50] = random.uniform(150, 260, 10)
    assert SINGLE.refill_period(work_ms) == 50


def test_a_queue_that_refills_at_uneven_intervals_is_found():
    refills = set(np.random.default_rng(0).integers(25, 50, 40).cumsum())
    sender = fake_sender(lambda total, _: 60 if total in refills else 0.5)
    assert find_action_queue(sender, SINGLE, False, nothing).reset_empties_it is False


@pytest.mark.parametrize(
    ("period", "fast_ms", "queue"),
    [(25, 0.1, ActionQueue(25, reset_empties_it=True)), (10, 15, None), (26, 0.1, None)],
    ids=["pops", "stalls of a model that always runs", "more than one prediction holds"],
)
def test_replies_of_two_actions_out_of_fifty(period, fast_ms, queue):
    sender = fake_sender(lambda _, since_reset: fast_ms if since_reset % period else 60)
    assert find_action_queue(sender, ReplySize(actions=2, predicted=50), True, nothing) == queue
