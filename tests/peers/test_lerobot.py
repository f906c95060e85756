"""Small checkpoints in LeRobot's real format, loaded by LeRobot itself."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from tests.support import QUICK, vlaprof

pytestmark = pytest.mark.peers
SMALL = {
    "act": {"dim_model": 64, "dim_feedforward": 128, "n_encoder_layers": 1, "chunk_size": 20, "n_action_steps": 20},
    "diffusion": {"down_dims": [32, 64], "num_train_timesteps": 6, "horizon": 16, "n_action_steps": 8},
}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory, peer_python):
    folder = tmp_path_factory.mktemp("checkpoints")
    for kind, config in SMALL.items():
        arguments = [kind, folder / kind, "--cameras", "2", "--size", "96", "128", "--config", json.dumps(config)]
        maker = Path(__file__).with_name("make_lerobot_checkpoint.py")
        subprocess.run([peer_python("lerobot"), maker, *arguments], check=True)
    return folder


@pytest.fixture
def run(peer_python):
    return lambda *arguments: vlaprof("run", "--python", peer_python("lerobot"), *QUICK, *arguments, "--json")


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


def test_without_lerobot_the_message_points_to_its_environment(checkpoints):
    result = vlaprof("run", checkpoints / "act", *QUICK)
    assert result.code == 2 and "--python" in result.err
