"""The two examples of `vlaprof.loop`, around the real LeRobot and the real openpi client."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, hosted, write_policy
from vlaprof.profiler.record.loop_files import read_loop

pytestmark = pytest.mark.peers


def run_example(environment, name, *arguments):
    command = [ROOT / ".peers" / environment / "bin" / "python", ROOT / "examples" / name, *arguments]
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "HF_LEROBOT_HOME": str(Path.cwd())}
    subprocess.run(command, env=variables, check=True, timeout=120)
    (file,) = Path("records").glob("*.loop.json")
    return read_loop(file)


@pytest.mark.parametrize("environment", ["lerobot", "lerobot-0.7"])
def test_the_frames_that_lerobots_camera_drops_are_found(environment):
    result = run_example(environment, "loop_lerobot.py")
    assert result.causes_by_method["front.async_read"] >= 4
    assert result.spans["robot.get_observation"].count == result.observation_age.count == 100


def test_each_request_of_openpis_client_makes_a_tick_late():
    with hosted(write_policy(infer="time.sleep(0.1); return np.zeros((8, 14))"), "--api", "openpi") as url:
        result = run_example("policy-servers", "loop_openpi.py", url.rpartition(":")[2])
    assert result.causes_by_method["policy.infer"] == result.spans["policy.infer"].count == 13
