"""Are the instrument's readings true, and what does taking them cost?"""

import json
import re
from pathlib import Path

from card.harness import ROOT, expect

COSTS = Path(__file__).with_name("costs.py")


def doctor(bench):
    """Its report says what machine the rest was measured on."""
    bench.figures.update(json.loads(bench.python("-m", "vlaprof", "doctor", "--json")))


def selftest(bench):
    cases = bench.vlaprof("selftest", "--out", "readings", limit_s=200, codes=(0, 1))["cases"]
    for case in cases:
        bench.figures[case["name"]] = [case["status"], case["truth"], case["measured"], case["unit"]]
    allowed = ("pass",) if bench.is_gpu else ("pass", "skipped")
    problems = [f"{case['name']}: {case['detail']}" for case in cases if case["status"] not in allowed]
    expect(not problems, " ".join(problems))


def gpu_tests(bench):
    """Without a card they can only be collected. The selftest is a case of its own."""
    flags = ["-m", "gpu", "-k", "not selftest", "-q", "-p", "no:cacheprovider"]
    flags.append("-s" if bench.is_gpu else "--collect-only")
    printed = bench.python("-m", "pytest", ROOT / "tests", *flags, limit_s=240, codes=(0, 1))
    bench.figures["result"] = printed.splitlines()[-1]
    failures = re.findall(r"^(?:FAILED|ERROR) .*", printed, re.MULTILINE)
    expect(not failures, " ".join(failures))


def polling_and_pauses(bench):
    bench.figures.update(json.loads(bench.python(COSTS, "disturbances", bench.device)))
    share = bench.figures.get("polling_adds_share", 0)
    expect(share <= 0.03, f"Polling adds {share:.1%} to a request.")


def overhead(bench):
    bench.figures.update(json.loads(bench.python(COSTS, "overhead", bench.device)))


CASES = [doctor, selftest, polling_and_pauses, overhead, gpu_tests]
