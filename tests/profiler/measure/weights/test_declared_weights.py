"""W from a checkpoint's folder alone, for a server whose loading nobody saw."""

import hashlib
import json
import os
import time
from pathlib import Path

import pytest

from tests.fakes.gpu_run import status_of
from tests.records import make_record
from tests.support import write_onnx, write_torch, write_weights
from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_key
from vlaprof.profiler.measure.weights import files
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.record.absences import Absence


def make(*names):
    for name in names:
        write_weights(f"ck/{name}")


def index(folder, *shards, name="model.safetensors.index.json"):
    Path(folder, name).write_text(json.dumps({"weight_map": {f"t{n}": shard for n, shard in enumerate(shards * 2)}}))


def count(*checkpoints, reported=()):
    return Inventory([locate(name) for name in checkpoints]).count([Path(path).absolute() for path in reported])


def counted(weights):
    return sorted(str(Path(file.path).relative_to(Path("ck").absolute())) for file in weights.files)


@pytest.mark.parametrize(
    ("loaded", "left"),
    [
        (["model.safetensors"], ["pytorch_model.bin", "tf_model.h5", "flax_model.msgpack"]),
        (["model.safetensors"], ["optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin"]),
        (["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], []),
        (["action_sampler.safetensors"], []),
        (["params/_METADATA", "params/ocdbt.process_0/d/0a"], ["train_state/_METADATA"]),
        (["weights.npz"], []),
        (
            [
                "020000/pretrained_model/model.safetensors",
                "020000/pretrained_model/policy_preprocessor_step_3_normalizer_processor.safetensors",
            ],
            ["020000/training_state/optimizer_state.safetensors"],
        ),
    ],
)
def test_a_folder_of_one_model_is_counted(loaded, left):
    make(*loaded, *left)
    weights = count("ck")
    assert (counted(weights), weights.absent, weights.basis) == (loaded, None, "declared")
    explained = [Path(skipped.path) for skipped in weights.skipped]
    for name in left:
        assert name.endswith(".json") or any(Path("ck", name).absolute().is_relative_to(path) for path in explained)


def test_a_hub_cache_counts_the_current_revision_once():
    repo = Path("models--org--name")
    files = {
        "new/model-00001-of-00002.safetensors": 1_500_000,
        "new/model-00002-of-00002.safetensors": 500_000,
        "new/pytorch_model.bin": 2_000_000,
        "new/training_state/optimizer_state.safetensors": 4_000_000,
        "old/model.safetensors": 2_000_000,
    }
    (repo / "blobs").mkdir(parents=True)
    for number, (name, size) in enumerate(files.items()):
        blob, link = repo / "blobs" / str(number), repo / "snapshots" / name
        blob.write_bytes(bytes(size))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(blob.absolute())
    index(repo / "snapshots/new", *(Path(name).name for name in list(files)[:2]))
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("new")
    weights = count(str(repo))
    assert sum(file.bytes for file in weights.files) == 2_000_000
    assert weights.files[1].sha256 == hashlib.sha256(bytes(500_000)).hexdigest()
    assert len(weights.skipped) == 2
    (repo / "blobs/1").unlink()
    with pytest.raises(InputError, match="broken link"):
        count(str(repo))


@pytest.mark.parametrize(
    "names",
    [
        (
            "checkpoints/010000/pretrained_model/model.safetensors",
            "checkpoints/020000/pretrained_model/model.safetensors",
        ),
        ("checkpoint-500/model.safetensors", "checkpoint-1000/model.safetensors"),
        ("policy_epoch_100_seed_0.ckpt", "policy_epoch_200_seed_0.ckpt"),
        ("policy_best.ckpt", "policy_last.ckpt"),
        ("epoch=0100-score=0.9.ckpt", "latest.ckpt"),
        ("checkpoints/steps_5000_pytorch_model.pt", "checkpoints/steps_10000_pytorch_model.pt"),
        ("model.pt", "model_ema.pt"),
        ("model.safetensors", "ema/model.safetensors"),
        ("model.safetensors", "diffusion_pytorch_model.safetensors"),
        ("model.safetensors", "teacher/model.safetensors"),
        ("libero_10/model.safetensors", "libero_goal/model.safetensors"),
        ("vla.Q4_K_M.gguf", "vla.Q8_0.gguf"),
    ],
)
def test_a_folder_of_several_models_gives_no_w_and_lists_them(names):
    make(*names)
    weights = count("ck")
    assert not weights.files and all(name in weights.absent for name in names)
    assert counted(count(*(f"ck/{name}" for name in names))) == sorted(names)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_refused(indexed):
    make("model-00001-of-00002.safetensors")
    if indexed:
        index("ck", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
    with pytest.raises(InputError, match=r"shard is missing.*00002-of-00002"):
        count("ck")


def test_a_cut_download_is_refused():
    make("model.safetensors")
    file = Path("ck/model.safetensors")
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(InputError, match="cut short"):
        count("ck")


def test_a_pickle_counts_whole_with_a_warning():
    write_torch("ck/policy.pt")
    assert status_of(make_record([1], weights=count("ck/policy.pt")), "weight_files") == "warn"


def test_an_adapter_brings_its_base_or_leaves_w_absent():
    make("lora/adapter_model.safetensors", "base/model.safetensors")
    config = Path("ck/lora/adapter_config.json")
    config.write_text(json.dumps({"base_model_name_or_path": "ck/base"}))
    assert [file.main for file in count("ck/lora").files] == [True, False]
    config.write_text(json.dumps({"base_model_name_or_path": "/gone/base"}))
    assert "/gone/base" in count("ck/lora").absent
    assert count("ck/lora", "ck/base").absent is None


def test_weights_known_to_be_elsewhere_leave_w_absent():
    make("model.safetensors")
    Path("ck/config.json").write_text('{"type": "fastwam"}')
    assert "VAE" in count("ck").absent


def test_what_the_policy_reports_narrows_a_folder_and_adds_to_it():
    make("run/arm.safetensors", "run/leg.safetensors", "encoder.safetensors")
    weights = count("ck/run", reported=["ck/run/arm.safetensors", "ck/encoder.safetensors"])
    assert [(Path(file.path).name, file.main) for file in weights.files] == [
        ("arm.safetensors", True),
        ("encoder.safetensors", False),
    ]


def test_a_file_named_twice_counts_once():
    make("model.safetensors")
    Path("link.safetensors").symlink_to("ck/model.safetensors")
    assert len(count("ck", "link.safetensors", "ck/model.safetensors").files) == 1


def test_a_folder_without_weights_gives_no_w():
    Path("ck").mkdir()
    weights = count("ck")
    assert weights.absent_reason.has_code(Absence.NO_WEIGHT_FILE)
    assert "No weight file" in weights.absent and "with --checkpoint." in weights.absent
    assert "with `checkpoint`." in weights.absent_reason.message().spelled(as_key)


def test_an_onnx_graph_brings_its_data_and_refuses_it_cut_short():
    write_onnx("ck/model.onnx", "tensors.pb", 5000)
    assert counted(count("ck")) == ["model.onnx", "tensors.pb"]
    Path("ck/tensors.pb").write_bytes(bytes(4999))
    with pytest.raises(InputError, match=r"tensors\.pb is cut short"):
        count("ck")


def test_a_large_file_of_unknown_use_leaves_w_absent_until_it_is_named():
    make("model.safetensors")
    Path("ck/encoder").write_bytes(b"\x85\xa5" * 2**20)
    assert "ck/encoder" in count("ck").absent
    weights = count("ck", "ck/encoder")
    assert (counted(weights), weights.absent) == (["encoder", "model.safetensors"], None)


def test_openvinos_bin_is_no_pickle():
    Path("ck").mkdir()
    Path("ck/model.xml").write_text("<net/>")
    Path("ck/model.bin").write_bytes(b"\x00\x3c" * 1000)
    (file,) = count("ck").files
    assert (Path(file.path).name, file.is_pickle) == ("model.bin", False)


def test_a_cached_hub_model_is_found_offline(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    write_weights(f"hub/models--lab--vla/snapshots/{'a' * 40}/checkpoints/steps_5000_pytorch_model.pt")
    Path("hub/models--lab--vla/refs").mkdir()
    Path("hub/models--lab--vla/refs/main").write_text("a" * 40)
    assert [Path(file.path).name for file in count("lab/vla").files] == ["steps_5000_pytorch_model.pt"]


def test_a_remembered_hash_is_not_used_for_a_file_that_changed_and_kept_its_size_and_date(monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_NS", 0)
    file, hashed = Path("model.bin"), []
    for content in (b"a", b"b"):
        time.sleep(0.02)
        file.write_bytes(content * 2**20)
        os.utime(file, ns=(1, 1))
        assert {files.remembered_sha256(file, hashed.append) for _ in range(2)} == {
            hashlib.sha256(content * 2**20).hexdigest()
        }
    assert len(hashed) == 2
