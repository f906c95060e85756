"""How often `ab` is right about the demo, on a quiet host and beside a load that comes and goes.

python benchmarks/gate.py [TRIALS] [--host quiet|loaded] [--case NAME]
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import vlaprof

POLICY = Path(__file__).with_name("slowed_demo.py")


@dataclass(frozen=True)
class Case:
    name: str
    new_options: dict
    stat: str
    right_verdict: str
    least_share_right: float
    target_s: float = 180


CASES = [
    Case("same", {}, "p95", "no_regression", 0, target_s=40),
    Case("same-by-p50", {}, "p50", "no_regression", 0.8, target_s=40),
    Case("12%-more-work", {"more_work": 0.12}, "p95", "regression", 0.9),
    Case("1-in-10-twice-as-long", {"more_work": 1, "every": 10}, "p95", "regression", 0.9),
]
LOAD = """
import random, sys, time
end = time.time() + float(sys.argv[1])
while time.time() < end:
    time.sleep(random.expovariate(1 / 3))
    until = time.time() + random.expovariate(1 / 2)
    while time.time() < until: pass
"""


def trial(case, host):
    load = subprocess.Popen([sys.executable, "-c", LOAD, "240" if host == "loaded" else "0"])
    try:
        started_s = time.monotonic()
        result = vlaprof.ab(POLICY, new={"options": case.new_options}, stat=case.stat, device="cpu")
        took_s = time.monotonic() - started_s
        print(f"  {result.verdict} after {took_s:.0f} s, {result.old.launches} pairs: {result.explanation}", flush=True)
        return result.verdict, took_s
    finally:
        load.kill()
        load.wait()


def meets_target(case, host, trials):
    each_verdict, times_s = zip(*(trial(case, host) for _ in range(trials)), strict=True)
    verdicts = Counter(each_verdict)
    target = f"{case.right_verdict} in {case.least_share_right:.0%}, within {case.target_s} s"
    print(f"{host}, {case.name}: {dict(verdicts)} in {median(times_s):.0f} s (target: {target})", flush=True)
    false_alarms = 0 if case.right_verdict == "regression" else verdicts["regression"]
    is_right = verdicts[case.right_verdict] >= case.least_share_right * trials and false_alarms <= trials / 40
    return is_right and median(times_s) <= case.target_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=40)
    parser.add_argument("--host", action="append", choices=["quiet", "loaded"])
    parser.add_argument("--case", action="append", choices=[case.name for case in CASES])
    arguments = parser.parse_args()
    targets_met = []
    for host in arguments.host or ("quiet", "loaded"):
        for case in CASES:
            if not arguments.case or case.name in arguments.case:
                targets_met.append(meets_target(case, host, arguments.trials))
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
