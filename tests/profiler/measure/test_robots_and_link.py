"""Against queueing arithmetic, and bytes ÷ bandwidth. A busy host can only add time, so the bounds are one-sided."""

from collections import Counter
from pathlib import Path

import pytest

from tests.fakes.foreign import running
from tests.records import WORKLOAD, make_record
from tests.support import QUICK, check, vlaprof, write_policy, write_weights
from vlaprof.loadgen.link_settings import Link
from vlaprof.profiler.compare.comparability import group_key

SMALL = "def describe(self): return {'cameras': {'top': {'height': 16, 'width': 16}}}"


def takes(ms):
    return write_policy(SMALL, f"time.sleep({ms / 1e3})\nreturn np.zeros((8, 7))")


@pytest.mark.usefixtures("late_timers_are_forgiven")
def test_too_many_robots_wait_for_each_other_and_their_lateness_shows():
    Path("p.yaml").write_text("control_hz: 80")
    arguments = ("--protocol", "p.yaml", "--robots", 8, "--requests", 80, "--json")
    record = vlaprof("run", takes(25), *QUICK, *arguments).json
    summary = record["summary"]
    assert (summary["robots"], record["workload"]["rate_hz"], len(Counter(record["samples"]["robot"]))) == (8, 10, 8)
    # Each has one request under way, behind the seven others.
    assert summary["latency_p95_ms"] >= 7 * 25 and summary["pacing"]["achieved_hz"] <= 5.5
    assert not summary["pacing"]["kept"] and summary["pacing"]["late_p95_ms"] > 500
    assert "load generator sent" in check(record, "load_generator")["detail"] and summary["peak_memory_gib"]
    assert vlaprof("verify", next(Path("records").glob("*.json"))).code == 0


@pytest.mark.slow
@pytest.mark.usefixtures("late_timers_are_forgiven")
def test_the_search_finds_no_more_robots_than_arithmetic_allows():
    result = vlaprof("run", takes(60), *QUICK, "--robots", "auto", "--rate", 5, "--json")
    most, trials = result.json["summary"]["robots"], result.json["robot_search"]["trials"]
    assert 1 <= most <= 3 and result.json["workload"]["robots"] == most
    assert {each["robots"]: bool(each["problem"]) for each in trials}.items() >= {most: False, most + 1: True}.items()
    assert vlaprof("report", next(Path("records").glob("*.json"))).code == 0
    assert "Latency against robots" in Path("report.html").read_text()


@pytest.mark.slow
def test_a_search_in_which_not_one_is_served_fails():
    result = vlaprof("run", takes(30), *QUICK, "--robots", "auto", "--rate", 50, "--json")
    assert (result.code, result.json["summary"]["robots"]) == (1, 0)


def test_robots_need_a_rate():
    assert "give --rate" in vlaprof("run", takes(0), *QUICK, "--robots", 2).err


@pytest.mark.slow
def test_a_link_adds_its_round_trip_and_the_time_to_send():
    write_weights("w.safetensors")
    arguments = ("--link", "rtt=40ms, bandwidth=50Mbit", "--checkpoint", "w.safetensors", "--json")
    record = vlaprof("run", write_policy(), *QUICK, *arguments).json
    expected_ms = 40 + record["workload"]["request_bytes"] * 8 / 50e3
    assert expected_ms <= min(record["samples"]["request_ms"]) <= 1.5 * expected_ms
    assert record["workload"]["link"] == {"rtt_ms": 40, "jitter_ms": 0, "bandwidth_mbit": 50}
    assert record["summary"]["peak_memory_gib"] and "--link" in record["summary"]["missing"]["d_score"]


@pytest.mark.parametrize(("kind", "api"), [("openpi", "openpi"), ("gr00t-n1.7", "gr00t")])
@pytest.mark.slow
def test_several_robots_reach_another_projects_server_over_a_link(kind, api):
    with running(kind) as (address, _):
        arguments = ("--requests", 8, "--warmup", 0, "--robots", 2, "--rate", 4, "--link", "rtt=30ms", "--json")
        samples = vlaprof("attach", address, "--api", api, *arguments).json["samples"]
    assert min(samples["request_ms"]) >= 50 and set(samples["robot"]) == {0, 1}


@pytest.mark.parametrize("text", ["rtt=8", "bandwidth=5MBps", "loss=1%", "jitter=3ms", "rtt=1ms,rtt=2ms", ","])
def test_a_link_that_could_be_misread_is_refused(text):
    assert vlaprof("run", "demo", "--link", text).code == 2


def test_such_records_have_no_d_and_groups_of_their_own():
    workloads = [WORKLOAD, WORKLOAD.changed(robots=2), WORKLOAD.changed(link=Link(rtt_ms=1))]
    records = [make_record([5] * 200, workload=each) for each in workloads]
    assert len(set(map(group_key, records))) == 3 and [each.summary.d_score is None for each in records] == [
        False,
        True,
        True,
    ]
