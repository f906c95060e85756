import json
import re
from itertools import islice
from pathlib import Path

import pytest

from tests.fakes.client import fake_sender, reset_every
from tests.records import WORKLOAD, make_record, save_record
from tests.support import QUICK, check, vlaprof, write_policy
from vlaprof import InputError
from vlaprof.loadgen.sender import send_timed
from vlaprof.profiler.drivers.capacity import _judge
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.metrics import write_textfile
from vlaprof.profiler.record.schema import Limit
from vlaprof.profiler.report.cadence_words import describe_cadence
from vlaprof.profiler.service.job_validation import validate_for_the_form
from vlaprof.profiler.spec.run import read_spec

CHUNK = 200
"""So many actions last a robot through any stall of a busy host."""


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
        (60, 25, (3, 60 / 560, True, 25_000 / 60), "execute 3 to 47 of the 50 actions, and ask again with at least 3"),
        (500, 25, (25, 0.5, True, 50), "--inference.queue_threshold=25"),
        (501, 25, (26, 501 / 1001, False, 25_000 / 501), "a reply within 500 ms, or a rate of 49.9 Hz or less"),
        (200, 8, (10, 200 / 360, False, 40), "execute 10 to 40 of the 50 actions, and not 8 as now"),
        (200, 40, (10, 200 / 1000, True, 50), "--actions_per_chunk=50 --chunk_size_threshold=0.2"),
        (200, 19, (10, 200 / 580, True, 95), "it would starve with 19. Raise that to 20 or more"),
        (200, 20, (10, 200 / 600, True, 100), "--inference.refill_seconds=0.2."),
        (200, 50, (10, 200 / 1200, False, 0), "within 20.0 ms, or a rate of 5 Hz or less"),
        (200, None, (10, 200 / 1200, True, 125), "To execute 25"),
    ],
)
def test_cadence_at_50_hz(latency_ms, executed, expected, words):
    protocol = {"control_hz": 50, "prediction_horizon": 50, "execution_horizon": executed}
    record = make_record([latency_ms] * 200, protocol=protocol)
    cadence = record.summary.cadence
    found = (cadence.delay_ticks, cadence.still_share, cadence.asynchronous, cadence.highest_asynchronous_hz)
    assert found == pytest.approx(expected)
    assert words in " ".join(describe_cadence(record))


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


@pytest.mark.parametrize(("rate_hz", "words"), [(2, "one does not keep up"), (100, "one keeps up")])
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
    ("launches_ms", "horizons", "blocking", "asynchronous"),
    [
        ([[12] * 200, [19] * 200], (50, 25), True, True),
        ([[15] * 200, [25] * 200], (50, 25), None, True),
        ([[20 + step / 70 for step in range(500)]], (50, 25), False, True),
        ([[400] * 200, [600] * 200], (50, 25), False, None),
        ([[600 + step / 100 for step in range(500)]], (50, 25), False, False),
        ([[600] * 20], (50, 25), False, False),
        ([[4] * 20], (50, 25), None, None),
        ([[4] * 200], (50, None), True, True),
        ([[15] * 200], (1, None), True, True),
        ([[25] * 200], (1, None), False, False),
    ],
)
def test_a_verdict_is_given_only_where_it_is_known(launches_ms, horizons, blocking, asynchronous):
    protocol = {"control_hz": 50, "prediction_horizon": horizons[0], "execution_horizon": horizons[1]}
    for kind, verdict in (("blocking", blocking), ("asynchronous", asynchronous)):
        record = make_record(*launches_ms, protocol=protocol, limits={"must_keep_up": kind})
        assert record.metrics().get(f"keeps_up_{kind}") == verdict
        assert record.passed is (verdict is True)
        if record.summary.cadence:
            assert getattr(record.summary.cadence, kind) is verdict
        assert vlaprof("verify", save_record(record)).code == 0
        assert "At 50 Hz, a client that blocks" in vlaprof("show", save_record(record)).text


def test_a_policy_that_does_not_keep_up_says_so_wherever_it_is_shown():
    record = make_record([600] * 200, protocol={"control_hz": 50, "prediction_horizon": 50})
    table = vlaprof("show", save_record(record), "--markdown").out
    assert "Measured, but it does not keep up at 50 Hz" in table and "blocking no, asynchronous no" in table
    write_textfile(Path("p.prom"), [record])
    assert re.search(r"^vlaprof_keeps_up_asynchronous\{.*\} 0", Path("p.prom").read_text(), re.MULTILINE)


def test_the_budget_needs_a_rate():
    result = vlaprof("run", write_policy(), *QUICK, "--must-keep-up", "blocking")
    assert result.code == 2 and "give --control-hz" in result.text


@pytest.mark.slow
def test_the_rate_and_the_horizon_are_settings_of_ab_and_sweeps():
    policy = write_policy()
    compared = vlaprof(
        "ab", policy, *QUICK, "--launches", 1, "--control-hz", 30, "--new", "execution_horizon=4", "--json"
    )
    assert compared.json["varied"]["execution_horizon"] == [None, 4]
    assert compared.json["new"]["keeps_up"]["control_hz"] == 30
    sweep = {"policy": policy, "requests": 80, "must_keep_up": "blocking", "matrix": {"control_hz": [1, 50_000]}}
    Path("sweep.yaml").write_text(json.dumps(sweep))
    cells = vlaprof("sweep", "sweep.yaml", "--json").json["cells"]
    assert [cell["meets_budgets"] for cell in cells] == [True, False]


def starved_ticks(latency_ms, control_hz, asks_with_left):
    """An asynchronous robot. The first actions of a chunk are for the ticks that passed while it was computed."""
    last_tick, asked_at, starved = CHUNK - 1, None, 0
    for tick in range(4 * CHUNK):
        if asked_at is not None and 1e3 * (tick - asked_at) / control_hz >= latency_ms:
            last_tick, asked_at = asked_at + CHUNK - 1, None
        starved += tick > last_tick
        if asked_at is None and last_tick - tick <= asks_with_left:
            asked_at = tick
    return starved


@pytest.mark.slow
def test_the_advice_of_a_real_run_holds_for_a_robot_that_meets_its_latency():
    policy = write_policy(infer=f"time.sleep(0.16); return np.zeros(({CHUNK}, 7))")
    flags = ["--device", "cpu", "--requests", 72, "--warmup", 2, "--control-hz", 20]
    result = vlaprof("run", policy, *flags, "--must-keep-up", "asynchronous", "--json")
    cadence, latency_ms = result.json["summary"]["cadence"], result.json["summary"]["latency_p95_ms"]
    assert (result.code, cadence["blocking"], cadence["asynchronous"]) == (0, False, True)
    advised_left = int(re.search(r"queue_threshold=(\d+)", vlaprof("show", *Path("records").glob("*.json")).text)[1])
    assert starved_ticks(latency_ms, 20, advised_left) == 0
    assert starved_ticks(latency_ms, 20, cadence["request_with_actions_left"]) == 0
    assert starved_ticks(latency_ms, 20, asks_with_left=0) > 0
    assert starved_ticks(latency_ms, 8 * cadence["highest_asynchronous_hz"], advised_left) > 0


@pytest.mark.parametrize(
    ("launches_ms", "words"),
    [
        ([[30] * 19 + [900]], None),
        ([[400] * 200, [600] * 200], "No execution horizon is shown to work"),
        ([[600] * 20], "No execution horizon works for an asynchronous client. It needs a reply within 500 ms."),
    ],
)
def test_the_advice_claims_no_more_than_the_verdict(launches_ms, words):
    record = make_record(*launches_ms, protocol={"control_hz": 50, "prediction_horizon": 50})
    text = " ".join(describe_cadence(record))
    assert words in text if words else "No execution horizon" not in text


def test_the_time_to_refill_at_covers_the_actions_that_must_be_left():
    record = make_record([330] * 200, protocol={"control_hz": 30, "prediction_horizon": 20})
    refill_s = float(re.search(r"refill_seconds=([\d.]+\d)", " ".join(describe_cadence(record)))[1])
    assert 10 <= refill_s * 30 < 11


def test_the_form_refuses_too_few_requests_to_show_keeping_up():
    spec = read_spec({"policy": "demo", "control_hz": 30, "must_keep_up": "blocking", "requests": 71})
    with pytest.raises(InputError, match="needs 72 timed requests"):
        validate_for_the_form(Order(spec=spec))
    validate_for_the_form(Order(spec=spec.changed(requests=72)))


@pytest.mark.parametrize(
    ("budgets", "limit"),
    [
        ({}, None),
        ({"must_keep_up": "asynchronous"}, None),
        ({"must_keep_up": "blocking"}, Limit.CADENCE),
        ({"must_keep_up": "blocking", "max_p95_ms": 100}, Limit.CADENCE),
        ({"must_keep_up": "asynchronous", "max_p95_ms": 50}, Limit.LATENCY_BUDGET),
    ],
)
def test_the_search_for_robots_stops_where_the_client_no_longer_keeps_up(budgets, limit):
    protocol = {"control_hz": 50, "prediction_horizon": 50, "execution_horizon": 25}
    record = make_record([60] * 200, protocol=protocol, late_ms=[0] * 200, workload=WORKLOAD.changed(rate_hz=2))
    assert _judge(record, read_spec({"policy": "demo", **budgets})).limited_by is limit
