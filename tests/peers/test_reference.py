"""`vlaprof reference`, with LeRobot itself and no hub."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import ROOT, vlaprof

pytestmark = pytest.mark.peers


@pytest.fixture
def reference(peer_python, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-hub"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*arguments, release="lerobot-0.7"):
        return vlaprof("reference", *arguments, "--python", peer_python(release), "--device", "cpu", "--json")

    return run


def test_a_small_lingbot_is_measured_in_bf16_and_leaves_no_checkpoint(reference, tmp_path):
    result = reference("lingbot_vla_v2", "--small", "--requests", 2, "--warmup", 0)
    (outcome,) = result.json["policies"]
    record = outcome["record"]
    assert (result.code, record["name"]) == (0, "lingbot_vla_v2-small-random-weights")
    assert (record["protocol"]["precision"], record["workload"]["reply_shape"]) == ("bf16", [50, 14])
    assert record["summary"]["weights_gb"] == pytest.approx(2 * outcome["parameters"] / 1e9, rel=0.01)
    assert vlaprof("verify", outcome["record_path"]).code == 0
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_it_goes_on_after_a_policy_that_cannot_be_built_and_keeps_random_weights(reference):
    result = reference("lingbot_vla_v2", "act", "--build", "kept", release="lerobot")
    lingbot, act = result.json["policies"]
    assert result.code == 2 and "has no policy of type" in lingbot["problem"]
    assert (act["problem"], act["parameters"]) == (None, 51_613_582)
    tensors = load_file("kept/act/model.safetensors")
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())
    assert all(tensor.std() > 0 for tensor in tensors.values() if tensor.ndim > 1)

    again = reference("act", "--build", "kept", release="lerobot")
    assert again.code == 2 and "exists already" in again.json["policies"][0]["problem"]


def test_an_unknown_name_is_refused(reference):
    result = reference("pi1")
    assert result.code == 2 and "pi05" in result.json["error"]


# The weights are not written, since they take 31 GB.
COUNTING = """
from pathlib import Path
from vlaprof.common.errors import InputError
from vlaprof.servers.reference import building

building.write_random_weights = lambda model, file: None
for name in ("smolvla", "pi0", "pi05", "lingbot_vla_v2"):
    print("counted", building.build(name, Path(name).absolute(), small=False))
building.RECIPES["act"].config["n_decoder_layers"] = 7
try:
    building.build("act", Path("act"), small=False)
except InputError as error:
    print(error)
"""


def test_full_sizes_are_the_published_ones_and_another_is_refused(reference, peer_python):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    output = subprocess.check_output([peer_python("lerobot-0.7"), "-c", COUNTING], env=environment, text=True)
    smolvla, pi0, pi05, lingbot = (int(line.split()[1]) for line in output.splitlines() if line.startswith("counted"))
    assert (smolvla, pi0, pi05) == (450_046_176, 4_028_019_472, 4_143_404_816)
    assert 4 * lingbot == pytest.approx(25_503_889_772, rel=2e-5)
    assert "the published policy has 51,613,582" in output
    assert not Path("act").exists()
