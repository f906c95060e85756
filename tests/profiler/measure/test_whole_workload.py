"""Every episode and instruction has its share of the timed requests, and none is first met in one."""

from pathlib import Path

import numpy as np
import pytest

from tests.fakes.client import FakeClient
from tests.fakes.server import fake_run
from tests.support import QUICK, vlaprof, write_policy
from vlaprof.loadgen.observations.episodes.choice import EpisodeChoice
from vlaprof.profiler.record.analysis import analyse
from vlaprof.profiler.report.workload_words import describe_replay, slowest_observations

EXECUTED = 10
INSTRUCTIONS = ["go", "open the drawer", "stack the red block on the green one"]


def write_episodes(instructions, requests=40):
    """An episode's instruction may be a list, with one for each request."""
    Path("data").mkdir()
    steps = requests * EXECUTED
    for number, instruction in enumerate(instructions):
        arrays = {"top": np.zeros((steps, 8, 8, 3), np.uint8), "state": np.full((steps, 2), number, np.float32)}
        np.savez_compressed(f"data/{number}.npz", **arrays, instruction=np.repeat(instruction, EXECUTED))


@pytest.fixture
def run(monkeypatch):
    """Runs a policy whose time is a function of the observation, and of the instructions that it has met before."""
    infer = FakeClient.infer

    def measure(latency_ms, **settings):
        def timed_infer(client, observation, timeout_s):
            met = vars(client).setdefault("met", set())
            client.clock.time_s += latency_ms(observation, met) / 1e3
            met.add(observation["instruction"])
            return infer(client, observation, timeout_s)

        monkeypatch.setattr(FakeClient, "infer", timed_infer)
        record, _ = fake_run(lambda: lambda *_: 0, **settings)
        assert record.status == "complete", record.fault
        return record

    return measure


def slow_in(episodes):
    return lambda observation, _: 61 if round(observation["state"][0]) in episodes else 21


def compiles(observation, met):
    return 20 if observation["instruction"] in met else 5000


def check_of(record, name):
    return next(check for check in analyse(record).checks if check.name == name)


@pytest.mark.parametrize("slow", [range(6, 12), range(6), [11], [7]])
@pytest.mark.parametrize("settings", [{}, {"launches": 1}])
def test_slow_episodes_are_in_l95_wherever_they_are_stored(run, slow, settings):
    write_episodes(["task"] * 12, requests=20)
    record = run(slow_in(slow), episodes="data", **settings)
    assert record.summary.latency_p95_ms == pytest.approx(61)
    assert "from 12 of 12 episodes" in next(describe_replay(record)) and check_of(record, "episodes").status == "pass"


def test_a_sample_says_how_to_send_the_rest_and_that_works(run):
    write_episodes(["task"] * 12, requests=5)
    record = run(slow_in(range(6, 12)), episodes="data", requests=20)
    assert record.summary.latency_p95_ms == pytest.approx(61)
    assert int(slowest_observations(record)[1][0].removesuffix(".npz")) >= 6
    assert (
        "4 of the 12" in check_of(record, "episodes").detail and "--requests 60" in check_of(record, "episodes").detail
    )
    assert check_of(run(slow_in([]), episodes="data", requests=60), "episodes").status == "pass"

    replay = record.workload.replay.changed(all_requests=None)
    earlier = record.model_copy(update={"workload": record.workload.changed(replay=replay)})
    assert check_of(earlier, "episodes").status == "warn" and "first ones" in check_of(earlier, "episodes").detail


@pytest.mark.parametrize(
    ("is_slow", "has_its_own_task"),
    [
        (lambda n: n >= 540, False),
        (lambda n: n % 2, False),
        (lambda n: n % 5 == 3, False),
        (lambda n: n % 10 == 7, True),
    ],
)
def test_a_sample_of_a_large_dataset_gives_a_slow_part_its_share(is_slow, has_its_own_task):
    choice = EpisodeChoice([40] * 600, [str(has_its_own_task and is_slow(n)) for n in range(600)])
    episodes = choice.episodes_for(choice.requests_in_a_round())
    assert len(set(episodes)) == 30
    assert np.mean([*map(is_slow, episodes)]) == pytest.approx(np.mean([*map(is_slow, range(600))]), abs=0.05)


def test_a_last_partial_round_is_spread_too():
    episodes = EpisodeChoice([10] * 12, [""] * 12).episodes_for(160)
    assert sorted(episodes) == [*range(12)] and [episode // 3 for episode in episodes[:4]] == [0, 1, 2, 3]


@pytest.mark.parametrize("can_reset", [False, True])
def test_every_stated_instruction_is_warmed_up_and_timed(run, can_reset):
    Path("p.yaml").write_text(f"instruction: {INSTRUCTIONS}")

    def latency_ms(observation, met):
        return compiles(observation, met) + 40 * (observation["instruction"] == INSTRUCTIONS[2])

    record = run(latency_ms, protocol="p.yaml", server={"can_reset": can_reset})
    assert record.summary.latency_p95_ms == pytest.approx(60) == max(record.samples.request_ms)
    assert check_of(record, "instructions").status == "pass"
    assert "--requests 150" in check_of(run(latency_ms, protocol="p.yaml", requests=60), "instructions").detail


@pytest.mark.parametrize("instructions", [INSTRUCTIONS, ["go", INSTRUCTIONS]])
def test_every_recorded_instruction_is_warmed_up(run, instructions):
    write_episodes(instructions, requests=3)
    assert max(run(compiles, episodes="data").samples.request_ms) == pytest.approx(20)


def test_an_observation_that_only_waited_for_another_robot_is_not_blamed(run):
    write_episodes(["task"], requests=3)
    record = run(slow_in([]), episodes="data", requests=3)
    stage_ms = {"queue": [0, 90, 0], "preprocess": [0] * 3, "model": [100, 20, 30], "postprocess": [0] * 3}
    samples = record.samples.changed(request_ms=[100, 110, 30], stage_ms=stage_ms)
    record = record.model_copy(update={"workload": record.workload.changed(robots=2), "samples": samples})
    assert [row[1:] for row in slowest_observations(record)[1:]] == [["0", "100"], ["20", "30.0"], ["10", "20.0"]]
    assert not slowest_observations(record.model_copy(update={"samples": samples.changed(stage_ms={})}))


@pytest.mark.parametrize("tasks", [["one"] * 4, list("abcd")])
def test_a_scored_run_of_too_few_episodes_has_no_l95_until_vlaprof_chooses_its_length(run, tasks):
    write_episodes(tasks, requests=200)
    short = run(slow_in([2, 3]), episodes="data", requests=200)
    assert short.summary.latency_p95_ms is None and "Leave out --requests" in check_of(short, "episodes").detail
    assert run(slow_in([2, 3]), episodes="data").summary.latency_p95_ms == pytest.approx(61)


def test_a_round_has_every_task():
    tasks = [str(episode // 10) for episode in range(400)]
    choice = EpisodeChoice([20] * 400, tasks)
    assert {tasks[episode] for episode in choice.episodes_for(choice.requests_in_a_round())} == set(tasks)


@pytest.mark.slow
def test_several_robots_are_refused_more_observations_than_the_cache_holds(monkeypatch):
    write_episodes(["task"] * 2, requests=20)
    monkeypatch.setattr("vlaprof.loadgen.observations.episodes.replay._MOST_SPOOL_BYTES", 2000)
    result = vlaprof("run", write_policy(), *QUICK, "--episodes", "data", "--robots", 2, "--rate", 50)
    assert result.code == 2 and "Use --requests 10 or fewer" in result.text
