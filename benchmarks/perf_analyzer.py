"""Triton's perf_analyzer and `vlaprof attach`, in turns against one `vlaprof host` with a 20 ms policy.

python benchmarks/perf_analyzer.py COMMAND...

The command starts perf_analyzer, which comes in the wheel `perf-analyzer`.
"""

import re
import subprocess
import sys
from statistics import median

from support import POLICY, printed_url

import vlaprof

ROUNDS = 3
REQUESTS = 200


def main(*command):
    host = [sys.executable, "-m", "vlaprof", "host", POLICY, "--port=0", "--device=cpu", "--option=sleep_ms=20"]
    flags = ["-m", "policy", "--percentile=95", "--input-data=zero", "--warmup-request-count=20"]
    theirs_ms = []
    ours_ms = []
    with subprocess.Popen(host, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://([\d.:]+)", printed_url(server.stderr))[1]
            for _ in range(ROUNDS):
                printed = subprocess.check_output([*command, *flags, f"--request-count={REQUESTS}", "-u", address])
                theirs_ms.append(int(re.search(rb"p95 latency: (\d+) usec", printed)[1]) / 1e3)
                ours_ms.append(vlaprof.attach(address, api="triton", requests=REQUESTS).summary.latency_p95_ms)
        finally:
            server.terminate()
    print(f"median p95: perf_analyzer {median(theirs_ms):.2f} ms, vlaprof {median(ours_ms):.2f} ms")
    return 0 if abs(median(ours_ms) / median(theirs_ms) - 1) < 0.1 else 1


if __name__ == "__main__":
    perf_analyzer = sys.argv[1:] or ["perf_analyzer"]
    sys.exit(main(*perf_analyzer))
