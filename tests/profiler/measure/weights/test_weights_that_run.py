"""W against what a real policy holds, and against the caches that a runtime makes."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.profiler.measure.weights.test_observed_weights import BINARY, MB, names_of, opening, seen
from tests.records import make_record
from tests.support import QUICK, check, started, vlaprof, write_policy, write_weights
from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.report.figure_words import figures
from vlaprof.profiler.spec.pair import read_pair

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

BUILD = """
import torch
from torch import nn
from safetensors import safe_open
from safetensors.torch import load_file
self.model = nn.Sequential(nn.Linear(600, 700), nn.Linear(700, 800), nn.Linear(700, 800))
"""
LOAD = BUILD + "self.model.load_state_dict(load_file('ck/model.safetensors'))\n"
MODEL = "ck/model.safetensors"


@pytest.fixture
def model():
    nn = torch.nn
    model = nn.Sequential(nn.Linear(600, 700), nn.Linear(700, 800), nn.Linear(700, 800))
    Path("ck").mkdir()
    save_file(model.state_dict(), MODEL)
    save_file({"other": torch.ones(900, 1000)}, "other.safetensors")
    return model


def measured(load, body="", checkpoint="ck"):
    arguments = (*QUICK, "--launches", 1, "--checkpoint", checkpoint, "--json")
    result = vlaprof("run", write_policy(body, load=load), *arguments)
    assert result.code == 0, result.text
    return result.json


def w_of(record):
    """In bytes, or the code of the reason for its absence."""
    if record["summary"]["weights_gb"] is None:
        return record["weights"]["absent_reason"]["code"]
    return round(record["summary"]["weights_gb"] * 1e9)


def size(*names):
    return sum(Path(name).stat().st_size for name in names)


@pytest.mark.parametrize("is_zip", [True, False])
def test_training_state_shows_in_the_file_alone(model, is_zip):
    optimizer = torch.optim.AdamW(model.parameters())
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    state = model.state_dict()
    ema = {name: tensor.clone() for name, tensor in state.items()}
    both = torch.nn.ModuleDict({"model": model, "average": torch.optim.swa_utils.AveragedModel(model)})
    for saved, code in [
        ({"state_dicts": {"model": state, "ema": ema, "optimizer": optimizer.state_dict()}}, "holds_optimizer_state"),
        ({"model": state, "ema": ema}, "holds_copies_of_a_model"),
        (both.state_dict(), "holds_copies_of_a_model"),
        ({"model": state, "same": state, "epoch": 3}, None),
        (model, None),
    ]:
        torch.save(saved, "last.ckpt", _use_new_zipfile_serialization=is_zip)
        weights = Inventory([Path("last.ckpt")]).count()
        assert (weights.absent_reason and weights.absent_reason.code) == code
    assert weights.files[0].elements == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.slow
def test_a_stripped_checkpoint_gives_its_size_with_no_warning(model):
    torch.save(model.state_dict(), "weights.pt")
    record = measured(BUILD + "self.model.load_state_dict(torch.load('weights.pt'))", checkpoint="weights.pt")
    assert (w_of(record), check(record, "weight_files")["status"]) == (size("weights.pt"), "pass")


@pytest.mark.slow
@pytest.mark.parametrize(
    "then",
    [
        "self.model[2].weight = self.model[1].weight; self.model = torch.compile(self.model.bfloat16())",
        "self.model = torch.ao.quantization.quantize_dynamic(self.model)",
        "self.model = torch.jit.freeze(torch.jit.script(self.model[:2].eval())); self.head = nn.Linear(900, 900)",
        "self.model[1].weight = nn.Parameter(torch.ones(800, 350, dtype=torch.uint8), requires_grad=False)",
    ],
    ids=["tied, cast and compiled", "quantised", "frozen", "packed in 4 bits"],
)
def test_a_model_that_is_changed_after_loading_keeps_its_w(model, then):
    assert w_of(measured(LOAD + then)) == size(MODEL)


@pytest.mark.slow
def test_a_merged_lora_statistics_and_an_onnx_part_count_and_an_overwritten_base_does_not(model):
    save_file({"a": torch.ones(256, 600), "b": torch.ones(700, 256)}, "lora.safetensors")
    save_file({"mean": torch.ones(100_000)}, "statistics.safetensors")
    Path("encoder.onnx").write_bytes(BINARY)
    np.save("table.npy", np.ones((1000, 400), np.float32))
    shutil.copy(MODEL, "base.safetensors")
    load = LOAD + opening("base.safetensors", "lora.safetensors", "encoder.onnx")
    load += "\nself.statistics = load_file('statistics.safetensors')"
    load += "\nself.table = nn.Embedding.from_pretrained(torch.tensor(np.load('table.npy')))"
    expected = size(MODEL, "lora.safetensors", "statistics.safetensors", "encoder.onnx", "table.npy")
    assert w_of(measured(load)) == expected


@pytest.mark.slow
def test_a_file_that_is_opened_for_its_header_leaves_w_absent_until_the_weights_are_listed(model):
    load = LOAD + "safe_open('other.safetensors', 'pt').keys()"
    assert w_of(measured(load)) == "opened_but_not_held"
    assert w_of(measured(load, f"def describe(self): return {{'weights': ['{MODEL}']}}")) == size(MODEL)


@pytest.mark.slow
def test_a_header_shows_beside_weights_in_numpy_too(model):
    load = f"from safetensors.numpy import load_file; self.weights = load_file('{MODEL}')\n"
    assert w_of(measured(load)) == size(MODEL)
    assert w_of(measured(load + "open('other.safetensors', 'rb').read(8)")) == "opened_but_not_held"


@pytest.mark.slow
def test_an_ema_in_the_same_state_dict_leaves_w_absent_unless_it_is_declared(model):
    state = model.state_dict()
    save_file(state | {f"ema.{name}": tensor.clone() for name, tensor in state.items()}, MODEL)
    load = BUILD + f"self.kept = load_file('{MODEL}'); self.model.load_state_dict(self.kept, strict=False)"
    assert w_of(measured(load)) == "stores_more_than_is_held"
    assert w_of(measured(load, "def describe(self): return {'weights_are_exact': True}")) == size(MODEL)


@pytest.mark.slow
def test_parameters_that_no_file_gave_leave_w_absent(model):
    assert w_of(measured(LOAD + "self.backbone = nn.Linear(1000, 1100)")) == "holds_more_than_is_stored"
    assert w_of(measured(BUILD)) == "runs_without_the_checkpoint"


def test_a_checkpoint_that_was_never_opened_is_named():
    write_weights(MODEL)
    write_weights("encoder/model.safetensors")
    assert check(measured(""), "weight_files")["status"] == "warn"
    assert seen(opening(MODEL), "ck", "encoder").never_opened() == [str(Path("encoder").absolute())]


def test_a_running_server_is_known_by_what_it_maps_and_has_open():
    write_weights("head.safetensors")
    write_weights("backbone.safetensors", 2 * MB)
    Path("backbone.dat").write_bytes(BINARY)

    def count():
        return Inventory([Path("head.safetensors")]).count(opened=FileWatch().opened_files(holder.pid))

    for script, code in [
        ("file = open('backbone.safetensors', 'rb')", "loaded_other_weights_too"),
        ("import mmap; file = open('backbone.dat', 'r+b'); kept = mmap.mmap(file.fileno(), 0)", "read_an_unknown_file"),
        ("pass", None),
    ]:
        with started("-uc", f"{script}; print(); import time; time.sleep(60)", command=[sys.executable]) as holder:
            holder.stdout.readline()
            reason = count().absent_reason
        assert (reason and reason.code) == code


def test_the_headline_says_that_loading_was_not_seen():
    write_weights("head.safetensors")
    record = make_record([1], weights=Inventory([Path("head.safetensors")]).count())
    assert "loading was not seen" in figures(record)[0].note


def test_an_array_beside_the_checkpoint_may_be_data():
    write_weights(MODEL)
    np.save("goals.npy", np.ones(MB, np.float32))
    script = opening(MODEL, "goals.npy")
    assert "goals.npy" in seen(script, "ck").absent
    assert names_of(seen(script, reported=[MODEL])) == [MODEL]
    assert names_of(seen(script, "ck", "goals.npy")) == [MODEL, "goals.npy"]


READ_MODEL = "open('ck/model.onnx', 'rb').read()"
WRITE = "open({0!r}, 'wb').write(b'\\x85\\xa5' * 10**6)"
READ = "open({0!r}, 'rb').read()"
EXISTS = "os.path.exists({0!r})"


@pytest.mark.parametrize("cache", ["ck/model.engine", "timing_cache.bin"])
@pytest.mark.parametrize(
    "script",
    [
        f"{READ_MODEL}; {READ} if {EXISTS} else {WRITE}",
        f"{READ_MODEL}; {EXISTS} and {READ}; {WRITE}",
        f"{READ} if {EXISTS} else ({READ_MODEL}, {WRITE})",
        f"{READ_MODEL}; {READ} if {EXISTS} else (open({{0!r}} + '~', 'wb').write(b'\\x85' * 2**21), "
        "os.rename({0!r} + '~', {0!r}))",
    ],
    ids=["written once", "rewritten", "read in place of the model", "renamed"],
)
def test_a_runtimes_cache_is_no_second_model(script, cache):
    Path("ck").mkdir()
    Path("ck/model.onnx").write_bytes(BINARY * 2)
    for _ in range(3):
        assert names_of(seen("import os;" + script.format(cache), "ck")) == ["ck/model.onnx"]


def test_an_engine_of_unknown_origin_counts_only_if_it_is_named():
    for name in ("head.onnx", "backbone.engine"):
        Path(name).write_bytes(BINARY)
    script = opening("head.onnx", "backbone.engine")
    assert seen(script, "head.onnx").absent_reason.code == "engine_may_be_a_cache"
    assert names_of(seen(script, "head.onnx", "backbone.engine")) == ["backbone.engine", "head.onnx"]


def write_lerobot(name, base=None):
    write_weights(f"{name}/{'adapter_' if base else ''}model.safetensors")
    Path(name, "config.json").write_text('{"type": "act", "input_features": {}}')
    for stage in ("pre", "post"):
        Path(name, f"policy_{stage}processor.json").write_text("{}")
    if base:
        Path(name, "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))


def loaded_by_the_new_side(policy, checkpoint):
    _, new, _ = read_pair({"policy": policy}, {}, {"checkpoint": checkpoint})
    return [Path(path).name for path in find_policy(new).source.checkpoints]


def test_another_lerobot_checkpoint_is_measured_in_place_of_the_policy():
    for name, base in {"a": None, "b": None, "lora": "/nowhere/base", "lora_of_a": "a"}.items():
        write_lerobot(name, base)
    assert loaded_by_the_new_side("a", "b") == ["b"]
    assert loaded_by_the_new_side("lora", "lora_of_a") == ["lora_of_a"]
    assert loaded_by_the_new_side("lora", "b") == ["lora", "b"]
    with pytest.raises(InputError, match="whose base is a"):
        loaded_by_the_new_side("lora_of_a", "b")
