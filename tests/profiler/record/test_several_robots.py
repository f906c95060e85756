"""Backlog and energy, against a simulated queue and against counts."""

import random

import pytest

from tests.fakes.client import INPUTS, FakeClient, FakeClock
from tests.records import WORKLOAD, make_record
from vlaprof.loadgen.robots import Fleet
from vlaprof.loadgen.sender import Clock, Sender
from vlaprof.profiler.record.backlog import backlog_grows
from vlaprof.profiler.record.cadence import pacing
from vlaprof.profiler.record.readings import Launch, Samples, Surroundings


def queued(robots, work_ms, seed, says_its_stages):
    """200 requests of robots at 10 Hz, each with one under way, to a server that does one at a time."""
    chance = random.Random(seed)
    periods_ms = [100 / (1 + 0.02 * (2 * robot + 1 - robots) / (robots - 1)) for robot in range(robots)]
    due_ms = [100 * chance.random() for _ in range(robots)]
    replied_ms = [0.0] * robots
    rows = []
    for _ in range(200 + 2 * robots):
        sent_ms, robot = min((max(due_ms[robot], replied_ms[robot]), robot) for robot in range(robots))
        replied_ms[robot] = max(sent_ms, *replied_ms) + work_ms
        rows.append((robot, sent_ms - due_ms[robot], replied_ms[robot] - sent_ms))
        due_ms[robot] += periods_ms[robot]
    robot, late_ms, request_ms = map(list, zip(*rows[-200:], strict=True))
    stage_ms = {"queue": [total - work_ms for total in request_ms], "model": [work_ms] * 200}
    stage_ms |= {"preprocess": [0] * 200, "postprocess": [0] * 200}
    return Samples(
        request_ms=request_ms,
        stage_ms=stage_ms if says_its_stages else {},
        cuda_stage_ms={},
        late_ms=late_ms,
        robot=robot,
        launches=[Launch(requests=200)],
    )


@pytest.mark.parametrize("robots", [2, 5, 10])
@pytest.mark.parametrize(("load", "says_its_stages"), [(1.001, True), (1.015, True), (1.015, False)])
def test_robots_that_ask_for_more_than_the_whole_server_do_not_keep_their_rate(robots, load, says_its_stages):
    for seed in range(20):
        assert not pacing(queued(robots, 100 * load / robots, seed, says_its_stages), 10).kept, seed


@pytest.mark.parametrize("robots", [2, 5, 10])
@pytest.mark.parametrize("load", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("says_its_stages", [True, False])
def test_robots_that_only_bunch_have_no_backlog(robots, load, says_its_stages):
    for seed in range(20):
        assert not backlog_grows(queued(robots, 100 * load / robots, seed, says_its_stages), 10), seed


def test_the_fleet_counts_every_request_that_it_sends():
    clients = [FakeClient(FakeClock(), lambda *_: 0, 0, lambda *_: 0) for _ in range(3)]
    fleet = Fleet([Sender(client, INPUTS, Clock(), 1) for client in clients], rate_hz=100, requests=12, seed=0)
    assert len(list(fleet.run())) + fleet.untimed_requests() == sum(client.total for client in clients)


@pytest.mark.parametrize(("untimed", "energy_j"), [(22, 2.0), (None, None)])
def test_energy_is_shared_among_all_the_requests_that_used_it(untimed, energy_j):
    around = Surroundings(span_s=4, sensors=[], energy_j=444, others_cpu_cores=0, untimed_requests=untimed)
    record = make_record([5] * 200, launch={"surroundings": around}, workload=WORKLOAD.changed(robots=10))
    assert record.summary.energy_j_per_request == energy_j
