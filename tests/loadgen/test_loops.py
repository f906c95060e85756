from itertools import islice

import pytest

from tests.fakes.client import fake_sender, reset_every
from vlaprof.loadgen.sender import EXTRA_TIME_S, send_timed, warm_up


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
    reset_every(sender, 2)
    assert [sample.request_ms for sample in islice(send_timed(sender), 5)] == pytest.approx([10, 10, 10, 500, 10])
