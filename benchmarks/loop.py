"""What `vlaprof.loop` costs a robot: its import, a span, the loop's punctuality, and its memory over a long run.

python benchmarks/loop.py [HOURS]

The long run's events are made up and counted at full speed. It exits with 1 if a target is missed.
"""

import random
import subprocess
import sys
import tempfile
import time
from statistics import median

import psutil

import vlaprof
from vlaprof.control_loop.events import Event, Kind, Label
from vlaprof.control_loop.tally import Tally

CALLS = 2000
PERIOD_NS = 10_000_000


class Camera:
    def read(self):
        return None


def import_s():
    program = "import time; t = time.perf_counter(); import vlaprof; vlaprof.loop; print(time.perf_counter() - t)"
    return median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))


def cost_us(work):
    batches_us = []
    for _ in range(15):
        started_s = time.perf_counter()
        for _ in range(CALLS):
            work()
        batches_us.append((time.perf_counter() - started_s) / CALLS * 1e6)
        time.sleep(0.15)
    return median(batches_us)


def lateness_ms(loop, camera):
    """How late a loop of 100 Hz with five spans wakes, at the 99th percentile."""
    late_ms = []
    for _ in range(1000):
        due_s = time.perf_counter() + 0.01
        if loop:
            loop.tick()
        for _ in range(5):
            camera.read()
        time.sleep(max(0, due_s - time.perf_counter()))
        late_ms.append((time.perf_counter() - due_s) * 1e3)
    return sorted(late_ms)[989]


def growth_mib(hours):
    """From the end of the first minute on."""
    tally = Tally(100)
    dice = random.Random(0)
    now_ns = 0
    first_bytes = 0
    for number in range(int(hours * 360_000)):
        tally.add(Event(Kind.TICK, Label(""), now_ns, now_ns, 1))
        span_ns = int(dice.lognormvariate(14.5, 0.6))
        tally.add(Event(Kind.SPAN, tally.label_for("camera", "read"), now_ns, now_ns + span_ns, 1))
        now_ns += max(PERIOD_NS, span_ns)
        tally.judge_until(now_ns)
        if number == 6000:
            first_bytes = psutil.Process().memory_info().rss
    return (psutil.Process().memory_info().rss - first_bytes) / 2**20


def main(hours="24"):
    unrecorded_ms = lateness_ms(None, Camera())
    with tempfile.TemporaryDirectory() as folder, vlaprof.loop(100, out=folder) as loop:
        camera = loop.watch(Camera(), "camera")
        recorded_ms = lateness_ms(loop, camera)

        def span():
            with loop.span("policy"):
                pass

        span_us = cost_us(span)
        watched_us = cost_us(lambda: camera.read())
    imported_s = import_s()
    grown_mib = growth_mib(float(hours))
    print(f"a span {span_us:.2f} µs, a watched call {watched_us:.2f} µs (target 5)")
    print(f"the import {imported_s:.3f} s (target 0.3)")
    print(f"p99 of waking late: {recorded_ms:.2f} ms, and {unrecorded_ms:.2f} ms without the recorder")
    print(f"memory grew by {grown_mib:.1f} MiB in {hours} hours at 100 Hz (target 5)")
    return 0 if max(span_us, watched_us) < 5 and imported_s < 0.3 and grown_mib < 5 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
