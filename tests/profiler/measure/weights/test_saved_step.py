"""The step in a checkpoint's own metadata. tests/peers/test_trainers.py has what the trainers themselves write."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import QUICK, vlaprof, write_policy, write_weights
from vlaprof.profiler.measure.weights.inventory import Inventory

LEROBOT_STEP = "training_state/training_step.json"
BAD_STEPS = [json.dumps({"step": bad, "global_step": bad}) for bad in (-1, True, 1.5, "7", 10**30)]


def step_of(path):
    saved = Inventory([Path(path).absolute()]).count().saved_step
    return saved.step if saved else None


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def write_metadata_pt(path, value):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata/data.pkl", pickle.dumps(value, protocol=2))


def test_lerobots_last_gives_the_step_that_it_points_to():
    write_weights("run/checkpoints/000200/pretrained_model/model.safetensors")
    write(f"run/checkpoints/000200/{LEROBOT_STEP}", {"step": 200})
    Path("run/checkpoints/last").symlink_to("000200")
    weights = Inventory([Path("run/checkpoints/last/pretrained_model").absolute()]).count()
    assert weights.saved_step.step == 200
    assert weights.link_target.endswith("run/checkpoints/000200/pretrained_model/model.safetensors")


def test_a_hub_caches_links_to_blobs_are_not_followed():
    write_weights("blobs/abc")
    write("snapshot/trainer_state.json", {"global_step": 5})
    Path("snapshot/model.safetensors").symlink_to("../blobs/abc")
    weights = Inventory([Path("snapshot").absolute()]).count()
    assert (weights.saved_step.step, weights.link_target) == (5, None)


def test_a_trainer_state_counts_only_for_the_weights_that_it_was_saved_with():
    for folder in ("run", "other/checkpoint-30"):
        write_weights(f"{folder}/model.safetensors")
        write(f"{folder}/trainer_state.json", {"global_step": 30, "best_model_checkpoint": "run/checkpoint-10"})
    assert (step_of("run"), step_of("other/checkpoint-30")) == (None, 30)
    write_weights("other/checkpoint-30/encoder.safetensors")
    assert step_of("other/checkpoint-30/encoder.safetensors") is None


def test_a_number_is_orbaxs_step_only_beside_its_metadata():
    write_weights("exp/250/params/weights.safetensors")
    write_weights("exp/500/model.safetensors")
    write("exp/500/_CHECKPOINT_METADATA", {})
    assert (step_of("exp/250/params"), step_of("exp/500")) == (None, 500)


@pytest.mark.parametrize(
    ("metadata", "step"),
    [({"step": "12"}, 12), ({"step": "12", "epoch": "3"}, None), ({"global_step": "0"}, 0), ({"step": "x"}, None)],
)
def test_the_step_in_a_safetensors_header(metadata, step):
    save_file({"weight": np.ones(3)}, "w.safetensors", metadata)
    assert step_of("w.safetensors") == step


def test_a_pickles_code_is_not_run():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    write_weights("7/model.safetensors")
    write_metadata_pt("7/metadata.pt", {"config": MakesAFolder(), "global_step": 7})
    assert step_of("7") == 7
    assert not Path("ran").exists()


@pytest.mark.parametrize("content", ["", "{", "[1]", "[" * 100_000, *BAD_STEPS], ids=lambda content: content[:16])
def test_broken_metadata_gives_no_step_and_no_error(content):
    write_weights("1/pretrained_model/model.safetensors")
    for name in (f"../{LEROBOT_STEP}", "trainer_state.json", "metadata.pt"):
        write(f"1/pretrained_model/{name}", content)
    assert step_of("1/pretrained_model/model.safetensors") is None


@pytest.mark.slow
def test_a_record_keeps_what_was_stated_and_what_was_read_without_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write_weights("run/checkpoint-30/model.safetensors")
    write("run/checkpoint-30/trainer_state.json", {"global_step": 30})
    Path("run/last").symlink_to("checkpoint-30")
    policy = write_policy(load="open(settings.checkpoint + '/model.safetensors', 'rb').read()")
    stated = ("--training-run", Path.cwd() / "mine", "--training-step", 0)
    record = vlaprof("run", policy, "--checkpoint", "run/last", *stated, *QUICK, "--json").json
    assert record["training"] == {"run": "~/mine", "step": 0}
    assert record["weights"]["saved_step"] == {"step": 30, "source": "trainer_state.json"}
    assert record["weights"]["link_target"] == "~/run/checkpoint-30/model.safetensors"
