"""Trends over the folders that trainers really write: measured by the command, and read from the service's page."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.profiler.service.client import text
from tests.support import QUICK, service, vlaprof, wait_for, write_policy

pytestmark = pytest.mark.peers
WRITER = Path(__file__).with_name("write_training_runs.py")
# It reads what a loader would. The checkpoints in `heavy` take 300 MB more, which is a jump in M on any machine.
LOAD = """
from pathlib import Path
checkpoint = Path(settings.checkpoint)
for file in [checkpoint] if checkpoint.is_file() else checkpoint.rglob("*"):
    if file.is_file() and ("params" in file.parts or file.suffix in (".ckpt", ".safetensors")):
        file.read_bytes()
self.held = np.ones(300_000_000 if str(checkpoint).endswith({heavy!r}) else 1, np.uint8)
"""


def write_runs(python, *trainers):
    subprocess.run([python, WRITER, *trainers], check=True, env={**os.environ, "HF_HUB_OFFLINE": "1"})


def measure(*arguments):
    result = vlaprof("run", *arguments, *QUICK)
    assert result.code == 0, result.text


def trends_page():
    with service("--device", "cpu") as client:
        return wait_for(lambda: "still being verified" not in (page := client.get("/trend")).text and page)


def lines_on(page):
    """Each line's steps with their sources, by its run's path under the working folder."""
    lines = {}
    for rows in page.text.split('<tr class="group">')[1:]:
        run = re.search(r"<b>\d+\. (.*?)</b>", rows)[1].partition(f"{Path.cwd().name}/")[2]
        assert run not in lines, f"{run} was split"
        lines[run] = re.findall(r'<td>([^<]+)<div class="soft small extra">from ([^<]+)', rows)
    return lines


@pytest.mark.parametrize("release", ["lerobot", "lerobot-0.7"])
def test_lerobots_last_is_on_the_line_of_its_run(peer_python, release):
    write_runs(peer_python(release), "lerobot")
    for step in ("last", "000100"):
        measure(f"outputs/train/act/checkpoints/{step}", "--python", peer_python(release), "--name", "act")
    source = "training_state/training_step.json"
    assert lines_on(trends_page()) == {
        "outputs/train/act/checkpoints/*/pretrained_model": [("100", source), ("200", source)]
    }


def test_the_runs_of_other_trainers_get_a_line_each_and_their_jumps(peer_python):
    write_runs(peer_python("trainers"), "lightning", "openpi", "transformers", "accelerate")
    first, second = "lightning_logs/version_0/checkpoints", "lightning_logs/version_1/checkpoints"
    heavy = (f"{first}/epoch=2-step=12.ckpt", f"{second}/epoch=1-step=8.ckpt", f"{second}/last.ckpt", "jax/29999")
    policy = write_policy(load=LOAD.format(heavy=heavy))
    checkpoints = [
        *(f"{first}/epoch=2-step=12.ckpt", f"{first}/epoch=0-step=4.ckpt"),
        *(f"{second}/last.ckpt", f"{second}/epoch=1-step=8.ckpt"),
        *Path("checkpoints/pi0_libero").glob("*/[0-9]*"),
        *Path("gr00t").glob("checkpoint-*"),
        *Path("rdt/checkpoints").iterdir(),
    ]
    for checkpoint in checkpoints:
        measure(policy, "--checkpoint", checkpoint)

    page = trends_page()
    in_the_file, in_metadata = "global_step in the weight file", "global_step in metadata.pt"
    assert lines_on(page) == {
        f"{first}/*.ckpt": [("4", in_the_file), ("12", in_the_file)],
        f"{second}/*.ckpt": [("8", in_the_file), ("12", in_the_file)],
        "checkpoints/pi0_libero/jax/*/params": [("5,000", "the Orbax folder"), ("29,999", "the Orbax folder")],
        "checkpoints/pi0_libero/torch/*": [("10", in_metadata), ("20", in_metadata)],
        "gr00t/*": [("2", "trainer_state.json"), ("4", "trainer_state.json")],
        # Accelerate numbers its saves, and keeps no step.
        "rdt/checkpoints/*": [("checkpoint 0", "the path"), ("checkpoint 1", "the path")],
    }
    assert sorted(re.findall(r"step ([\d,]+) , M jumps", text(page))) == ["12", "29,999"]
