"""A training run moves `last` while its checkpoint is being measured."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import vlaprof, write_policy
from vlaprof.profiler.measure.processes.file_watch import OpenedFile, OpenedFiles
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.record.absences import Absence


@pytest.fixture
def run():
    folder = Path("run").absolute()
    for step in (1, 2, 3):
        (folder / str(step)).mkdir(parents=True)
        save_file({"weight": np.ones(1000 * step)}, folder / str(step) / "model.safetensors")
    return folder


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def having_opened(file):
    return OpenedFiles((OpenedFile(file, file.stat()),), complete=True)


@pytest.mark.parametrize(
    ("link", "target", "named", "opened", "is_reported"),
    [
        ("last", "{}", "last", "last/model.safetensors", False),
        ("last", "{}", "last", "last/model.safetensors", True),
        ("last", "{}", "last", "1/model.safetensors", False),
        ("last", "{}", "last/model.safetensors", "last/model.safetensors", False),
        ("last.safetensors", "{}/model.safetensors", "last.safetensors", "last.safetensors", True),
    ],
)
def test_w_is_of_the_step_that_was_loaded(run, link, target, named, opened, is_reported):
    point(run / link, target.format(1))
    inventory = Inventory([run / named])
    seen = having_opened(run / opened)
    point(run / link, target.format(2))
    weights = inventory.count([run / opened] if is_reported else [], seen)
    assert [Path(file.path) for file in weights.files] == [run.resolve() / "1/model.safetensors"]
    assert (weights.basis, weights.absent_reason, weights.never_opened()) == ("observed", None, [])


def test_a_link_that_moved_before_the_load_is_followed(run):
    point(run / "last", "1")
    inventory = Inventory([run / "last"])
    point(run / "last", "2")
    weights = inventory.count(opened=having_opened(run / "last/model.safetensors"))
    assert weights.link_target == str(run.resolve() / "2/model.safetensors")


def test_a_step_that_cannot_be_traced_costs_w_and_is_not_called_unopened(run):
    point(run / "last", "1")
    inventory = Inventory([run / "last"])
    point(run / "last", "2")
    seen = having_opened(run / "last/model.safetensors")
    point(run / "last", "3")
    weights = inventory.count(opened=seen)
    assert weights.absent_reason.has_code(Absence.WEIGHTS_CHANGED_AFTER_OPENING)
    assert weights.never_opened() == []


def test_a_moved_link_that_was_never_opened_is_still_told(run):
    point(run / "last", "1")
    inventory = Inventory([run / "last"])
    point(run / "last", "2")
    assert inventory.count(opened=having_opened(run / "3/model.safetensors")).never_opened() == [str(run / "last")]


@pytest.mark.slow
def test_a_real_server_whose_link_moves_as_it_loads(run):
    point(run / "last", "1")
    load = "import os; open(settings.checkpoint + '/model.safetensors', 'rb').read(); "
    load += "os.remove(settings.checkpoint); os.symlink('2', settings.checkpoint)"
    arguments = ("run", write_policy(load=load), "--checkpoint", "run/last", "--requests", 5, "--warmup", 1, "--json")
    record = vlaprof(*arguments, "--launches", 1).json
    assert [file["bytes"] for file in record["weights"]["files"]] == [(run / "1/model.safetensors").stat().st_size]
    assert not any(file["is_an_unopened_checkpoint"] for file in record["weights"]["skipped"])
