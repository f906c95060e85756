"""Each test meets a message that gives advice, does just what it says, and checks the figure that comes of that."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vlaprof as api
from tests.fakes.foreign import launchable, running
from tests.support import QUICK, check, vlaprof, write_policy, write_weights
from vlaprof.common.errors import InputError

CPU = ("--device", "cpu")
SMALL = "cameras: {head: {height: 8, width: 8}}\n"
MODEL_MS = 5
MODEL = f"time.sleep({MODEL_MS / 1000})\nreturn np.full((8, 7), observation['state'].sum())"


def measured(*arguments, **options):
    result = vlaprof(*arguments, "--json", **options)
    assert result.code == 0, result.text
    return result.json


def advised(text, pattern):
    """The words that the advice says to type."""
    match = re.search(pattern, " ".join(text.split()))
    assert match, text
    return shlex.split(match[1])


def said(record, name):
    return check(record, name)["detail"]


def l95_ms(record):
    return record["summary"]["latency_p95_ms"]


def protocol(text=""):
    Path("robot.yaml").write_text(SMALL + text)
    return "--protocol", "robot.yaml"


def write_frames(count):
    Path("frames/head").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.fromarray(np.full((8, 8, 3), 2 * number, np.uint8)).save(f"frames/head/{number:03}.png")


# A policy that does not load or answer


@pytest.mark.slow
def test_add_the_projects_root_to_pythonpath():
    Path("project/envs").mkdir(parents=True)
    Path("project/envs/sizes.py").write_text("HORIZON = 5")
    Path("project/policy").mkdir()
    infer = "from envs.sizes import HORIZON\nreturn np.zeros((HORIZON, 7))"
    policy = write_policy(infer=infer, name="project/policy/deploy.py")
    (folder,) = advised(vlaprof("run", policy, *QUICK).text, r"is in (\S+), where .* Add that folder to PYTHONPATH")
    search_path = os.pathsep.join([folder, os.environ.get("PYTHONPATH", folder)])
    assert measured("run", policy, *QUICK, env={"PYTHONPATH": search_path})["protocol"]["prediction_horizon"] == 5


@pytest.mark.slow
def test_name_another_function():
    Path("policy.py").write_text(Path(write_policy(infer=MODEL)).read_text().replace("def load(", "def build("))
    (form,) = advised(vlaprof("run", "policy.py", *QUICK).text, r"name another as (\S+)\.")
    assert l95_ms(measured("run", form.replace("FUNCTION", "build"), *QUICK)) >= MODEL_MS


@pytest.mark.slow
def test_rename_a_module_that_clashes():
    Path("queue.py").write_text("HORIZON = 5")
    assert "Rename yours" in vlaprof("run", write_policy(load="from queue import HORIZON"), *QUICK).text
    Path("queue.py").rename("my_queue.py")
    measured("run", write_policy(load="from my_queue import HORIZON"), *QUICK)


def test_return_the_actions_under_their_key():
    assert "{'actions': array}" in vlaprof("run", write_policy(infer="return {'a': np.ones((5, 7))}"), *QUICK).text
    record = measured("run", write_policy(infer="return {'actions': np.ones((5, 7))}"), *QUICK)
    assert record["protocol"]["prediction_horizon"] == 5


@pytest.mark.slow
def test_pass_a_function_that_builds_what_cannot_be_sent():
    class Policy:
        def __init__(self, settings):
            self.steps = (step for step in range(9))

        def infer(self, observation):
            return np.ones((5, 7))

    with pytest.raises(InputError, match=r"Pass a load\(settings\) function"):
        api.measure(Policy(None), device="cpu")
    assert api.measure(lambda settings: Policy(settings), device="cpu", requests=3).protocol.prediction_horizon == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slow_part", "flag"),
    [
        ({"load": "time.sleep(2)"}, "--startup-timeout"),
        ({"infer": "time.sleep(2 if self.calls == 2 else 0)\nreturn np.ones((5, 7))"}, "--timeout"),
    ],
)
def test_raise_a_timeout(slow_part, flag):
    run = ("run", write_policy(**slow_part), *QUICK)
    (named,) = advised(vlaprof(*run, flag, 1).text, r"raise (--[\w-]+)")
    measured(*run, flag, 1, named, 60)


@pytest.mark.slow
def test_load_another_kind_of_checkpoint_in_a_policy_file():
    size = write_weights("model/model.safetensors", 100_000)
    command = advised(vlaprof("run", "model", *QUICK).text, r"vlaprof (run FILE.py --checkpoint \S+)")
    write_policy(load="open(settings.checkpoint + '/model.safetensors', 'rb').read()", name="FILE.py")
    assert measured(*command, *QUICK)["summary"]["weights_gb"] == size / 1e9


# Settings


@pytest.mark.slow
def test_return_what_is_in_force_from_describe():
    run = ("run", "policy.py", *QUICK, "--steps", 4, "--precision", "bf16")
    write_policy()
    assert "Return what is in force from describe()" in str(measured(*run)["checks"])
    write_policy("def describe(self): return {'integration_steps': 4, 'precision': 'bf16'}")
    assert "did not confirm" not in str(measured(*run)["checks"])


@pytest.mark.parametrize(("flags", "text"), [(("--rate", 10), ""), ((), "control_hz: 80"), (("--control-hz", 80), "")])
@pytest.mark.slow
@pytest.mark.usefixtures("late_timers_are_forgiven")
def test_give_the_robots_a_rate(flags, text):
    run = ("run", write_policy(infer=MODEL), *CPU, "--requests", 10, "--warmup", 2, "--robots", 2)
    assert "give --rate or --control-hz" in vlaprof(*run).text
    assert measured(*run, *flags, *protocol(text))["workload"]["rate_hz"] == 10


@pytest.mark.parametrize("returned", [3, 12, 30])
@pytest.mark.slow
def test_set_a_horizon_to_the_length_of_a_reply(returned):
    def run(horizons):
        text = "".join(f"{key}: {value}\n" for key, value in horizons.items())
        return "run", write_policy(infer=f"return np.ones(({returned}, 7))"), *QUICK, *protocol(text)

    horizons = {"prediction_horizon": 16, "execution_horizon": 8}
    *keys, _, length = advised(vlaprof(*run(horizons)).text, r"Set ([a-z_ ]+ to \d+)")
    horizons |= {key: length for key in keys if key != "and"}
    assert measured(*run(horizons))["protocol"]["prediction_horizon"] == returned


@pytest.mark.slow
def test_install_into_an_environment_that_has_no_pip():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    result = vlaprof("run", write_policy(), *QUICK, "--python", "bare/bin/python")
    (line,) = re.findall(r"Install with: (.* -m pip install)", result.text)
    subprocess.run(f"{line} --help", shell=True, check=True, capture_output=True)


# How long a run is


@pytest.mark.slow
def test_send_all_the_frames():
    write_frames(40)
    infer = "time.sleep(0.05 if observation['images']['head'].mean() > 69 else 0)\nreturn np.ones((8, 7))"
    run = ("run", write_policy(infer=infer), *QUICK, *protocol("frames: frames"))
    record = measured(*run, *advised(said(measured(*run), "frames"), r"Use (--requests \d+)"))
    assert check(record, "frames")["status"] == "pass" and l95_ms(record) >= 50


CACHE = """
key = (observation["images"]["head"] >> 1).tobytes()
if key not in self.seen:
    time.sleep(0.03)
    self.seen[key] = np.full((8, 7), observation["images"]["head"].mean())
return self.seen[key]
"""


@pytest.mark.slow
def test_leave_out_the_frames_that_a_cache_repeats():
    write_frames(8)
    run = ("run", write_policy(infer=CACHE, load="self.seen = {}"), *CPU, "--requests", 40)
    assert "leave out `frames`" in vlaprof(*run, *protocol("frames: frames")).text.lower()
    record = measured(*run, *protocol())
    assert min(record["samples"]["request_ms"]) >= 30


@pytest.mark.slow
def test_measure_whole_episodes():
    infer = (
        "self.step += 1\ntime.sleep(0.002 + 0.001 * min(self.step, 40))\nreturn np.full(7, observation['state'].sum())"
    )
    policy = write_policy("def reset(self): self.step = 0", infer, load="self.step = 0")
    run = ("run", policy, *CPU, "--warmup", 2, *protocol("episode_steps: 40"))
    more = advised(vlaprof(*run, "--requests", 25).text, r"whole episodes with (--requests \d+)")
    assert l95_ms(measured(*run, *more)) >= 2 + 38


@pytest.mark.slow
def test_warm_up_for_longer_and_time_more_requests():
    size = write_weights("w.safetensors")
    policy = write_policy(infer=MODEL, load="open(settings.checkpoint, 'rb').read()")
    run = ("run", policy, *CPU, "--checkpoint", "w.safetensors")
    record = measured(*run, "--requests", 10, "--warmup", 0)
    warmup = advised(said(record, "warmup"), r"Use (--warmup \d+)")
    requests = advised(str(record["summary"]), r"upper bound. Use (--requests \d+)")
    record = measured(*run, *warmup, *requests)
    assert "cannot show" not in said(record, "warmup") and "too few" not in str(record["summary"])
    assert record["summary"]["weights_gb"] == size / 1e9 and record["summary"]["d_score"] is not None


# Memory

WORKER = "import sys; held = b'x' * 100 * 2**20\nfor line in sys.stdin: print(flush=True)"


@pytest.mark.slow
def test_keep_the_workers_alive():
    start = f"import subprocess as s; self.worker = s.Popen([sys.executable, '-c', {WORKER!r}], stdin=-1, stdout=-1)"
    ask = "self.worker.stdin.write(b'\\n'); self.worker.stdin.flush(); self.worker.stdout.readline()"
    answer = "return np.ones((8, 7))"
    alone = measured("run", write_policy(), *QUICK)["summary"]["peak_memory_gib"]
    result = vlaprof("run", write_policy(infer=f"{start}\n{ask}\nself.worker.communicate()\n{answer}"), *QUICK)
    assert "Keep its workers alive" in result.text
    record = measured("run", write_policy(load=start, infer=f"{ask}\n{answer}"), *QUICK)
    assert (record["summary"]["peak_memory_gib"] - alone) * 1024 == pytest.approx(105, abs=10)


# Another project's server


def attach(address, *more):
    return "attach", address, "--api", "openpi", "--requests", 20, "--warmup", 2, *more


@pytest.mark.slow
def test_launch_through_a_shell():
    address, command = launchable("openpi")
    assert "Use sh -c '...'" in vlaprof(*attach(address, *CPU, "--launch", f"cd . && {command}")).text
    through_a_shell = measured(*attach(address, *CPU, "--launch", f"sh -c 'cd . && {command}'"))
    address, command = launchable("openpi")
    direct = measured(*attach(address, *CPU, "--launch", command))
    expected_gib = pytest.approx(direct["summary"]["peak_memory_gib"], abs=0.01)
    assert through_a_shell["summary"]["peak_memory_gib"] == expected_gib


@pytest.mark.slow
def test_name_the_process_of_a_server_that_already_listens():
    with running("openpi") as (address, pid):
        assert "measure it with --pid" in vlaprof(*attach(address, "--launch", sys.executable)).text
        assert "pass --pid PID" in vlaprof(*attach(address)).text
        assert measured(*attach(address, "--pid", pid))["summary"]["peak_memory_gib"] > 0.01


# Comparing


@pytest.mark.slow
def test_vary_what_differs_and_time_enough_requests():
    def compare(*more, requests=20):
        for name, settings in (("old", ("--steps", 2)), ("new", ("--steps", 4, *protocol("instruction: go")))):
            measured("run", write_policy(infer=MODEL), *QUICK, *settings, "--requests", requests, "--out", name)
        newest = [max(Path(name).glob("*.json"), key=os.path.getmtime) for name in ("old", "new")]
        return ("compare", *newest, *more)

    command = compare()
    vary = advised(vlaprof(*command).text, r"pass (--vary \S+)\.")
    _, requests = advised(vlaprof(*command, *vary).text, r"Measure both with (--requests \d+)")
    result = vlaprof(*compare(*vary, requests=requests))
    assert result.code != 2 and "Measure both with --requests" not in result.text
