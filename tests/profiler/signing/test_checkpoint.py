"""`verify --checkpoint`."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.profiler.signing.keys import records_in
from tests.records import make_record, save_record
from tests.support import QUICK, ROOT, vlaprof, write_policy, write_torch, write_weights
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import SourceFile
from vlaprof.profiler.record.weights import SkippedFile, WeightFile, Weights


def listed(path, size, main=True):
    size = write_weights(path, size)
    digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return WeightFile(path=f"~/elsewhere/{path}", bytes=size, sha256=digest, main=main)


def record_of(*files, basis="observed", **more):
    return save_record(make_record([5], weights=Weights(basis=basis, files=list(files), **more)))


def answer(record, *checkpoints):
    flags = [f"--checkpoint={each}" for each in checkpoints]
    result = vlaprof("verify", record, *flags, "--json")
    match = result.json["checkpoint"]
    assert result.code == vlaprof("verify", record, *flags).code == (0 if match["status"] == "same" else 1)
    assert result.json["verified"] == (result.code == 0)
    return " ".join([f"{match['status']}:", *match["problems"], *match["remarks"]])


def change_a_byte(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-1] + b"\x07")


def test_a_file_is_known_by_its_bytes_wherever_it_is():
    record = record_of(listed("ck/model.safetensors", 100))
    shutil.copy("ck/model.safetensors", "renamed.bin")
    shutil.copytree("ck", "moved")
    Path("moved/README.md").write_text("Notes")
    Path("last").symlink_to("moved")
    for path in ("ck", "ck/model.safetensors", "renamed.bin", "moved", "last"):
        assert answer(record, path) == "same:"
    for path in ("renamed.bin", "moved/model.safetensors"):
        change_a_byte(path)
        assert answer(record, path).startswith("different:")
    assert "moved/model.safetensors differs" in answer(record, "moved")
    Path("empty").mkdir()
    assert "has none of the weights" in answer(record, "ck", "empty")
    assert vlaprof("verify", record, "--checkpoint", "missing").code == 2


def test_missing_swapped_and_added_files_are_named():
    one, two = Path("ck/model-1-of-2.safetensors"), Path("ck/model-2-of-2.safetensors")
    unused = SkippedFile(path="~/elsewhere/ck/ema.pt", reason="never opened by the server")
    record = record_of(listed(one, 100), listed(two, 200), skipped=[unused])
    write_torch("ck/ema.pt")
    write_weights("ck/training_state/optimizer_state.safetensors")
    assert answer(record, "ck") == answer(record, one) == "same:"
    write_torch("ck/added.pt")
    assert answer(record, "ck").endswith("added.pt holds weights that the record does not list.")
    Path("ck/added.pt").unlink()
    first = one.read_bytes()
    two.replace(one)
    assert "2-of-2.safetensors was measured" not in answer(record, "ck") and "1-of-2.safetensors differs" in answer(
        record, "ck"
    )
    two.write_bytes(first)
    assert answer(record, "ck").count("differs from") == 2
    two.replace(one)
    for path in ("ck", one):
        assert "2-of-2.safetensors was measured, and none" in answer(record, path)


def test_a_run_with_other_steps_is_not_the_checkpoint():
    record = record_of(listed("run/100/model.safetensors", 100))
    write_weights("run/200/model.safetensors", 101)
    assert answer(record, "run/100") == "same:"
    assert answer(record, "run").startswith("different:") and answer(record, "run/200").startswith("different:")


def test_a_base_model_is_checked_if_it_is_named_and_said_to_be_unchecked_if_not():
    base = [listed("base/model.safetensors", 200, main=False), listed("base/vision.safetensors", 300, main=False)]
    record = record_of(listed("ck/model.safetensors", 100), *base)
    assert answer(record, "ck", "base") == answer(record, "base", "ck") == "same:"
    assert answer(record, "ck").startswith(
        "same: The policy also loaded ~/elsewhere/base/model.safetensors, which was not"
    )
    assert answer(record, "base").startswith("different:")
    change_a_byte("base/model.safetensors")
    assert "base/model.safetensors differs" in answer(record, "ck", "base")
    Path("base/model.safetensors").unlink()
    assert "base/model.safetensors was measured" in answer(record, "ck", "base")


def test_a_record_that_cannot_tell_never_passes():
    file = listed("ck/model.safetensors", 100)
    no_hashes = record_of(absent_reason=because(Absence.NO_WEIGHTS_NAMED_OR_LOADED))
    assert answer(no_hashes, "ck").startswith("unknown: The record has no hashes of weights. ")
    doubted = record_of(file, absent_reason=because(Absence.LOADED_OTHER_WEIGHTS_TOO, file="other.pt"))
    assert answer(doubted, "ck").startswith("unknown:") and "other.pt" in answer(doubted, "ck")
    unopened = SkippedFile(path="~/elsewhere/ck", reason="never opened", is_an_unopened_checkpoint=True)
    assert "unknown: The record lists these files, but the server never opened" in answer(
        record_of(file, basis="declared", skipped=[unopened]), "ck"
    )
    assert "same: These files were named" in answer(record_of(file, basis="declared"), "ck")
    for released in ("format-1/records/complete.json", "format-2/records/weights-absent.json"):
        assert not answer(ROOT / "tests/released" / released, "ck").startswith("same")


@pytest.mark.slow
def test_the_checkpoint_of_a_real_run_with_its_config():
    write_weights("ck/model.safetensors")
    write_torch("ck/unused.pt")
    Path("ck/config.json").write_text('{"steps": 10}')
    load = "[open(f'ck/{name}', 'rb').read() for name in ('model.safetensors', 'config.json')]"
    assert vlaprof("run", write_policy(load=load), "--checkpoint", "ck", *QUICK).code == 0
    (record,) = records_in()
    shutil.move("ck", "shipped")
    assert answer(record, "shipped") == "same:"
    Path("shipped/config.json").write_text('{"steps": 2}')
    assert answer(record, "shipped").endswith("config.json differs from the config.json that the policy read.")


def fine_tune_and_base(configs):
    """Each folder has a model.safetensors and a config.json."""
    files = [listed("ck/model.safetensors", 100), listed("base/model.safetensors", 200, main=False)]
    sources = []
    for folder, config in zip(("ck", "base"), configs, strict=True):
        Path(folder, "config.json").write_text(config)
        digest = hashlib.sha256(config.encode()).hexdigest()
        sources.append(SourceFile(path=f"~/elsewhere/{folder}/config.json", sha256=digest))
    policy = make_record([5]).policy.changed(source_files=sources)
    return save_record(make_record([5], weights=Weights(basis="observed", files=files), policy=policy))


@pytest.mark.parametrize("configs", [("[1]", "[2]"), ("[1]", "[1]")])
@pytest.mark.parametrize("changed", ["ck", "base"])
def test_each_config_is_held_against_the_one_beside_its_own_weights(configs, changed):
    record = fine_tune_and_base(configs)
    assert answer(record, "ck", "base") == "same:"
    Path(changed, "config.json").write_text("[3]")
    said = answer(record, "ck", "base")
    assert said.startswith("different:") and f"{changed}/config.json differs" in said and said.count("differs") == 1


def test_swapped_configs_differ_and_a_copy_in_a_subfolder_does_not_stand_in():
    record = fine_tune_and_base(("[1]", "[2]"))
    Path("ck/config.json").write_text("[2]")
    Path("base/config.json").write_text("[1]")
    assert answer(record, "ck", "base").count("config.json differs") == 2
    Path("ck/backup").mkdir()
    Path("ck/backup/config.json").write_text("[1]")
    assert "ck/config.json differs" in answer(record, "ck")


def test_a_base_model_alone_is_not_called_changed():
    said = answer(fine_tune_and_base(("[1]", "[2]")), "base")
    assert said.startswith("different:") and "ck/model.safetensors was measured" in said and "differs" not in said


def test_a_run_that_did_not_finish_vouches_for_no_weights():
    write_weights("model.safetensors")
    vlaprof("run", write_policy(load="1 / 0"), "--checkpoint", "model.safetensors", *QUICK)
    (record,) = Path("records").glob("*.json")
    assert answer(record, "model.safetensors").startswith("unknown: The run did not finish")
