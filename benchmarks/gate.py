"""How often `ab` is right about the demo, on a quiet host and beside a load that comes and goes.

python benchmarks/gate.py [TRIALS] [quiet|loaded]
"""

import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import vlaprof

POLICY = Path(__file__).with_name("slowed_demo.py")


@dataclass(frozen=True)
class Case:
    name: str
    new_options: dict
    stat: str
    right_verdict: str
    least_share_right: float


CASES = [
    Case("the same", {}, "p50", "no_regression", 0.8),
    Case("12% more work", {"more_work": 0.12}, "p95", "regression", 0.9),
    Case("1 in 10 twice as long", {"more_work": 1, "every": 10}, "p95", "regression", 0.9),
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
        took = f"{time.monotonic() - started_s:.0f} s, {result.old.launches} pairs"
        print(f"  {result.verdict} after {took}: {result.explanation}", flush=True)
        return result.verdict
    finally:
        load.kill()
        load.wait()


def meets_target(case, host, trials):
    verdicts = Counter(trial(case, host) for _ in range(trials))
    target = f"{case.right_verdict} in {case.least_share_right:.0%}"
    print(f"{host}, {case.name}: {dict(verdicts)} (target: {target})", flush=True)
    false_alarms = 0 if case.right_verdict == "regression" else verdicts["regression"]
    return verdicts[case.right_verdict] >= case.least_share_right * trials and false_alarms <= trials / 40


def main(trials="40", *hosts):
    targets_met = []
    for host in hosts or ("quiet", "loaded"):
        for case in CASES:
            targets_met.append(meets_target(case, host, int(trials)))
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
