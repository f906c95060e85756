"""For an ordinary user, CUDA runs the setuid nvidia-modprobe. That must change nothing about a run."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import QUICK, vlaprof, write_policy, write_weights

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Only Linux is watched.")]
RUNS_IT = "import subprocess; subprocess.run(['./true'], check=True)\n"


@pytest.fixture(autouse=True)
def a_setuid_program_and_an_ordinary_user(in_a_folder_of_its_own, monkeypatch):
    Path(shutil.copy(shutil.which("true"), "true")).chmod(0o4700)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)


@pytest.mark.parametrize("calls", [0, 2, 200], ids=["loading", "warming up", "timed"])
def test_a_later_fault_is_the_policys(calls):
    load = RUNS_IT + f"1 / {calls}"
    policy = write_policy(load=load, infer=f"1 / (self.calls < {calls}); return np.zeros((8, 7))")
    result = vlaprof("run", policy, *QUICK, "--requests", 400, "--json")
    assert (result.code, result.json["status"]) == (3, "incomplete")
    assert "ZeroDivisionError" in result.json["fault"]


def test_a_server_that_is_restarted_for_another_reason_keeps_its_w():
    write_weights("model.safetensors", 2_000_000)
    load = RUNS_IT + "open('model.safetensors', 'rb').close()"
    infer = "[open('policy.py').close() for _ in range(100)]; return np.zeros((8, 7))"
    result = vlaprof("run", write_policy(load=load, infer=infer), *QUICK, "--warmup", 5, "--json")
    assert "opens files in every request" in result.err
    assert result.json["summary"]["weights_gb"] == Path("model.safetensors").stat().st_size / 1e9
