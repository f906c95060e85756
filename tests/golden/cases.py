"""Evidence that the golden analyses are of: the released records, and seeded variations that reach every check.

`python -m tests.golden.cases` writes the analyses of today's rules. It changes none that is written already.
"""

import json
import random
from pathlib import Path

from tests.records import WORKLOAD, make_record
from vlaprof.profiler.record.analysis import RULES_VERSION, analyse
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import MemorySpan, SensorReading, Shortened, Surroundings
from vlaprof.profiler.record.replies import Replies
from vlaprof.profiler.record.schema import (
    Device,
    Limit,
    OtherProcesses,
    Pairing,
    Policy,
    Replay,
    RobotSearch,
    RobotTrial,
    ServerFacts,
)
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.record.weights import WeightFile, Weights
from vlaprof.protocols.speedups import AppliedSpeedup

GOLDEN = Path(__file__).with_name("analyses.json")
RELEASED = sorted(Path(__file__).parents[1].glob("released/format-*/records/*.json"))
VARIATIONS = 200
GIB = 2**30


class Dice:
    """It uses only `random()`, whose sequence Python promises never to change."""

    def __init__(self, seed):
        self._random = random.Random(seed)

    def between(self, low, high):
        return round(low + (high - low) * self._random.random(), 4)

    def one_of(self, *choices):
        return choices[int(self._random.random() * len(choices))]

    def seldom(self, value, otherwise=None):
        return value if self._random.random() < 0.15 else otherwise


def latencies_ms(dice, requests):
    level_ms = dice.between(18, 22)
    drift = dice.between(-0.2, 0.2)
    return [round(level_ms * (1 + drift * index / requests) * dice.between(1, 1.1), 4) for index in range(requests)]


def launch_readings(dice):
    first_bytes = int(dice.between(1, 22) * GIB)
    step_bytes = int(dice.between(0, 0.01) * first_bytes)
    memory = MemorySpan(
        method=dice.seldom("nvml_device_difference", "nvml_process"),
        held_bytes=[first_bytes + number * step_bytes for number in range(6)],
    )
    sensor = SensorReading(
        **dict.fromkeys(SensorReading.model_fields)
        | {"after_requests": 0, "clock_event_reasons": 2 ** dice.one_of(*range(9))}
    )
    origin = dice.seldom(dice.one_of("queue", "background", "cache"), dice.one_of("model", "unknown", "emptied_queue"))
    return {
        "memory": memory,
        "surroundings": Surroundings(span_s=3, sensors=[sensor], energy_j=500, others_cpu_cores=dice.between(0, 0.4)),
        "steady_after_warmup": dice.seldom(False, True),
        "gpu_arrivals": dice.seldom(1, 0),
        "replies": Replies(origin=origin, repeats=int(dice.between(0, 60))),
        "episode_requests": dice.seldom(100),
        "ends_unlike_whole_episodes": dice.one_of(*[False] * 19, True),
        "own_delay_ms": dice.seldom(dice.between(0, 15)),
    }


def variation(seed):
    dice = Dice(seed)
    requests = dice.one_of(39, 40, 67, 71, 72, 199, 200)
    launches_ms = [latencies_ms(dice, requests) for _ in range(dice.one_of(1, 1, 3))]
    rate_hz = dice.one_of(None, 5, 10, 30)
    latest_ms = dice.between(0, 15)
    late_ms = [dice.between(0, latest_ms) for _ in range(requests * len(launches_ms))]
    limit = dice.one_of(*Limit)
    trials = [
        RobotTrial(robots=1, latency_p50_ms=1, latency_p95_ms=2, problem=None),
        RobotTrial(robots=2, latency_p50_ms=1, latency_p95_ms=2, limited_by=limit, problem=limit.value),
    ]
    search = RobotSearch(trials=trials[dice.one_of(0, 1) :], finished=dice.seldom(False, True))
    sources = {
        key: dice.one_of("reported", "declared", "default") for key in ("cameras", "precision", "integration_steps")
    }
    workload = WORKLOAD.changed(
        sources=sources,
        rate_hz=rate_hz,
        robots=dice.seldom(3, 1) if rate_hz else 1,
        reset=dice.one_of("never", "every_episode"),
        episode_requests=dice.seldom(50),
        own_frames=dice.seldom(100, 0),
        replay=dice.seldom(
            Replay(
                episodes=2,
                names=["a"],
                observations=9,
                least_episodes=dice.one_of(1, 2),
                resized=dice.one_of([], ["top"]),
            )
        ),
    )
    server = ServerFacts(
        process_seen=dice.seldom(False, True),
        runtimes=dice.seldom((dice.one_of("jax", "tensorflow", "vllm"),), ()),
        offloaded_to=dice.one_of(*[()] * 19, ("cpu",)),
        other_processes=OtherProcesses(busy_percent=dice.seldom(50), held_bytes=dice.seldom(GIB)),
        speedups=[AppliedSpeedup(name="openvino", plain_calls=3)] if rate_hz else [],
    )
    policy = Policy(
        kind=dice.one_of("file", "server"),
        source="p",
        file_sha256=None,
        options={},
        details={},
        warnings=dice.seldom(["Hm."], []),
    )
    weights = WeightFile(
        path="w", bytes=int(dice.between(0.1, 30) * 1e9), sha256="0", main=True, is_pickle=dice.seldom(True, False)
    )
    return make_record(
        *launches_ms,
        protocol={
            "control_hz": dice.one_of(None, 30, 50),
            "instruction": ["one", "two"],
            "prediction_horizon": 8,
            "execution_horizon": dice.one_of(4, 8),
            "warmup": dice.one_of(3, 4),
        },
        limits={"max_p95_ms": 23, "max_memory_gib": 16, "min_d": 70},
        late_ms=late_ms if rate_hz else None,
        launch=launch_readings(dice),
        workload=workload,
        server=server,
        policy=policy,
        weights=Weights(files=[weights]),
        device=Device(kind="cuda", model="Fake", memory_bytes=dice.one_of(12, 24) * GIB),
        environment=dice.seldom({"CUDA_LAUNCH_BLOCKING": "1"}, {}),
        pairing=dice.one_of(None, Pairing(id="0", together=True)),
        robot_search=dice.seldom(search) if rate_hz else None,
    )


def analyses():
    """Without any words, since those may change under one version of the rules."""
    records = {f"{path.parents[1].name}/{path.stem}": read_record(path) for path in RELEASED}
    records |= {f"variation {seed}": variation(seed) for seed in range(VARIATIONS)}
    records["shortened"] = make_record([20] * 40, launch={"shortened": Shortened(wanted=200, whole=50)})
    found = {}
    for name, record in records.items():
        analysis = analyse(record, record.limits)
        assert not any(check.reason.has_code(Finding.CHECK_COULD_NOT_BE_MADE) for check in analysis.checks), name
        found[name] = {
            "summary": analysis.summary.model_dump(mode="json", exclude={"missing", "reasons"}),
            "missing": sorted(analysis.summary.missing),
            "checks": {check.name: " ".join([check.status, *check.withholds]) for check in analysis.checks},
            "budgets": {budget.name: budget.met for budget in analysis.budgets},
        }
    return found


def write():
    written = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    golden = {"rules_version": RULES_VERSION} | analyses()
    if written.get("rules_version") == RULES_VERSION:
        golden |= written
    lines = [f"{json.dumps(name)}: {json.dumps(analysis, separators=(',', ':'))}" for name, analysis in golden.items()]
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write()
