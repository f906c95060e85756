"""`optimize` on policies that sleep for each step, so that the right answer is known."""

import json
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml

import vlaprof as api
from tests.profiler.service.client import ON_CPU, text
from tests.support import is_gone, service, started, vlaprof, vlaprof_process, wait_for, write_policy
from vlaprof.profiler.record.statistics import percentile

SMALL = "cameras: {top: {height: 16, width: 16}}\nstate_dim: 4\n"
ON_A_SMALL_ROBOT = ("--device", "cpu", "--protocol", "robot.yaml")
SHORT = ("--requests", 10, "--launches", 4, "--warmup", 2)
# `malloc` does nothing for a policy that sleeps, and on a busy machine it would now and then win by chance.
LOAD = """
import types, vlaprof.servers.speedups.process as process
process.ctypes = types.SimpleNamespace(CDLL=lambda name: "a C library with no mallopt")
self.steps = settings.integration_steps or 10
open("pids", "a").write(f"{os.getpid()} ")
"""


def stepped_policy(fault="", load="", folder="."):
    """A request takes 10 ms for each step, which a busy host does not drown. `fault` may change `actions`."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "robot.yaml").write_text(SMALL)
    return write_policy(
        load=LOAD + load,
        infer=f"""time.sleep(0.01 * self.steps)
actions = np.tile(observation["state"], (8, 1)) + observation["images"]["top"].mean() / 255
{fault}
return actions""",
        name=f"{folder}/policy.py",
    )


def trial_of(result, steps):
    return next(trial for trial in result["trials"] if trial["settings"] == {"steps": steps})


def assert_no_server_is_left():
    wait_for(lambda: all(is_gone(int(pid)) for pid in Path("pids").read_text().split()))


@pytest.mark.slow
def test_trials_that_are_wrong_crash_or_hang_lose_and_the_best_of_the_rest_is_confirmed():
    policy = stepped_policy("""
if self.steps == 1: actions += 0.5
if self.steps == 2: os._exit(7)
if self.steps == 3: time.sleep(1000)
if self.steps == 4: actions += 0.001""")
    steps = ("--try-steps", "1,2,3", "--try-steps", "4,20")
    done = vlaprof_process("optimize", policy, *ON_A_SMALL_ROBOT, *SHORT, *steps, "--max-time", 500, "--json")
    result = done.json
    assert done.code == 0 and result["confirmed"] and result["settings"] == {"steps": 4}
    statuses = [trial_of(result, steps)["status"] for steps in (1, 2, 3, 4, 20)]
    assert statuses == ["actions_differ", "failed", "failed", "kept", "not_faster"]
    assert "code 7" in trial_of(result, 2)["reason"] and "cut" in trial_of(result, 3)["reason"]
    assert trial_of(result, 20)["action_rmse"] is None
    low, high = result["speedup_interval"]
    assert 1 < low <= result["speedup"] <= high
    assert result["action_difference"]["rmse"] == pytest.approx(0.001, rel=0.01)
    assert result["action_difference"]["observations"] == 32
    assert result["max_action_error"] == pytest.approx(
        max(0.015 * result["action_spread"], 0.01 * result["action_std"]), rel=0.06
    )

    assert yaml.safe_load(Path(result["settings_file"]).read_text())["steps"] == 4
    old, new = api.load(result["old_record_file"]), api.load(result["new_record_file"])
    assert len(list(Path("records").glob("*.json"))) == 2 and old.pairing == new.pairing
    assert percentile(old.samples.request_ms, 50) / percentile(new.samples.request_ms, 50) == pytest.approx(
        result["speedup"]
    )
    # The policy has no torch, and the server's refusal of a speed-up is enough to give up all that need it.
    refusals = [trial["reason"] for trial in result["trials"] if "cannot" in trial["reason"]]
    assert len(refusals) == 2 and sum("speed-up malloc cannot" in reason for reason in refusals) == 1
    assert "as fast with 4 steps" in Path(result["report_file"]).read_text()
    assert_no_server_is_left()


@pytest.mark.slow
def test_a_winner_that_is_right_only_on_the_searchs_observations_gives_way_to_the_next_best():
    # With 2 steps it is right in its first launch, and later only on what it saw there.
    stepped_policy(
        load="self.is_first = self.steps == 2 and not os.path.exists('seen')",
        fault="""
if self.is_first: open("seen", "a").write(observation["state"].tobytes().hex())
elif self.steps == 2 and observation["state"].tobytes().hex() not in open("seen").read(): actions += 0.5""",
    )
    best = api.optimize(
        "policy.py", device="cpu", protocol="robot.yaml", try_steps=[2, 5], max_action_error=0.01,
        requests=10, launches=4, warmup=2, out="tuned",
    )  # fmt: skip
    assert best.confirmed and best.settings == {"steps": 5} and best.settings_file.parent == Path("tuned")
    assert best.trials[0].status == "actions_differ" and "confirmation" in best.trials[0].reason
    # No observation of the confirmation was seen before.
    assert best.trials[0].action_rmse == pytest.approx(0.5)
    assert best.records[1].protocol.integration_steps == 5


@pytest.mark.slow
def test_a_leader_whose_interval_is_wide_stays_the_unconfirmed_result():
    # With 2 steps it is far faster, except in every third launch.
    load = """if self.steps == 2:
    open("launches", "a").write("x")
    self.steps = 20 if len(open("launches").read()) % 3 == 0 else 2"""
    length = ("--requests", 6, "--launches", 3, "--warmup", 2)
    done = vlaprof_process(
        "optimize", stepped_policy(load=load), *ON_A_SMALL_ROBOT, *length, "--try-steps", "2,6", "--json"
    )
    result = done.json
    assert done.code == 4 and result["settings"] == {"steps": 2} and "varied too much" in result["why_unconfirmed"]
    assert result["speedup_interval"][0] < 1 < result["speedup"] and result["unseen_observations"]
    assert "made up the observations and the instructions" in Path(result["report_file"]).read_text()


@pytest.mark.slow
def test_a_trial_that_breaks_a_budget_loses_and_then_nothing_wins():
    policy = stepped_policy(load="self.held = np.ones(2**29 if self.steps == 2 else 1, np.uint8)")
    done = vlaprof_process("optimize", policy, *ON_A_SMALL_ROBOT, "--try-steps", 2, "--max-memory-gib", 0.4)
    assert done.code == 0 and "Nothing won" in done.text
    assert "breaks the budget of 0.4 GiB" in done.text
    assert not list(Path("records").glob("*.yaml")) and len(list(Path("records").glob("*.html"))) == 1


@pytest.mark.slow
def test_the_time_limit_cuts_a_confirmation_that_hangs():
    policy = stepped_policy(
        load="if self.steps == 2 and os.path.exists('tried'): time.sleep(1000)\nif self.steps == 2: open('tried', 'w')"
    )
    began_s = time.monotonic()
    done = vlaprof_process("optimize", policy, *ON_A_SMALL_ROBOT, "--try-steps", 2, "--max-time", 45, "--json")
    # A pair that hangs is cut anyway, but only after more than a minute of its own.
    assert time.monotonic() - began_s < 60
    result = done.json
    assert done.code == 4 and result["settings"] == {"steps": 2} and not result["confirmed"]
    assert result["speedup_interval"] == [None, None] and "time ran out" in result["why_unconfirmed"]
    assert_no_server_is_left()


FROM_PYTHON = """
import vlaprof
best = vlaprof.optimize("policy.py", device="cpu", protocol="robot.yaml", try_steps=[2, 3])
print(best.model_dump_json())
"""


@pytest.mark.slow
@pytest.mark.parametrize("caller", ["command", "python"])
def test_an_interrupt_gives_the_best_so_far_as_unconfirmed(caller):
    policy = stepped_policy("if self.steps == 3: open('hanging', 'w'); time.sleep(1000)")
    if caller == "python":
        running = started("-c", FROM_PYTHON, command=[sys.executable])
    else:
        running = started("optimize", policy, *ON_A_SMALL_ROBOT, "--try-steps", "2,3", "--json")
    with running as process:
        wait_for(Path("hanging").exists, 200)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate(timeout=30)[0])
    assert process.returncode == (0 if caller == "python" else 130)
    assert result["interrupted"] and not result["confirmed"] and result["settings"] == {"steps": 2}
    assert api.load(result["new_record_file"]).protocol.integration_steps == 2
    assert "Unconfirmed" in Path(result["report_file"]).read_text()
    assert result["latency_p50_ms"] == result["latency_p95_ms"] == {"old": None, "new": None}
    assert "L95" not in Path(result["report_file"]).read_text()
    assert "UNCONFIRMED" in Path(result["settings_file"]).read_text()
    assert_no_server_is_left()
    if caller == "command":
        used = vlaprof("run", policy, "--device", "cpu", "--settings", result["settings_file"], "--requests", 5)
        assert "are unconfirmed" in used.text
        with pytest.warns(UserWarning, match="are unconfirmed"):
            api.load_policy(policy, device="cpu", settings=result["settings_file"])


@pytest.mark.slow
def test_a_policy_that_admits_only_one_server_is_tried_alone():
    load = "import fcntl\nself.lock = open('lock', 'w')\nfcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    done = vlaprof_process("optimize", stepped_policy(load=load), *ON_A_SMALL_ROBOT, *SHORT, "--try-steps", 2, "--json")
    assert done.code == 0 and done.json["settings"] == {"steps": 2} and "run alone" in done.text


@pytest.mark.slow
def test_the_services_form_gives_the_report_and_the_settings():
    stepped_policy(folder="policies")
    form = {"policy": "policy.py", "protocol": "robot.yaml", "try_steps": "2, 20", "requests": 10, "launches": 4}
    with service(*ON_CPU) as client:
        assert 'name="optimize"' in client.get("/jobs/new").text
        assert "needs “Optimize”" in text(client.post("/jobs/new", data=form))
        path = client.post("/jobs/new", data=form | {"optimize": "true"}).headers["location"]
        wait_for(lambda: client.get(f"/api{path}").json()["state"] not in ("queued", "running"), 500)
        assert client.get(f"/api{path}").json()["optimization"]["settings"] == {"steps": 2}
        assert "as fast with 2 steps" in text(client.get(path))
        assert "The trials" in client.get(f"{path}/report.html").text
        assert yaml.safe_load(client.get(f"{path}/settings.yaml").text)["steps"] == 2
        assert 'value="2,20"' in client.get("/jobs/new", params={"like": path.rpartition("/")[2]}).text


def test_an_original_that_fails_ends_the_search():
    done = vlaprof("optimize", write_policy(infer="raise ValueError('no arm')"), "--device", "cpu")
    assert done.code == 3 and "no arm" in done.text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"try_steps": "2,many"}, "`try_steps`"),
        ({"try_steps": [0]}, "`try_steps`"),
        ({"speedups": "bf16"}, "cannot take `speedups`"),
        ({"robots": 2}, "cannot take `robots`"),
        ({"action_samples": 8}, "at least 32"),
        ({"max_action_error": -1}, "`max_action_error`"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(settings, cause):
    with pytest.raises(api.InputError, match=cause):
        api.optimize("demo", **settings)
    assert not Path("records").exists()
