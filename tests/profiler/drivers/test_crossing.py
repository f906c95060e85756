"""Each driver with each source of samples, each kind of GPU driver, secrets and faults, on real servers."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import vlaprof as api
from tests.fakes.driver import GIB, NOT_SUPPORTED, Card
from tests.fakes.gpu_run import POLICY as GPU_POLICY
from tests.support import vlaprof, write_policy
from vlaprof.common.errors import InputError
from vlaprof.loadgen.observations.episodes.replay import RecordedInputs
from vlaprof.profiler.drivers import recording
from vlaprof.profiler.drivers.dispatch import measure
from vlaprof.profiler.measure import session
from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.spec.run import Spec

LENGTHS = (7, 12, 5)
STEPS = [100 * episode + step for episode, length in enumerate(LENGTHS) for step in range(length)]
FEW = ("--device", "cpu", "--requests", len(STEPS), "--warmup", 2)
SMALL = """
    def describe(self):
        return {"cameras": {"top": {"height": 8, "width": 8}}, "state_dim": 1, "action_queue": False}
"""
KEEPS_A_DIARY = """
    def reset(self):
        print("reset", file=self.diary, flush=True)
"""
DIARY = "self.diary = open(f'diary-{os.getpid()}', 'w')"
WRITES_THE_STATE = """
    print(observation["state"][0], file=self.diary, flush=True)
    time.sleep(0.02)
    return np.zeros((1, 2))
"""
DRIVERS = {
    "run": ("run", "--launches", 2),
    "robots": ("run", "--robots", 2, "--rate", 10),
    "search": ("run", "--robots", "auto", "--rate", 8),
    "ab": ("ab", "--launches", 2),
}


def write_episodes():
    Path("data").mkdir()
    for number, length in enumerate(LENGTHS):
        state = 100 * number + np.arange(length, dtype=np.float32)[:, None]
        np.savez(f"data/{number}.npz", top=np.zeros((length, 8, 8, 3), np.uint8), state=state)
    return "--episodes", "data"


def drive(driver, policy, *arguments):
    command, *own = DRIVERS[driver]
    return vlaprof(command, policy, *FEW, *own, *arguments)


def records():
    return [api.load(path) for path in sorted(Path("records").glob("*.json"))]


def launch_number():
    """For a policy's `load`: which launch it is in, from 1."""
    return "open('launches', 'a').write('.')\nself.launch = os.path.getsize('launches')"


@pytest.mark.slow
@pytest.mark.parametrize("through_a_link", [False, True], ids=["direct", "link"])
@pytest.mark.parametrize("replayed", [False, True], ids=["generated", "replayed"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_each_driver_takes_each_source(driver, replayed, through_a_link):
    # At a higher rate, a search tries fewer numbers.
    arguments = ("--rate", 20) if driver == "search" else ()
    if replayed:
        arguments += write_episodes()
    if through_a_link:
        arguments += ("--link", "rtt=10ms")
    result = drive(driver, write_policy(SMALL + KEEPS_A_DIARY, WRITES_THE_STATE, DIARY), *arguments)
    assert len(records()) == (2 if driver == "ab" else 1), result.err
    for record in records():
        samples = record.samples
        assert record.status == "complete" and record.summary.peak_memory_gib
        assert min(samples.request_ms) >= (30 if through_a_link else 20)
        assert (samples.places is not None) == replayed
        assert (samples.robot is not None) == (record.workload.robots > 1)
        assert (record.robot_search is not None) == (driver == "search")


@pytest.mark.parametrize("driver", ["run", "ab"])
@pytest.mark.slow
def test_each_server_meets_the_episodes_as_recorded_with_a_reset_before_each(driver):
    drive(driver, write_policy(SMALL + KEEPS_A_DIARY, WRITES_THE_STATE, DIARY), *write_episodes())
    diaries = list(Path().glob("diary-*"))
    assert len(diaries) == (4 if driver == "ab" else 2)
    for diary in diaries:
        for episode, length in enumerate(LENGTHS):
            as_recorded = "\n".join(["reset", *(f"{100 * episode + step}.0" for step in range(length))])
            assert f"{as_recorded}\n" in diary.read_text()


@pytest.mark.slow
def test_ab_does_not_move_the_resets_of_generated_episodes():
    Path("robot.yaml").write_text("episode_steps: 8")
    policy = write_policy(SMALL + KEEPS_A_DIARY, WRITES_THE_STATE, DIARY)
    vlaprof("run", policy, *FEW, "--protocol", "robot.yaml")
    (alone,) = Path().glob("diary-*")
    episodes = [part for part in alone.read_text().split("reset\n") if part.count("\n") == 8][-3:]
    vlaprof("ab", policy, *FEW, "--protocol", "robot.yaml", "--launches", 1)
    assert len(episodes) == 3
    for diary in Path().glob("diary-*"):
        assert all(f"reset\n{episode}" in diary.read_text() for episode in episodes)


CARDS = {
    "lists our processes": {},
    "container": {"lists": "host_pid"},
    "wsl": {"lists": "nothing"},
    "without memory": {"lists": "without_memory"},
    "threads": {"lists": "thread_without_memory"},
    "orin": {"uuid": "0", "name": "Orin (nvgpu)", "memory_error": NOT_SUPPORTED, "lists": "junk"},
}
SIDES = ("--requests", 6, "--warmup", 2, "--new", "options.weights=4", "--json")


@pytest.fixture(params=CARDS)
def any_gpu(request, install_driver, monkeypatch):
    card = Card(**CARDS[request.param])
    driver = install_driver(card)
    if request.param == "orin":
        monkeypatch.setattr(machine, "nvmap_used_bytes", lambda: GIB + sum(driver.allocations(card).values()))


@pytest.mark.slow
def test_ab_gives_each_side_its_own_memory_on_every_driver(any_gpu):
    result = vlaprof("ab", GPU_POLICY, *SIDES, "--launches", 2)
    memory = result.json["changes"]["peak_memory_gib"]
    assert (memory["old"], memory["new"], result.code) == (3.0, 5.0, 1)
    assert result.json["paired"] and "memory" in result.json["worse"]
    assert sorted(record.summary.memory_needed_gib for record in records()) == [3.0, 5.0]
    assert not any("gpu_sharing" in note or "did not fit" in note for note in result.json["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["run", "robots", "search"])
def test_the_other_drivers_read_memory_on_every_driver(any_gpu, driver):
    command, *own = DRIVERS[driver]
    vlaprof(command, GPU_POLICY, "--requests", 6, "--warmup", 2, "--option", "sleep_s=0.03", *own, "--rate", 20)
    assert [record.summary.peak_memory_gib for record in records()] == [3.0]


@pytest.mark.slow
def test_ab_does_not_judge_a_memory_that_is_withheld(install_driver):
    install_driver()
    result = vlaprof("ab", GPU_POLICY, *SIDES, "--launches", 2, "--new", "options.device_map=cpu")
    assert "memory" not in result.json["worse"] and "M could not be compared" in result.json["explanation"]


@pytest.mark.slow
def test_ab_lets_whole_launches_take_turns_when_the_second_runs_out_of_memory():
    load = """
        import psutil
        if any(os.path.exists(f"server-{each.pid}") for each in psutil.Process().parent().children()):
            raise MemoryError
        open(f"server-{os.getpid()}", "w")
    """
    result = vlaprof("ab", write_policy(SMALL, load=load), *FEW, "--launches", 2, "--json")
    assert any("did not fit" in note for note in result.json["notes"])
    assert [len(record.samples.launches) for record in records()] == [2, 2]


def everything_written(result):
    files = [path.read_text() for path in Path("records").iterdir()]
    return "\n".join([result.out, result.err, *files])


SECRETS = {"shared": "shared Zq1;Zq2", "old": "old Xq3;Xq4", "new": "new Yq5'Yq6"}


@pytest.mark.parametrize("raised_by", [None, "old", "new"])
@pytest.mark.slow
def test_ab_keeps_the_secrets_of_both_sides_out_of_both_records(raised_by):
    load = f"""
        password = settings.options["db_password"]
        print("connecting with", password)
        if password.startswith({str(raised_by)!r}):
            raise ValueError(f"cannot log in with {{password}}")
    """
    sides = ("--old", f"options.db_password={SECRETS['old']}", f"--new=option=db_password={SECRETS['new']}")
    shared = ("--option", f"db_password={SECRETS['shared']}")
    result = vlaprof("ab", write_policy(SMALL, load=load), *FEW, "--launches", 1, *shared, *sides)
    assert (result.code == 3) == bool(raised_by) and len(records()) == 2
    written = everything_written(result)
    assert [part for part in ("Zq1", "Zq2", "Xq3", "Xq4", "Yq5", "Yq6") if part in written] == []


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.slow
def test_a_failure_in_a_later_launch_loses_no_finished_launch_and_tells_no_secret(driver):
    finished = 2 if driver == "ab" else 1
    load = f"{launch_number()}\nif self.launch > {finished}: raise ValueError(settings.options['api_key'])"
    policy = write_policy(SMALL, "time.sleep(0.02)\nreturn np.zeros((1, 2))", load)
    more = ("--launches", 2) if driver == "robots" else ()
    result = drive(driver, policy, "--option", "api_key=Xq3 Xq4", *more)
    assert result.code == 3 and "Xq" not in everything_written(result)
    for record in records():
        assert record.status == "incomplete" and record.samples.launches[0].memory.peak_bytes()
        assert record.summary.timed_requests >= len(STEPS)
    if driver == "search":
        assert len(record.robot_search.trials) == 1 and record.summary.robots is None


@pytest.mark.parametrize("driver", ["run", "search", "ab"])
@pytest.mark.slow
def test_an_interrupt_in_a_later_launch_loses_no_finished_launch(driver):
    finished = 2 if driver == "ab" else 1
    infer = f"""
        if self.launch == {finished + 1} and self.calls == 9:
            os.kill({os.getpid()}, {int(signal.SIGINT)})
        time.sleep(0.02)
        return np.zeros((1, 2))
    """
    result = drive(driver, write_policy(SMALL, infer, launch_number()))
    assert result.code == 130 and records()
    for record in records():
        assert "interrupted" in record.fault and record.samples.launches[0].requests >= len(STEPS)
        assert driver != "search" or len(record.robot_search.trials) == 1


@pytest.mark.parametrize("driver", ["run", "search", "ab"])
@pytest.mark.slow
def test_an_input_error_in_a_later_launch_keeps_the_finished_launches_and_the_log(driver, monkeypatch):
    prepare, calls = RecordedInputs.prepare, []

    def prepare_until_the_disk_is_full(inputs, *arguments):
        calls.append(inputs)
        if len(calls) > (2 if driver == "ab" else 1):
            raise InputError("Cannot keep the decoded episodes: No space left on device.")
        prepare(inputs, *arguments)

    monkeypatch.setattr(RecordedInputs, "prepare", prepare_until_the_disk_is_full)
    result = drive(driver, write_policy(SMALL, WRITES_THE_STATE, DIARY), *write_episodes())
    assert result.code == 2 and "No space left" in result.err
    assert len(records()) == len(list(Path("records").glob("*.log"))) > 0
    assert all(len(record.samples.places) >= len(STEPS) for record in records())


def test_a_fault_of_our_own_keeps_what_was_measured_and_logs_its_traceback(monkeypatch):
    monkeypatch.setattr(session, "look_into_the_policy", lambda *_: 1 / 0)
    ending = measure(Order(spec=Spec(policy=write_policy(SMALL), device="cpu", requests=5, warmup=0)), Progress())
    assert (ending.exit_code, ending.record.summary.timed_requests) == (3, 5)
    assert "vlaprof itself failed, with ZeroDivisionError" in ending.record.fault
    assert "Traceback" in ending.log_path.read_text()


@pytest.mark.slow
def test_ab_exits_2_when_a_record_is_not_where_it_was_asked_for(monkeypatch):
    monkeypatch.setattr(recording, "keep", lambda path, content: (None, "The disk is full."))
    result = vlaprof("ab", write_policy(SMALL), *FEW, "--launches", 1, "--json")
    assert result.code == 2 and result.json["verdict"] and "The disk is full." in result.err


@pytest.mark.parametrize(
    "setting",
    [{"max_p95_ms": 5}, {"max_memory_gib": 1}, {"min_d": 0}, {"prometheus_file": "a.prom"}, {"robots": 2}],
    ids=json.dumps,
)
def test_ab_refuses_a_setting_that_it_would_ignore(setting):
    (key,) = setting
    for keywords in (setting, {"new": setting}, {"old": setting}):
        with pytest.raises(InputError, match=f"cannot take `{key}`"):
            api.ab("demo", **keywords)
