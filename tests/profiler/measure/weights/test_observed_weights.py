"""W from the files that a real server opens."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.foreign import launchable
from tests.support import QUICK, vlaprof, write_onnx, write_policy, write_torch, write_weights
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.weights.inventory import Inventory

MB = 1_000_000
BINARY = b"\x85\xa5" * MB


def seen(script, *checkpoints, reported=()):
    """The weights of a process that runs the script."""
    watch = FileWatch()
    child = GuardedProcess([sys.executable, "-c", script], {}, watch=watch, stdin=subprocess.DEVNULL)
    assert child.process.wait() == 0
    child.stop()
    paths = [[Path(name).absolute() for name in names] for names in (checkpoints, reported)]
    return Inventory(paths[0]).count(paths[1], watch.opened_files(child.process.pid))


def opening(*names):
    return f"[open(name, 'rb').read() for name in {names!r}]"


def names_of(weights):
    assert (weights.absent, weights.basis) == (None, "observed")
    return sorted(os.path.relpath(file.path) for file in weights.files)


@pytest.mark.parametrize(
    ("loaded", "left"),
    [
        (["ck/diffusion_pytorch_model.safetensors", "ck/model.safetensors"], []),
        (["ck/action_sampler.safetensors", "ck/optimizer.pt"], []),
        (["ck/model_ema/model.safetensors"], ["ck/model/model.safetensors", "ck/pytorch_model/mp_rank_00_states.pt"]),
        (["ck/libero_10/model.safetensors"], ["ck/libero_goal/model.safetensors"]),
        (["ck/model.safetensors"], ["ck/depth_teacher/model.safetensors"]),
        (["ck/pytorch_model.bin"], ["ck/model.safetensors"]),
        (["ck/model.safetensors", "hub/models--org--siglip/snapshots/a/model.safetensors"], []),
        (["ck/model.safetensors", "elsewhere/encoder"], ["elsewhere/other.safetensors"]),
    ],
)
def test_w_is_the_files_that_were_opened(loaded, left):
    for name in (*loaded, *left):
        write_weights(name, 2 * MB)
    weights = seen(opening(*loaded), "ck")
    assert names_of(weights) == loaded
    assert [file.main for file in weights.files] == [name.startswith("ck/") for name in loaded]
    assert {os.path.relpath(file.path) for file in weights.skipped} == {name for name in left if name[:3] == "ck/"}


@pytest.mark.parametrize(
    "name",
    [
        "usr/lib/wsl/drivers/nv_dispi.inf_amd64_0123/nvcubins.bin",
        "run/nvidia/driver/usr/share/nvidia/nvoptix.bin",
        "lib/firmware/nvidia/590.48.01/gsp_ga10x.bin",
        ".cache/nvidia/GLCache/0a/1b/2c.bin",
        ".singularity.d/libs/nvcubins.bin",
    ],
)
def test_the_gpu_drivers_files_are_not_weights(name):
    write_weights("ck/model.safetensors", 2 * MB)
    Path(name).parent.mkdir(parents=True)
    Path(name).write_bytes(BINARY)
    assert names_of(seen(opening("ck/model.safetensors", name), "ck")) == ["ck/model.safetensors"]


@pytest.mark.parametrize(
    "script",
    [
        "from safetensors import safe_open; safe_open('ck/a.safetensors', 'numpy')",
        "import ctypes; ctypes.CDLL(None).fopen(b'ck/a.safetensors', b'rb')",
        "import subprocess; subprocess.run(['cat', 'ck/a.safetensors'], stdout=subprocess.DEVNULL)",
        "import os; os.chdir('ck'); open('../ck/./a.safetensors')",
        "import os; os.open('a.safetensors', os.O_RDONLY, dir_fd=os.open('ck', os.O_RDONLY))",
        "import os, threading; os.symlink('ck/a.safetensors', 'l'); threading.Thread(target=open, args='l').start()",
    ],
    ids=["Rust", "C", "a child", "a relative path", "a folder's descriptor", "a link, from a thread"],
)
def test_every_way_of_opening_is_seen(script):
    for name in "ab":
        write_weights(f"ck/{name}.safetensors")
    assert names_of(seen(script, "ck")) == ["ck/a.safetensors"]


def test_weights_that_nobody_named_are_found():
    write_torch("cache/resnet.pth", 2 * MB)
    assert names_of(seen(opening("cache/resnet.pth"))) == ["cache/resnet.pth"]


@pytest.mark.slow
def test_pictures_text_and_libraries_are_not_weights():
    write_weights("ck/model.safetensors")
    Path("ck/tokenizer.json").write_text("a" * 3 * MB)
    Path("ck/goal.png").write_bytes(b"\x89PNG" + BINARY)
    script = "import scipy.linalg, sqlite3;" + opening("ck/model.safetensors", "ck/tokenizer.json", "ck/goal.png")
    assert names_of(seen(script, "ck")) == ["ck/model.safetensors"]


def test_a_large_file_of_unknown_use_outside_the_checkpoint_leaves_w_absent_until_it_is_settled():
    write_weights("ck/model.safetensors")
    Path("encoder.dat").write_bytes(BINARY)
    script = opening("ck/model.safetensors", "encoder.dat")
    assert "encoder.dat" in seen(script, "ck").absent
    assert names_of(seen(script, "ck", "encoder.dat")) == ["ck/model.safetensors", "encoder.dat"]
    assert names_of(seen(script, reported=["ck/model.safetensors"])) == ["ck/model.safetensors"]


def test_arrays_count_and_recorded_pictures_do_not():
    np.save("head.npy", np.ones(MB, np.float32))
    np.save("pictures.npy", np.ones((10, 300, 300, 3), np.uint8))
    assert names_of(seen(opening("head.npy"))) == ["head.npy"]
    assert "pictures.npy" in seen(opening("head.npy", "pictures.npy")).absent


def test_a_copy_that_the_server_makes_does_not_count_twice():
    write_weights("ck/model.safetensors", 2 * MB)
    script = "import shutil; shutil.copy('ck/model.safetensors', 'copy.safetensors');" + opening("copy.safetensors")
    assert names_of(seen(script, "ck")) == ["ck/model.safetensors"]


def test_a_server_that_loads_other_weights_than_the_named_ones_has_no_w():
    for name in ("ck", "old"):
        write_weights(f"{name}/model.safetensors", 2 * MB)
    assert "old/model.safetensors instead" in seen(opening("old/model.safetensors"), "ck").absent


def test_where_nothing_was_opened_w_is_declared_for_one_model_and_absent_for_two():
    write_weights("ck/model/model.safetensors")
    weights = seen("", "ck")
    assert (weights.basis, weights.absent, len(weights.files)) == ("declared", None, 1)
    write_weights("ck/model_ema/model.safetensors")
    assert "2 sets of weights" in seen("", "ck").absent


@pytest.mark.slow
def test_octos_folder_reaches_the_policy_as_named_and_counts_its_file_without_a_suffix():
    Path("octo/300000/default").mkdir(parents=True)
    Path("octo/config.json").write_text("{}")
    Path("octo/example_batch.msgpack").write_bytes(BINARY[:2700])
    Path("octo/300000/default/checkpoint").write_bytes(BINARY)
    load = "os.chdir(settings.checkpoint);" + opening(
        "config.json", "example_batch.msgpack", "300000/default/checkpoint"
    )
    result = vlaprof("run", write_policy(load=load), *QUICK, "--checkpoint", "octo", "--json").json
    assert (result["summary"]["weights_gb"], result["weights"]["basis"]) == (len(BINARY) / 1e9, "observed")


@pytest.mark.slow
def test_a_part_that_is_loaded_late_counts():
    size = write_weights("ck/model.safetensors") + write_weights("ck/planner.safetensors")
    infer = f"if self.calls == 20: {opening('ck/planner.safetensors')}\nreturn np.zeros((8, 7))"
    policy = write_policy(load=opening("ck/model.safetensors"), infer=infer)
    assert vlaprof("run", policy, *QUICK, "--checkpoint", "ck", "--json").json["summary"]["weights_gb"] == size / 1e9


def test_a_damaged_file_is_named_in_place_of_the_loaders_error():
    write_onnx("model.onnx", "model.data", 6000)
    Path("model.data").write_bytes(BINARY[:400])
    result = vlaprof("run", write_policy(load=opening("model.onnx") + "; raise RuntimeError('bad offset')"), *QUICK)
    assert result.code == 2 and "model.data is cut short" in result.err


@pytest.mark.slow
def test_a_policy_that_opens_files_in_every_request_is_timed_unwatched():
    size = write_weights("model.safetensors")
    infer = """
        lines = [open("/proc/self/status").read() for _ in range(20)][0].splitlines()
        print(next(line for line in lines if line.startswith("Seccomp_filters")).split()[1])
        return np.zeros((8, 7))
    """
    record = vlaprof("run", write_policy(load=opening("model.safetensors"), infer=infer), *QUICK, "--json").json
    filters = next(Path("records").glob("*.log")).read_text().splitlines()[1:]
    assert {int(count) for count in filters[-20:]} == {int(filters[0]) - 1}
    assert (record["summary"]["weights_gb"], len(record["samples"]["launches"])) == (size / 1e9, 1)


@pytest.mark.slow
def test_a_launched_server_is_watched_through_its_shell():
    size = write_weights("ck/model.safetensors")
    write_weights("ck/ema.safetensors")
    address, command = launchable("openpi")
    launch = f'sh -c "cat ck/model.safetensors > /dev/null; {command}"'
    result = vlaprof("attach", address, "--api", "openpi", *QUICK, "--launch", launch, "--checkpoint", "ck", "--json")
    assert result.json["summary"]["weights_gb"] == size / 1e9


@pytest.mark.slow
def test_a_backbone_that_the_checkpoint_overwrites_does_not_count():
    size = write_weights("ck/model.safetensors")
    write_torch("resnet.pth", 2 * MB)
    body = "def describe(self): return {'overwritten_weights': ['resnet.pth']}"
    policy = write_policy(body, load=opening("resnet.pth", "ck/model.safetensors"))
    assert vlaprof("run", policy, *QUICK, "--checkpoint", "ck", "--json").json["summary"]["weights_gb"] == size / 1e9
