from itertools import islice
from pathlib import Path

import pytest

from tests.fakes.client import fake_sender, reset_every
from tests.records import WORKLOAD, make_record
from tests.support import QUICK, check, vlaprof, write_policy
from vlaprof.loadgen.sender import send_timed
from vlaprof.profiler.report.cadence_words import describe_cadence


def paced(sender, rate_hz=10):
    samples = list(islice(send_timed(sender, rate_hz), 100))
    return make_record(
        [sample.request_ms for sample in samples],
        late_ms=[sample.late_ms for sample in samples],
        workload=WORKLOAD.model_copy(update={"rate_hz": rate_hz}),
    ).summary


def test_a_missed_rate_shows_beside_an_unchanged_l95():
    summary = paced(fake_sender(lambda *_: 150))
    assert summary.latency_p95_ms == pytest.approx(150)
    assert summary.pacing.achieved_hz == pytest.approx(6.667, abs=0.001)
    assert (summary.pacing.from_schedule_p95_ms, summary.pacing.kept) == (pytest.approx(4850), False)


def test_a_kept_rate_leaves_pauses_between_requests():
    sender = fake_sender(lambda *_: 30)
    pacing = paced(sender).pacing
    assert (pacing.achieved_hz, pacing.late_p95_ms, pacing.kept) == (pytest.approx(10), 0, True)
    assert sender.clock.now_s() == pytest.approx(10.03)


def test_a_stall_makes_the_requests_behind_it_late_though_the_rate_recovers():
    pacing = paced(fake_sender(lambda total, _: 1000 if total == 10 else 30)).pacing
    assert (pacing.achieved_hz, pacing.kept) == (pytest.approx(10), False)
    assert pacing.late_p95_ms == pytest.approx(550)


def test_our_own_slow_resets_are_not_the_policys_lateness():
    sender = fake_sender(lambda *_: 30, reset_ms=500)
    reset_every(sender, 3)
    assert paced(sender).pacing.late_p95_ms == pytest.approx(0)


@pytest.mark.parametrize(
    ("latency_ms", "executed", "expected", "words"),
    [
        (60, 25, (3, 60 / 560, True, 25_000 / 60), "keeps up. Actions come up to 3 control ticks late"),
        (500, 25, (25, 0.5, True, 50), "works, up to 50 Hz"),
        (501, 25, (26, 501 / 1001, False, 25_000 / 501), "it would up to 49.9 Hz"),
        (200, 8, (10, 200 / 360, False, 40), "from 10 to 40 would work"),
        (200, 45, (10, 200 / 1100, False, 25), "does not keep up"),
        (200, None, (10, 200 / 1200, False, 0), "executes all 50 predicted actions"),
    ],
)
def test_cadence_at_50_hz(latency_ms, executed, expected, words):
    protocol = {"control_hz": 50, "prediction_horizon": 50, "execution_horizon": executed}
    record = make_record([latency_ms] * 200, protocol=protocol)
    cadence = record.summary.cadence
    found = (cadence.delay_ticks, cadence.still_share, cadence.asynchronous, cadence.highest_asynchronous_hz)
    assert found == pytest.approx(expected)
    assert words in next(describe_cadence(record))


def test_cadence_and_d_go_by_the_ends_of_the_interval():
    mixed_ms = [100 + step * 123 % 200 for step in range(200)]
    summary = make_record(mixed_ms, protocol={"control_hz": 50, "prediction_horizon": 50}).summary
    low_ms, high_ms = summary.latency_p95_interval_ms
    assert summary.cadence.still_share == pytest.approx(199.5 / 1199.5)
    assert summary.cadence.latency_ms == high_ms > summary.latency_p95_ms
    assert summary.d_interval == tuple(make_record([end_ms] * 200).summary.d_score for end_ms in (high_ms, low_ms))


def test_too_few_requests_give_no_verdict_and_the_way_to_one():
    summary = make_record([100] * 20, protocol={"control_hz": 50}).summary
    assert summary.cadence is None and "--requests 200" in summary.missing["cadence"]


@pytest.mark.parametrize(("rate_hz", "words"), [(2, "does not keep up"), (100, "it keeps up")])
def test_a_client_that_is_far_behind_at_the_robots_own_rate_does_not_keep_up(rate_hz, words):
    protocol = {"control_hz": 50, "prediction_horizon": 50, "execution_horizon": 25}
    workload = WORKLOAD.changed(rate_hz=rate_hz)
    record = make_record([30] * 200, protocol=protocol, late_ms=[10 * step for step in range(200)], workload=workload)
    assert words in next(describe_cadence(record))


def test_a_real_run_at_a_rate_that_the_policy_cannot_keep():
    Path("p.yaml").write_text("control_hz: 50")
    policy = write_policy(infer="time.sleep(0.03); return np.zeros((8, 7))")
    result = vlaprof("run", policy, *QUICK, "--rate", 100, "--protocol", "p.yaml", "--json")
    assert (result.code, check(result.json, "rate")["status"]) == (0, "warn")
    assert result.json["samples"]["late_ms"][-1] >= 19 * 20
    assert "100 Hz was not reached" in vlaprof("show", next(Path("records").glob("*.json"))).text


@pytest.mark.parametrize(
    ("launches_ms", "horizons", "words"),
    [
        ([[12] * 200, [19] * 200], (50, 25), "it keeps up"),
        ([[20 + step / 70 for step in range(500)]], (50, 25), "it keeps up"),
        ([[400] * 200, [600] * 200], (50, 25), "may or may not"),
        ([[600 + step / 100 for step in range(500)]], (50, 25), "does not keep up"),
        ([[4] * 200], (50, None), "depends on execution_horizon"),
        ([[15] * 200], (1, None), "it keeps up"),
        ([[25] * 200], (1, None), "does not keep up"),
    ],
)
def test_it_is_said_not_to_keep_up_only_where_that_is_known(launches_ms, horizons, words):
    protocol = {"control_hz": 50, "prediction_horizon": horizons[0], "execution_horizon": horizons[1]}
    assert words in next(describe_cadence(make_record(*launches_ms, protocol=protocol)))
