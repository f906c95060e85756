"""W where the policy holds more than the model that runs: data, an EMA, or an optimizer."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from vlaprof.profiler.measure.processes.file_watch import OpenedFile, OpenedFiles
from vlaprof.profiler.measure.weights.inventory import Inspection, Inventory
from vlaprof.protocols.control import HeldTensor, HeldTensors

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

MODEL = "ck/model.safetensors"
EMA = "ck/ema.safetensors"
LAYERS = [(700, 600), (800, 700)]
DEMOS = (50_000, 14)


def save(name, shapes):
    Path(name).parent.mkdir(exist_ok=True)
    save_file({str(index): torch.ones(shape) for index, shape in enumerate(shapes)}, name)


def size(*names):
    return sum(Path(name).stat().st_size for name in names)


def w_of(files, checkpoints, listed=(), **shapes_by_role):
    """In bytes, or the code of the reason for its absence, for a server that opens the files and holds the shapes."""
    tensors = [HeldTensor(role=role, shape=shape) for role, shapes in shapes_by_role.items() for shape in shapes]
    opened = OpenedFiles(tuple(OpenedFile(Path(name).absolute(), Path(name).stat()) for name in files), complete=True)
    weights = Inventory([Path(name).absolute() for name in checkpoints]).count(
        reported=[Path(name).absolute() for name in listed],
        opened=opened,
        inspection=Inspection(lambda: HeldTensors(tensors=tensors)),
    )
    if weights.absent_reason:
        return weights.absent_reason.code
    return sum(file.bytes for file in weights.files)


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(MODEL, LAYERS)


@pytest.mark.parametrize("data", ["ck/demos.npy", "ck/demos.pkl", "demos.pt"])
@pytest.mark.parametrize(
    "modules",
    [{"parameter": LAYERS}, {"parameter": LAYERS * 2}, {"parameter": LAYERS, "buffer": [(1024, 1024)]}],
    ids=["plain", "copied", "with a mask"],
)
def test_a_file_of_data_leaves_w_absent_until_the_weights_are_listed(data, modules):
    np.save("ck/demos.npy", np.ones(DEMOS))
    Path("ck/demos.pkl").write_bytes(pickle.dumps(np.ones(DEMOS)))
    torch.save(torch.ones(DEMOS), "demos.pt")
    files = [MODEL, data]
    held = modules | {"loose": [DEMOS]}
    assert w_of(files, ["ck"], **held) == "file_went_into_no_module"
    assert w_of(files, ["ck"], listed=[MODEL], **held) == size(MODEL)
    assert w_of(files, ["ck"], listed=files, **held) == size(*files)
    assert w_of(files, ["ck", data], **held) == size(*files)


def test_many_small_episodes_add_up_and_listing_their_folder_does_not_make_them_weights():
    episodes = [f"ck/{index}.npy" for index in range(20)]
    for name in episodes:
        np.save(name, np.ones((1000, 14)))
    files = [MODEL, *episodes]
    held = {"parameter": LAYERS, "loose": [(1000, 14)] * 20}
    assert w_of(files, ["ck"], listed=["ck"], **held) == "file_went_into_no_module"
    assert w_of(files, ["ck"], listed=[MODEL], **held) == size(MODEL)


def test_a_replay_buffer_in_the_checkpoint_leaves_w_absent():
    save(MODEL, [*LAYERS, DEMOS])
    assert w_of([MODEL], [MODEL], [MODEL], parameter=LAYERS, loose=[*LAYERS, DEMOS]) == "part_went_into_no_module"


def test_statistics_a_kept_state_dict_and_weights_without_modules_count():
    save("ck/statistics.safetensors", [(3, 224, 224)])
    files = [MODEL, "ck/statistics.safetensors"]
    loose = [*LAYERS, (3, 224, 224)]
    for parameters in (LAYERS, [(1400, 700)], [(14,)], []):
        assert w_of(files, ["ck"], parameter=parameters, loose=loose) == size(*files)


@pytest.mark.parametrize("checkpoints", [[], ["ck"], [EMA], [MODEL]])
@pytest.mark.parametrize("role", ["parameter", "loose"])
def test_a_model_and_its_ema_in_two_files_leave_w_absent_until_one_is_listed(checkpoints, role):
    shutil.copy(MODEL, EMA)
    files = [MODEL, EMA]
    held = {role: LAYERS * 2}
    assert w_of(files, checkpoints, **held) == "files_are_copies_of_a_model"
    assert w_of(files, checkpoints, listed=[EMA], **held) == size(EMA)
    assert w_of(files, checkpoints, listed=files, **held) == size(*files)
    assert w_of(files, files, **held) == size(*files)


def test_alike_encoders_and_alike_shards_count():
    shutil.copy(MODEL, "ck/wrist.safetensors")
    save("ck/trunk.safetensors", [(300, 400)])
    files = [MODEL, "ck/wrist.safetensors", "ck/trunk.safetensors"]
    assert w_of(files, ["ck"], parameter=[*LAYERS, *LAYERS, (300, 400)]) == size(*files)
    shards = [f"shards/model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for name in shards:
        save(name, LAYERS)
    assert w_of(shards, ["shards"], parameter=LAYERS * 2) == size(*shards)


@pytest.mark.slow
def test_an_optimizers_own_file_is_left_out():
    parameters = [torch.ones(shape, requires_grad=True) for shape in LAYERS]
    optimizer = torch.optim.AdamW(parameters)
    sum(parameter.sum() for parameter in parameters).backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), "ck/adam.pt")
    assert w_of([MODEL, "ck/adam.pt"], ["ck"], parameter=LAYERS, loose=LAYERS * 2) == size(MODEL)
    assert w_of(["ck/adam.pt"], ["ck"]) == "holds_optimizer_state"
