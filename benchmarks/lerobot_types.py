"""Builds a shrunk checkpoint of each LeRobot type and measures it with no flags but --python and --requests.

python benchmarks/lerobot_types.py PYTHON TYPE...

PYTHON is an environment with LeRobot, the types' extras, and what the server needs.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS = Path(__file__).parents[1] / "tests" / "peers"


def outcome(kind, python, folder):
    command = [sys.executable, "-m", "vlaprof", "run", f"./{kind}", "--python", python, "--requests", "3", "--json"]
    result = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    if result.get("error"):
        return result["error"]
    if result["fault"]:
        return result["fault"]
    return result["summary"]["missing"].get("weights_gb", "measured")


def main(python, *kinds):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            HF_HUB_CACHE=f"{folder}/hub", HF_HUB_OFFLINE="1", PYTHONPATH=str(PEERS / "lerobot_plugin"), SHRINK_PI="1"
        )
        subprocess.run([python, PEERS / "make_lerobot_checkpoint.py", folder, *kinds], stdout=subprocess.DEVNULL)
        for kind in kinds:
            print(f"{kind}: {outcome(kind, python, folder)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
