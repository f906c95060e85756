"""Small checkpoints in LeRobot's real format, loaded by LeRobot itself."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.fakes.foreign import free_port
from tests.support import QUICK, ROOT, hosted, service, vlaprof, vlaprof_process, wait_for, write_policy

pytestmark = pytest.mark.peers
PLUGIN = Path(__file__).with_name("lerobot_plugin")
# Each start of LeRobot takes 10 s, so the older release gets the checks of input and the newer one the other types.
KINDS = {
    "lerobot": ["act", "diffusion"],
    "lerobot-0.7": ["fine_tuned", "plugged_in", "tdmpc", "gaussian_actor", "xvla"],
}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory, peer_python):
    folder = tmp_path_factory.mktemp("checkpoints")
    environment = {**os.environ, "HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(PLUGIN)}
    for release, kinds in KINDS.items():
        maker = Path(__file__).with_name("make_lerobot_checkpoint.py")
        subprocess.run([peer_python(release), maker, folder, *kinds], check=True, env=environment)
    return folder


@pytest.fixture
def run(peer_python):
    return lambda *arguments: vlaprof("run", "--python", peer_python("lerobot"), *QUICK, *arguments, "--json")


@pytest.fixture
def run_newest(peer_python, checkpoints, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(checkpoints / "hub"))
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN))
    python = peer_python("lerobot-0.7")
    return lambda kind, *more: vlaprof("run", checkpoints / kind, "--python", python, *QUICK, *more, "--json").json


def edit(file, change):
    document = json.loads(Path(file).read_text())
    change(document)
    Path(file).write_text(json.dumps(document))


def test_act_needs_no_flags_and_runs_its_model_for_every_request(checkpoints, run):
    step = Path("act/checkpoints/000100")
    model = Path(shutil.copytree(checkpoints / "act", step / "pretrained_model"))
    (step / "training_state").mkdir()
    shutil.copy(model / "model.safetensors", step / "training_state/optimizer_state.safetensors")
    # As a training run on a GPU leaves them. The ImageNet weights cannot be fetched here, and must not be.
    backbone = "ResNet18_Weights.IMAGENET1K_V1"
    edit(model / "config.json", lambda config: config.update(device="cuda", pretrained_backbone_weights=backbone))
    preprocessor = model / "policy_preprocessor.json"
    preprocessor.write_text(preprocessor.read_text().replace('"cpu"', '"cuda"'))
    result = run("act")
    record, size = result.json, {"height": 96, "width": 128}
    assert (result.code, record["name"]) == (0, "act-000100")
    assert record["protocol"]["cameras"] == {"top": size, "left_wrist": size}
    assert (record["protocol"]["precision"], record["workload"]["reply_shape"]) == ("fp32", [20, 14])
    assert record["summary"]["weights_gb"] == sum(file.stat().st_size for file in model.glob("*.safetensors")) / 1e9
    # Two passes of ResNet-18 are about 2 GFLOP, and a queue's pop is microseconds.
    assert min(record["samples"]["stage_ms"]["model"]) > 1
    # This release leaves TF32 off on a robot.
    assert record["policy"]["details"]["tf32_matmul"] is False


@pytest.mark.parametrize(("arguments", "is_on"), [((), True), (("--option", "tf32=false"), False)])
def test_tf32_is_on_where_the_releases_rollout_turns_it_on(run_newest, arguments, is_on):
    assert run_newest("gaussian_actor", *arguments)["policy"]["details"]["tf32_matmul"] is is_on


def test_ab_measures_the_checkpoint_that_a_side_names(checkpoints, peer_python):
    other = shutil.copytree(checkpoints / "act", "other")
    sides = (checkpoints / "act", "--new", f"checkpoint={other}")
    vlaprof("ab", *sides, "--python", peer_python("lerobot"), *QUICK, "--launches", 1)
    records = [json.loads(file.read_text()) for file in Path("records").glob("*.json")]
    assert {Path(record["weights"]["files"][0]["path"]).parent.name for record in records} == {"act", "other"}


def test_a_checkpoint_that_lerobot_does_not_load_is_refused(checkpoints, run):
    shutil.copy(checkpoints / "act/model.safetensors", "other.safetensors")
    result = run(checkpoints / "act", "--checkpoint", "other.safetensors")
    assert result.code == 2 and "did not load" in result.text


def test_a_hugging_face_id_is_loaded_from_the_hubs_cache(checkpoints, run, monkeypatch, tmp_path):
    repo, commit = tmp_path / "hub/models--lab--act-cups", "0123456789" * 4
    shutil.copytree(checkpoints / "act", repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(repo.parent))
    result = run("lab/act-cups")
    assert (result.code, result.json["name"], result.json["policy"]["details"]["type"]) == (0, "act-cups", "act")


def test_a_checkpoint_with_tensors_missing_is_refused(checkpoints, run):
    file = Path(shutil.copytree(checkpoints / "act", "act"), "model.safetensors")
    save_file(dict(list(load_file(file).items())[:1]), file)
    result = run("act")
    assert result.code == 2 and "were not loaded" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("--protocol", "robotwin"), "reports top 96×128"), (("--steps", 4), "no integration steps")],
)
def test_a_setting_that_act_would_ignore_stops_the_run(checkpoints, run, arguments, cause):
    result = run(checkpoints / "act", *arguments)
    assert result.code == 3 and cause in result.err


@pytest.mark.parametrize(
    ("arguments", "steps", "precision"), [((), 6, "fp32"), (("--steps", 2, "--precision", "bf16"), 2, "bf16")]
)
def test_diffusion_takes_its_settings_and_returns_its_executed_actions(checkpoints, run, arguments, steps, precision):
    record = run(checkpoints / "diffusion", "--requests", 3, *arguments).json
    protocol = record["protocol"]
    assert (record["status"], protocol["integration_steps"], protocol["precision"]) == ("complete", steps, precision)
    assert (protocol["prediction_horizon"], protocol["execution_horizon"]) == (16, 8)
    assert record["workload"]["reply_shape"] == [8, 14]


def test_a_fine_tuned_checkpoint_gets_its_robots_inputs_and_not_its_bases(checkpoints, run_newest):
    record = run_newest("fine_tuned")
    assert (list(record["protocol"]["cameras"]), record["protocol"]["state_dim"]) == (["front", "wrist"], 8)
    own_bytes = sum(file.stat().st_size for file in (checkpoints / "fine_tuned").glob("*.safetensors"))
    assert record["summary"]["weights_gb"] == own_bytes / 1e9
    assert "overwritten" in record["weights"]["skipped"][0]["reason"]


def test_a_protocol_may_name_fewer_cameras_at_the_robots_own_size(run_newest):
    Path("robot.yaml").write_text("cameras: {wrist: {height: 48, width: 64}}")
    record = run_newest("fine_tuned", "--protocol", "robot.yaml")
    assert (record["fault"], record["protocol"]["cameras"]) == (None, {"wrist": {"height": 48, "width": 64}})


@pytest.mark.parametrize(("kind", "actions"), [("plugged_in", 20), ("tdmpc", 2), ("gaussian_actor", 1)])
def test_a_type_with_ways_of_its_own_runs(run_newest, kind, actions):
    record = run_newest(kind)
    assert (record["fault"], record["workload"]["reply_shape"]) == (None, [actions, 14])


def test_precision_sets_the_parameters_type_under_the_newest_release(run_newest):
    record = run_newest("xvla", "--precision", "bf16", "--steps", 2)
    assert (record["fault"], record["protocol"]["integration_steps"]) == (None, 2)
    assert record["policy"]["details"].items() >= {"autocast": False}.items()


def test_a_type_that_the_release_lacks_says_so_in_one_line(checkpoints, run):
    result = run(checkpoints / "plugged_in")
    assert result.code == 2 and "0.6.1 has no policy of type 'plugged_in'" in result.err


def test_without_lerobot_the_message_points_to_its_environment(checkpoints):
    result = vlaprof("run", checkpoints / "act", *QUICK)
    assert result.code == 2 and "--python" in result.err


def test_a_dataset_that_lerobot_wrote_is_replayed_from_a_folder_and_from_the_hubs_cache(peer_python, monkeypatch):
    repo, commit = Path("hub/datasets--lab--cups").absolute(), "0123456789" * 4
    writer = Path(__file__).with_name("write_lerobot_dataset.py")
    subprocess.run([peer_python("lerobot-0.7"), writer, repo / "snapshots" / commit], check=True)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    infer = """
        values = [observation["state"][0], *(observation["images"][name].mean() for name in ("left_wrist", "top"))]
        print(observation["instruction"][-1], *values, file=open("seen", "a"), flush=True)
        return np.zeros((12, 14))
    """
    for named in (repo / "snapshots" / commit, "lab/cups"):
        Path("seen").write_text("")
        arguments = ("--episodes", named, "--device", "cpu", "--requests", 5, "--warmup", 0)
        assert (
            vlaprof_process(
                "run", write_policy(infer=infer), *arguments, env={**os.environ, "HF_HUB_CACHE": "hub"}
            ).code
            == 0
        )
        # After the first request and five probes, and before those for the sample of actions.
        seen = np.loadtxt("seen")[6:11]
        assert seen[:, :3].tolist() == [[value >= 130, value, value] for value in (0, 60, 120, 130, 190)]
        assert seen[:, 3] == pytest.approx(seen[:, 1], abs=2.4)


def test_lerobots_own_server_with_a_real_act(checkpoints, peer_python):
    port, names = free_port(), [f"joint{number}" for number in range(14)]
    vector = {"shape": [14], "dtype": "float32", "kind": "tensor", "names": names, "semantics": "joints"}
    image = {"shape": [96, 128, 3], "dtype": "uint8", "kind": "rgb", "semantics": "rgb"}
    config = {
        "deployment": "act",
        "model": {"repo_or_path": str(checkpoints / "act"), "device": "cpu"},
        "zenoh": {"listen_endpoints": [f"tcp/127.0.0.1:{port}"]},
        "semantics": "test",
        "features": [
            {"name": "observation.state", **vector},
            *({"name": f"observation.images.{name}", **image} for name in ("top", "left_wrist")),
        ],
        "action_feature": {"name": "action", **vector},
    }
    Path("server.yaml").write_text(json.dumps(config))
    launch = f"{peer_python('lerobot-0.7').with_name('lerobot-policy-server')} --config_path server.yaml"
    arguments = (
        "--api",
        "lerobot",
        "--launch",
        launch,
        "--checkpoint",
        checkpoints / "act",
        "--link",
        "rtt=2ms",
        "--json",
    )
    record = vlaprof("attach", f"tcp://127.0.0.1:{port}", *QUICK, *arguments).json
    assert (record.get("fault", record), record["workload"]["reply_shape"]) == (None, [20, 14])
    assert record["weights"]["basis"] == "observed" and record["summary"]["peak_memory_gib"] > 0.3
    assert all(
        1 < own < whole
        for own, whole in zip(record["samples"]["stage_ms"]["server"], record["samples"]["request_ms"], strict=True)
    )


def test_the_breakdown_finds_acts_backbone_and_diffusions_loop(checkpoints, run):
    act, diffusion = (
        run(checkpoints / kind, "--breakdown", *more).json["breakdown"]
        for kind, *more in (["act"], ["diffusion", "--steps", 5])
    )
    assert {part["path"]: part["calls"] for part in act["parts"]}["policy.model.backbone"] == 2
    assert {row["path"]: row["calls"] for row in diffusion["modules"]}["policy.diffusion.unet"] == 5


def test_a_checkpoint_is_sent_from_the_services_form(checkpoints, peer_python):
    with service("--device", "cpu", "--policies", checkpoints, "--python", peer_python("lerobot")) as client:
        assert '<option value="act"' in client.get("/jobs/new").text
        path = client.post("/jobs/new", data={"policy": "act", "requests": 5, "warmup": 0}).headers["location"]
        job = wait_for(lambda: (each := client.get(f"/api{path}").json())["finished"] and each, timeout_s=180)
        assert job["state"] == "done" and "2 × 96×128" in client.get(f"/records/{job['record_id']}").text


IN_PROCESS = """
import sys
sys.path += sys.argv[3:]
import numpy as np
import vlaprof
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.control import STATUS_PATH, Status, resolve
from vlaprof.protocols.protocol import Protocol

connection = HttpConnection(sys.argv[2])
status = Status.model_validate_json(connection.request("GET", STATUS_PATH, 30).body)
observation = FixedInputs(resolve(Protocol(), status.description, Protocol()).protocol).warmup(9)
policy = vlaprof.load_policy(sys.argv[1], settings="fast.yaml", device="cpu")
np.testing.assert_array_equal(policy.infer(observation), KServeClient(connection).infer(observation, 60).actions)
"""


def test_load_policy_gives_the_servers_actions(checkpoints, peer_python):
    Path("fast.yaml").write_text("speedups: [channels_last, bf16]\nthreads: 1")
    python = peer_python("lerobot")
    # What installing vlaprof would add goes into a folder of its own, so that LeRobot's environment stays as it is.
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python, "--target", "added"]
    subprocess.run([*install, "--no-deps", "httptools", "nvidia-ml-py", "psutil"], check=True)
    folders = (ROOT / "src", Path("added").absolute())
    with hosted(checkpoints / "act", "--python", python, "--settings", "fast.yaml") as url:
        subprocess.run([python, "-c", IN_PROCESS, checkpoints / "act", url, *folders], check=True)
