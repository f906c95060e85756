"""`vlaprof run` on the CPU, as a user types it. Times are checked only from below: a sleep is never short."""

import hashlib
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from PIL import Image

from tests.support import QUICK, ROOT, check, vlaprof, vlaprof_process, write_policy, write_weights

MIB = 2**20


@pytest.mark.slow
def test_the_demo_gives_all_four_figures_and_a_record_that_verifies():
    result = vlaprof("run", "demo", "--device", "cpu", "--requests", 200, "--steps", 1, "--warmup", 2)
    (path,) = Path("records").glob("*.json")
    record = json.loads(path.read_text())
    summary = record["summary"]
    assert result.code == 0
    assert summary["latency_p95_ms"] == sorted(record["samples"]["request_ms"])[189]
    assert summary["weights_gb"] == Path(record["weights"]["files"][0]["path"]).expanduser().stat().st_size / 1e9
    assert 0.1 < summary["peak_memory_gib"] < 2
    assert 0 < summary["d_score"] <= 100 and check(record, "inputs")["status"] == "pass"
    assert record["protocol"]["integration_steps"] == 1
    assert record["workload"]["sources"]["integration_steps"] == "reported"
    rest = {key: value for key, value in record.items() if key != "id"}
    assert record["id"] == hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    jsonschema.validate(record, json.loads((ROOT / "docs/record.schema.json").read_text()))
    assert vlaprof("verify", path).code == 0
    assert vlaprof("show", path).out in result.out
    assert len(result.out.splitlines()) <= 30
    for expected in ("200 requests", "load peak", "first request", "preprocess", "(L95)"):
        assert expected in result.text


def test_help_does_not_import_torch():
    imports = vlaprof_process("run", "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "typer" in imports
    assert not any(name in imports for name in ("torch", "scipy", "numpy"))


def test_preprocessing_is_part_of_the_round_trip_and_has_its_own_stage():
    body = """
        def preprocess(self, observation):
            time.sleep(0.04)
            return "prepared"
        def postprocess(self, output):
            time.sleep(0.005)
            return {"actions": np.zeros((1, 8, 7))}
    """
    infer = "assert observation == 'prepared'; time.sleep(0.01); print('noise'); return object()"
    record = vlaprof("run", write_policy(body, infer), *QUICK, "--json").json
    stages = record["samples"]["stage_ms"]
    assert record["summary"]["latency_p95_ms"] >= 55
    assert min(stages["preprocess"]) >= 40 and 10 <= min(stages["model"]) < 40 and 5 <= min(stages["postprocess"]) < 40
    assert "noise" in next(Path("records").glob("*.log")).read_text()


@pytest.mark.slow
def test_m_counts_a_brief_spike_in_one_request_and_not_one_during_load():
    def measure(spike_mib):
        infer = f"if self.calls == 15: np.ones({spike_mib} * 2**20, np.uint8)\nreturn np.zeros((8, 7))"
        policy = write_policy(load="np.ones(900 * 2**20, np.uint8)", infer=infer)
        summary = vlaprof("run", policy, *QUICK, "--json").json["summary"]
        return summary["peak_memory_gib"] * 1024, summary["load_peak_gib"] * 1024

    (plain_mib, load_mib), (spiked_mib, _) = measure(0), measure(400)
    assert spiked_mib - plain_mib == pytest.approx(400, rel=0.02)
    assert plain_mib < 200 and load_mib > 900


@pytest.mark.slow
def test_m_includes_the_policys_child_processes():
    child = "import time; held = b'x' * 300 * 2**20; print(flush=True); time.sleep(60)"
    in_background = ["sh", "-c", '"$@" &', "sh", sys.executable, "-c", child]
    load = f"import subprocess; self.child = subprocess.Popen({in_background!r}, stdout=-1); self.child.wait()\n"
    record = vlaprof("run", write_policy(load=load + "self.child.stdout.readline()"), *QUICK, "--json").json
    assert 300 < record["summary"]["peak_memory_gib"] * 1024 < 500
    assert record["summary"]["memory_method"] == "process_tree"


@pytest.mark.slow
def test_m_is_absent_when_children_come_and_go_between_readings():
    policy = write_policy(infer="os.system('sleep 0'); return np.zeros((8, 7))")
    assert "child processes" in vlaprof("run", policy, *QUICK, "--json").json["summary"]["missing"]["peak_memory_gib"]


@pytest.mark.parametrize(
    ("value", "status"),
    [("observation['images']['head'].mean()", "pass"), ("self.calls", "warn"), ("self.calls // 10", "warn")],
)
@pytest.mark.slow
def test_replies_that_do_not_follow_their_observations_warn(value, status):
    record = vlaprof("run", write_policy(infer=f"return np.full((8, 7), {value})"), *QUICK, "--json").json
    assert check(record, "fresh_replies")["status"] == status


@pytest.mark.slow
def test_few_requests_give_l95_but_no_d_and_meet_no_latency_budget():
    write_weights("model.safetensors")
    command = ("run", write_policy(), *QUICK, "--checkpoint", "model.safetensors", "--json")
    result = vlaprof(*command)
    summary = result.json["summary"]
    assert (result.code, summary["d_score"], summary["d_coverage"]) == (0, None, 0.6)
    assert summary["latency_p95_ms"] > 0 and "200" in summary["missing"]["d_score"]
    assert check(result.json, "sample_count")["status"] == "warn"
    assert vlaprof(*command, "--max-p95-ms", 10_000).code == 1


@pytest.mark.parametrize(
    ("budget", "code"),
    [
        (("--max-p95-ms", 10_000, "--max-memory-gib", 8), 0),
        (("--max-p95-ms", 0.001), 1),
        pytest.param(("--max-memory-gib", 0.001), 1, marks=pytest.mark.slow),
        pytest.param(("--min-d", 0), 1, marks=pytest.mark.slow),
    ],
)
def test_budgets_decide_the_exit_code_and_an_absent_figure_meets_none(budget, code):
    result = vlaprof("run", write_policy(), *QUICK, "--requests", 200, *budget)
    assert result.code == code
    assert "--checkpoint" in result.text and "budget" in result.text


@pytest.mark.slow
def test_inputs_are_the_same_whatever_the_warm_up_and_never_repeat():
    infer = """
        import hashlib
        for image in observation["images"].values():
            image[0, 0] = image[0, 0]
        digest = hashlib.md5(b"".join(image.tobytes() for image in observation["images"].values())).hexdigest()
        print(digest, file=open(self.settings.options["log"], "a"))
        return np.zeros((8, 7))
    """
    policy = write_policy(infer=infer)
    records = [vlaprof("run", policy, *QUICK, "--warmup", n, "--option", f"log={n}", "--json").json for n in (1, 9)]
    short, long = (Path(name).read_text().split() for name in "19")
    # The last six give the sample of actions, and repeat on purpose.
    assert short[-26:] == long[-26:]
    # So do the five probes that follow the first request.
    assert len(set(long[6:-6])) == len(long[6:-6]) > len(short[6:-6])
    assert records[0]["workload"]["inputs_sha256"] == records[1]["workload"]["inputs_sha256"]


def test_the_users_frames_and_protocol_reach_the_policy():
    Path("robot/frames/wrist").mkdir(parents=True)
    Image.new("RGB", (64, 48), (200, 100, 50)).save("robot/frames/wrist/0.png")
    Path("robot/arm.yaml").write_text("frames: frames/\nstate_dim: 6\ninstruction: 把杯子放好\nexecution_horizon: 4\n")
    infer = """
        image = observation["images"]["wrist"]
        assert image.shape == (48, 64, 3) and (image // 2 == [100, 50, 25]).all()
        assert observation["state"].shape == (6,) and observation["instruction"] == "把杯子放好"
        return np.zeros((8, 7))
    """
    result = vlaprof("run", write_policy(infer=infer), *QUICK, "--protocol", "robot/arm.yaml", "--json")
    protocol = result.json["protocol"]
    assert (result.code, protocol["name"], protocol["prediction_horizon"]) == (0, "arm", 8)
    assert check(result.json, "inputs")["status"] == "pass"


@pytest.mark.slow
def test_the_record_says_who_stated_each_setting():
    body = "def describe(self): return {'precision': 'torch.bfloat16', 'backend': 'sdpa'}"
    record = vlaprof("run", write_policy(body), *QUICK, "--steps", 4, "--json").json
    assert record["workload"]["sources"] == {
        "cameras": "default",
        "state_dim": "default",
        "precision": "reported",
        "integration_steps": "declared",
        "prediction_horizon": "reported",
        "execution_horizon": "unstated",
    }
    assert (record["protocol"]["precision"], record["policy"]["details"]) == ("bf16", {"backend": "sdpa"})
    assert check(record, "settings")["status"] == check(record, "inputs")["status"] == "warn"


@pytest.mark.slow
def test_a_policy_with_history_is_reset_once_an_episode():
    Path("p.yaml").write_text("episode_steps: 30\nexecution_horizon: 4\n")
    body = "def reset(self): print(self.calls, file=open('resets', 'a'))"
    record = vlaprof("run", write_policy(body), *QUICK, "--protocol", "p.yaml", "--json").json
    untimed = 1 + len(record["samples"]["launches"][0]["warmup_ms"])
    episode = math.ceil(30 / 4)
    timed_before_each = [int(calls) - untimed for calls in Path("resets").read_text().split()]
    assert [count for count in timed_before_each if 0 <= count < 20] == [0, episode, 2 * episode]


QUEUE = """
    if not self.queue:
        time.sleep(0.04)
        self.queue = [np.zeros(7)] * 50
    return self.queue.pop()
"""


def test_a_policy_with_an_action_queue_is_reset_before_every_request():
    policy = write_policy("def reset(self): self.queue = []", QUEUE, "self.queue = []")
    result = vlaprof("run", policy, *QUICK, "--json")
    assert (result.code, result.json["workload"]["reset"]) == (0, "every_request")
    assert min(result.json["samples"]["request_ms"]) >= 40


@pytest.mark.parametrize("body", ["", "def reset(self): pass"])
@pytest.mark.slow
def test_a_queue_that_cannot_be_reset_withholds_l95(body):
    result = vlaprof("run", write_policy(body, QUEUE, "self.queue = []"), *QUICK, "--json")
    summary = result.json["summary"]
    assert (result.code, result.json["status"], summary["latency_p95_ms"]) == (1, "complete", None)
    assert "1 in 50" in summary["missing"]["latency_p95_ms"]


@pytest.mark.slow
def test_a_policy_that_answers_from_a_background_thread_has_no_l95():
    load = "import threading; self.latest, self.chunk = None, np.zeros((8, 7))\n"
    load += "threading.Thread(target=self.work, daemon=True).start()"
    body = """
        def work(self):
            while True:
                seen = self.latest
                time.sleep(0.03)
                self.chunk = np.full((8, 7), 0 if seen is None else seen["images"]["head"].mean())
    """
    infer = "self.latest = observation; return self.chunk + 0.01 * observation['state'][0]"
    result = vlaprof("run", write_policy(body, infer, load), *QUICK, "--json")
    assert result.code == 1 and "background" in result.json["summary"]["missing"]["latency_p95_ms"]


@pytest.mark.slow
def test_a_run_that_ends_inside_an_episode_of_growing_latency_and_memory_has_neither_figure():
    infer = "self.kept.append(np.ones(2**18)); time.sleep(0.002 * len(self.kept)); return np.zeros((8, 7))"
    policy = write_policy("def reset(self): self.kept = []", infer, "self.kept = []")
    result = vlaprof("run", policy, *QUICK, "--requests", 40, "--json")
    missing = result.json["summary"]["missing"]
    assert result.code == 1 and "memory grows" in missing["peak_memory_gib"]
    assert "40 requests into one of 63. Measure whole episodes with --requests 63" in missing["latency_p95_ms"]


@pytest.mark.slow
def test_a_tail_on_a_few_of_the_users_frames_is_in_l95():
    Path("frames/top").mkdir(parents=True)
    for number in range(300):
        Image.new("L", (16, 16), 200 * (number > 260 and number % 10 in range(1, 7))).save(f"frames/top/{number}.png")
    Path("robot.yaml").write_text("frames: frames")
    infer = "time.sleep(0.04 * (observation['images']['top'].mean() > 100)); return np.zeros((8, 7))"
    record = vlaprof("run", write_policy(infer=infer), *QUICK, "--requests", 200, "--protocol", "robot.yaml", "--json")
    assert record.json["summary"]["timed_requests"] == 300 and record.json["summary"]["latency_p95_ms"] >= 40


def test_a_record_holds_no_secret_and_no_home_folder(tmp_path):
    write_weights("model.safetensors")
    body = (
        "def describe(self): return {'note': os.environ['WANDB_API_KEY'], 'url': 'https://me:hunter2@host/x?sig=abc'}"
    )
    options = ("--option", "hf_token=s3cr3t", "--option", "unnorm_key=bridge_orig", "--option", "eos_token=7")
    options += ("--option", "db_pass=s3cr3t2", "--option", 'cfg={"token":"s3cr3t3"}', "--option", "x=--token s3cr3t4")
    environment = {**os.environ, "HOME": str(tmp_path), "WANDB_API_KEY": "0123456789abcdef"}
    policy = tmp_path / write_policy(body)
    result = vlaprof("run", policy, *QUICK, *options, "--checkpoint", ".", "--json", env=environment)
    assert result.code == 0
    for private in ("s3cr3t", "hunter2", "sig=abc", "0123456789abcdef", str(tmp_path)):
        assert private not in result.out
    assert result.json["policy"]["options"].items() >= {"unnorm_key": "bridge_orig", "eos_token": "7"}.items()
    assert result.json["weights"]["files"][0]["path"] == "~/model.safetensors"


@pytest.mark.slow
def test_a_name_stays_text_on_screen_and_inside_the_folder():
    result = vlaprof("run", write_policy(), *QUICK, "--name", "../[bold]x\x1b[2J")
    assert "../[bold]x\\x1b[2J" in result.out
    assert len(list(Path("records").glob("*.json"))) == 1


@pytest.mark.slow
def test_modules_beside_the_policy_may_have_our_packages_names():
    Path("servers").mkdir()
    Path("servers/__init__.py").write_text("VALUE = 1")
    for name in ("profiler.py", "protocols.py", "loadgen.py"):
        Path(name).write_text("VALUE = 1")
    load = "import servers, profiler, protocols, loadgen; assert servers.VALUE == profiler.VALUE == 1"
    assert vlaprof("run", write_policy(load=load), *QUICK).code == 0


@pytest.mark.slow
def test_proxy_variables_are_ignored():
    environment = {**os.environ, "HTTP_PROXY": "unusable", "ALL_PROXY": "unusable", "NO_PROXY": ""}
    assert vlaprof("run", write_policy(), *QUICK, env=environment).code == 0


def test_an_interpreter_that_lacks_the_servers_needs_gets_the_install_line():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    result = vlaprof("run", write_policy(), *QUICK, "--python", "bare/bin/python")
    assert result.code == 2
    assert "bare/bin/python -m pip install fastapi uvicorn numpy prometheus-client" in result.err


@pytest.mark.slow
def test_the_users_own_anchors_are_used_and_kept():
    Path("s.yaml").write_text(
        "version: mine\nweights_gb: {best: 0.000001, worst: 0.0001, weight: 1}\n"
        "peak_memory_gib: {best: 1, worst: 2, weight: 0}\nlatency_p95_ms: {best: 1, worst: 2, weight: 0}\n"
    )
    size = write_weights("w.safetensors", 10_000)
    options = ("--requests", 200, "--checkpoint", "w.safetensors", "--scoring", "s.yaml", "--json")
    record = vlaprof("run", write_policy(), *QUICK, *options).json
    assert record["summary"]["d_score"] == pytest.approx(100 * math.log(1e5 / size) / math.log(100))
    assert record["scoring"]["version"] == "mine"


@pytest.mark.slow
def test_the_example_policy_runs_with_the_example_protocol():
    examples = ROOT / "examples"
    result = vlaprof("run", examples / "policy.py", *QUICK, "--protocol", examples / "my-robot.yaml", "--json")
    assert (result.code, result.json["workload"]["reply_shape"]) == (0, [50, 14])
