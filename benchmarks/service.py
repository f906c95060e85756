"""A job's L95 against the command line's, while the service has 5,000 records and is being watched."""

import json
import statistics
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from support import POLICY, run, service

from vlaprof.profiler.record.record import seal, to_json
from vlaprof.profiler.record.schema import Evidence
from vlaprof.profiler.record.store import parse_record

RECORDS = 5000
ROUNDS = 5
REQUESTS = 300
WAITS = {"sleep_ms": 20, "jitter": 0.05}


def fill(folder):
    record = parse_record(json.dumps(run(folder, POLICY, "--launches", 3, "--requests", 100)).encode(), "the run")
    fields = {key: getattr(record, key) for key in Evidence.model_fields}
    for number in range(RECORDS - 1):
        changes = {"name": f"checkpoint-{number}", "created": record.created - timedelta(hours=number)}
        Path(folder, f"{number}.json").write_text(to_json(seal(Evidence(**fields | changes), {})))


@contextmanager
def watched(client):
    """The open page asks for the jobs every 2 s, and Prometheus scrapes every 5 s, six times the shipped rate."""
    stopped = threading.Event()

    def poll(path, interval_s):
        while not stopped.wait(interval_s):
            client.get(path)

    threads = [
        threading.Thread(target=poll, args=("/api/jobs", 2)),
        threading.Thread(target=poll, args=("/metrics", 5)),
    ]
    for thread in threads:
        thread.start()
    yield
    stopped.set()
    for thread in threads:
        thread.join()


def job_p95_ms(client):
    job = client.post("/api/jobs", json={"policy": POLICY.name, "requests": REQUESTS, "options": WAITS}).json()
    while True:
        record_id = client.get(f"/api/jobs/{job['id']}").json()["record_id"]
        if record_id:
            break
        time.sleep(2)
    return client.get(f"/api/records/{record_id}").json()["summary"]["latency_p95_ms"]


def main():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as elsewhere:
        fill(folder)
        with service(folder) as client:
            by_hand_ms = []
            jobs_ms = []
            for _ in range(ROUNDS):
                with watched(client):
                    jobs_ms.append(job_p95_ms(client))
                by_hand_ms.append(run(elsewhere, POLICY, "--requests", REQUESTS, **WAITS)["summary"]["latency_p95_ms"])
    job_ms = statistics.median(jobs_ms)
    command_ms = statistics.median(by_hand_ms)
    print(f"median L95: jobs {job_ms:.2f} ms, command line {command_ms:.2f} ms (target: within 5%)")
    return 0 if abs(job_ms / command_ms - 1) <= 0.05 else 1


if __name__ == "__main__":
    sys.exit(main())
