"""`vlaprof optimize` beside the same changes made by hand, on the CPU.

python benchmarks/optimize.py PYTHON CHECKPOINTS [POLICY...] [--max-time SECONDS]

PYTHON has LeRobot, Transformers and the runtimes, and CHECKPOINTS is the folder of `vlaprof reference --build`.
It exits with 1 if a target is missed. Those for ACT and diffusion are for a CPU with native bf16.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TUNING = Path(__file__).resolve().with_name("tuning")
MOST_ACTION_ERROR = 0.02
LEAST_SHARE_OF_THE_HANDS = 0.9


@dataclass(frozen=True)
class Case:
    parts: tuple[str, ...]
    ways_by_hand: tuple[str, ...] = ("bf16", "compile", "openvino")
    target: float | None = None


CASES = {
    "act": Case(("policy.model",), ("openvino",), target=3.2),
    "diffusion": Case(("policy.diffusion.rgb_encoder.0", "policy.diffusion.rgb_encoder.1",
                       "policy.diffusion.rgb_encoder.2", "policy.diffusion.unet"), ("compile",), target=2),
    "smolvla": Case((), (), target=1.5),
    "flow": Case(("encoder", "head")),
    "recurrent": Case(("network.backbone",)),
    "language": Case(("llama",)),
}  # fmt: skip


def gains_by_hand(python, policy, case):
    """Leaves out a way that moves the actions too far."""

    def measure(way):
        environment = {**os.environ, "PYTHONPATH": str(TUNING.parents[1] / "src")}
        command = [python, TUNING / "by_hand.py", policy, way, *case.parts]
        printed = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, check=True
        )
        return json.loads(printed.stdout.splitlines()[-1])

    if not case.ways_by_hand:
        return {}
    plain = measure("plain")
    gains = {}
    for way in case.ways_by_hand:
        tuned = measure(way)
        if np.sqrt(np.mean((np.array(tuned["actions"]) - plain["actions"]) ** 2)) < MOST_ACTION_ERROR:
            gains[way] = round(plain["median_ms"] / tuned["median_ms"], 2)
    return gains


def optimize(python, policy, max_time_s, out):
    command = [sys.executable, "-m", "vlaprof", "optimize", policy, "--python", python, "--device", "cpu", "--json"]
    command += ["--max-action-error", str(MOST_ACTION_ERROR), "--max-time", str(max_time_s), "--out", out]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("policies", nargs="*", default=list(CASES))
    parser.add_argument("--max-time", type=float, default=900)
    parser.add_argument("--out", default=None, help="keep the reports and records here")
    arguments = parser.parse_args()
    met = []
    for name in arguments.policies:
        case = CASES[name]
        policy = TUNING / f"{name}.py"
        if not policy.exists():
            policy = arguments.checkpoints / name
        with tempfile.TemporaryDirectory() as scratch:
            result = optimize(arguments.python, policy, arguments.max_time, arguments.out or scratch)
        by_hand = gains_by_hand(arguments.python, policy, case)
        target = case.target or LEAST_SHARE_OF_THE_HANDS * max(by_hand.values(), default=1)
        met.append(result["confirmed"] and result["speedup"] >= target)
        shown = {key: result[key] for key in ("settings", "confirmed", "speedup", "speedup_interval", "latency_p50_ms")}
        rmse = (result["action_difference"] or {}).get("rmse")
        print(json.dumps({"policy": name, **shown, "rmse": rmse, "by_hand": by_hand, "target": target}), flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
