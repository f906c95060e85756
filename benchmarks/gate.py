"""How often `ab` is right about the demo, on a quiet host and beside a load that comes and goes.

python benchmarks/gate.py [TRIALS] [quiet|loaded]
"""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import vlaprof

POLICY = Path(__file__).with_name("slowed_demo.py")
CASES = {
    "the same": ({}, "p50", "no_regression", 0.8),
    "12% more work": ({"more_work": 0.12}, "p95", "regression", 0.9),
    "1 in 10 twice as long": ({"more_work": 1, "every": 10}, "p95", "regression", 0.9),
}
LOAD = """
import random, sys, time
end = time.time() + float(sys.argv[1])
while time.time() < end:
    time.sleep(random.expovariate(1 / 3))
    until = time.time() + random.expovariate(1 / 2)
    while time.time() < until: pass
"""


def trial(options, stat, host):
    load = subprocess.Popen([sys.executable, "-c", LOAD, "240" if host == "loaded" else "0"])
    try:
        started_s = time.monotonic()
        result = vlaprof.ab(POLICY, new={"options": options}, stat=stat, device="cpu")
        took = f"{time.monotonic() - started_s:.0f} s, {result.old.launches} pairs"
        print(f"  {result.verdict} after {took}: {result.explanation}", flush=True)
        return result.verdict
    finally:
        load.kill()
        load.wait()


def main(trials="40", *hosts):
    met = []
    for host in hosts or ("quiet", "loaded"):
        for name, (options, stat, right, share) in CASES.items():
            verdicts = Counter(trial(options, stat, host) for _ in range(int(trials)))
            false_alarms = verdicts["regression"] if right != "regression" else 0
            met.append(verdicts[right] >= share * int(trials) and false_alarms <= int(trials) / 40)
            print(f"{host}, {name}: {dict(verdicts)} (target: {right} in {share:.0%})", flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
