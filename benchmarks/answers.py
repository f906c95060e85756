"""How long each command, Python call and page that measures nothing takes, on a small and a large input."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from answer_inputs import LARGE, SMALL, make_inputs
from support import POLICY, service

import vlaprof

TARGETS_S = {"show": 0.5, "compare": 0.5}
"""On the small input."""
PAGE_TARGETS_S = {"page: list": 0.5, "page: /api/records": 0.5, "page: /metrics": 0.5}
"""On the large input."""
REPEATS = 3
SLOW_S = 0.7


def commands(inputs):
    page = inputs.folder.with_name("page.html")
    return {
        "--help": ["--help"],
        "run --help": ["run", "--help"],
        "schema": ["schema"],
        "doctor": ["doctor"],
        "show": ["show", inputs.new],
        "show --json": ["show", inputs.new, "--json"],
        "show, many": ["show", *inputs.listed],
        "show, a loop": ["show", inputs.loop],
        "verify --signers": ["verify", inputs.new, "--signers", inputs.signers],
        "sign": ["sign", inputs.new, "--key", inputs.key, "--replace"],
        "compare": ["compare", inputs.old, inputs.new],
        "report": ["report", inputs.new, "--out", page],
        "report, many": ["report", *inputs.listed, "--out", page],
        "scorecard": ["scorecard", inputs.models],
        "scorecard --records --html": ["scorecard", inputs.models, "--records", inputs.folder, "--html", page],
        "success": ["success", inputs.episodes],
    }


def python_calls(inputs):
    old, new = vlaprof.load(inputs.old), vlaprof.load(inputs.new)
    return {
        "load()": partial(vlaprof.load, inputs.new),
        "compare()": partial(vlaprof.compare, old, new),
        "sign()": partial(vlaprof.sign, inputs.new, key=inputs.key, replace=True),
        "verify()": partial(vlaprof.verify, new, signers=inputs.signers),
        "table(), many": partial(vlaprof.table, inputs.listed),
        "record.metrics()": new.metrics,
    }


def pages(inputs):
    old_id, new_id = vlaprof.load(inputs.old).id, vlaprof.load(inputs.new).id
    return {
        "list": "/",
        "record": f"/records/{new_id}",
        "Compare": f"/compare?old={old_id}&new={new_id}",
        "Trends": "/trend",
        "Jobs": "/jobs",
        "the form": "/jobs/new",
        "Loops": "/loops",
        "a loop": f"/loops/{inputs.loop.name}",
        "/api/records": "/api/records",
        "/metrics": "/metrics",
    }


def run_command(words):
    ended = subprocess.run([sys.executable, "-m", "vlaprof", *map(str, words)], capture_output=True, text=True)
    # With 4, `compare` cannot tell, which is an answer too.
    if ended.returncode not in (0, 4):
        raise RuntimeError(f"vlaprof {words[0]} failed: {ended.stdout}{ended.stderr}")


def get(client, path):
    client.get(path).raise_for_status()


def once_s(action):
    started_s = time.perf_counter()
    action()
    return time.perf_counter() - started_s


def typical_s(action):
    """A slow answer is timed once, so that the whole benchmark stays short."""
    first_s = once_s(action)
    if first_s > SLOW_S:
        return first_s
    return statistics.median([first_s, *(once_s(action) for _ in range(REPEATS - 1))])


def time_commands(inputs, without):
    """Only those with a target are repeated."""
    times_s = {}
    for name, words in commands(inputs).items():
        if name not in without:
            timer = typical_s if name in TARGETS_S else once_s
            times_s[name] = timer(partial(run_command, words))
    return times_s


def time_pages(inputs):
    times_s = {}
    started_s = time.perf_counter()
    with service(inputs.folder) as client:
        times_s["service: first start"] = time.perf_counter() - started_s
        paths = pages(inputs)
        # The service keeps a record's page once it has drawn it.
        times_s["page: record, first view"] = once_s(partial(get, client, paths["record"]))
        for name, path in paths.items():
            times_s[f"page: {name}"] = typical_s(partial(get, client, path))
    started_s = time.perf_counter()
    with service(inputs.folder, "--signers", inputs.signers) as client:
        times_s["service: next start"] = time.perf_counter() - started_s
        times_s["page: list with signers, first view"] = once_s(partial(get, client, "/"))
        times_s["page: list with signers"] = typical_s(partial(get, client, "/"))
    return times_s


def time_everything(size, measured, without=()):
    with tempfile.TemporaryDirectory() as root:
        inputs = make_inputs(Path(root), size, measured)
        calls_s = {f"Python: {name}": typical_s(call) for name, call in python_calls(inputs).items()}
        return time_commands(inputs, without) | calls_s | time_pages(inputs)


def measure_one_record():
    with tempfile.NamedTemporaryFile(suffix=".bin") as weights:
        weights.write(bytes(2**20))
        weights.flush()
        return vlaprof.measure(POLICY, device="cpu", checkpoint=weights.name, launches=1, requests=200)


def main():
    # An installed package has its bytecode. A checkout would compile its source for each command without this.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measured = measure_one_record()
    small_s = time_everything(SMALL, measured)
    large_s = time_everything(LARGE, measured, without=("--help", "run --help", "schema", "doctor"))

    print(f"{'':36}{'small':>9}{'large':>9}")
    for name, count in asdict(SMALL).items():
        print(f"{name:36}{count:9,}{getattr(LARGE, name):9,}")
    print()
    for name, time_s in small_s.items():
        large = f"{large_s[name]:7.2f} s" if name in large_s else ""
        print(f"{name:36}{time_s:7.2f} s{large}")
    missed = [name for name, target_s in TARGETS_S.items() if small_s[name] > target_s]
    missed += [name for name, target_s in PAGE_TARGETS_S.items() if large_s[name] > target_s]
    print(f"\nOver the target: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
