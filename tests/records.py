"""Records made from given readings, with no server."""

from datetime import datetime, timezone
from pathlib import Path

from vlaprof.profiler.record.readings import Launch, MemorySpan, Samples
from vlaprof.profiler.record.record import seal, to_json
from vlaprof.profiler.record.schema import Device, Evidence, Host, Policy, Workload
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.record.weights import WeightFile, Weights
from vlaprof.protocols.protocol import Protocol

WORKLOAD = Workload(api="vlaprof", sources={}, inputs_sha256="0", request_bytes=1, reply_shape=(8, 7), reset="never")


def make_record(
    *launches_ms,
    weights_gb=7.766,
    memory_gib=14.4,
    protocol=None,
    limits=None,
    basis="released",
    late_ms=None,
    launch=None,
    **changes,
):
    launches_ms = [[float(value) for value in series] for series in launches_ms]
    span = MemorySpan(method="nvml_process", held_bytes=[round(memory_gib * 2**30)], after_requests=[0])
    launches = [
        Launch(
            requests=len(series),
            load_s=1,
            first_request_ms=1,
            warmup_ms=[],
            load_memory=span,
            memory=span,
            memory_basis=basis,
        ).changed(**launch or {})
        for series in launches_ms
    ]
    pooled_ms = [value for series in launches_ms for value in series]
    fields = {
        "name": "policy",
        "created": datetime(2026, 1, 1, tzinfo=timezone.utc),
        "status": "complete",
        "fault": None,
        "protocol": Protocol(requests=len(launches_ms[0]), **protocol or {}),
        "workload": WORKLOAD,
        "policy": Policy(kind="file", source="policy.py", file_sha256=None, options={}, details={}),
        "weights": Weights(files=[WeightFile(path="w", bytes=round(weights_gb * 1e9), sha256="0", main=True)]),
        "device": Device(kind="cuda", model="Fake A"),
        "host": Host(system="Linux", cpu="Fake", usable_cores=2, memory_bytes=1),
        "versions": {},
        "runtime_settings": {},
        "environment": {},
        "scoring": load_scoring(),
        "command": ["vlaprof", "run", "policy.py"],
        "samples": Samples(
            request_ms=pooled_ms, stage_ms={"model": pooled_ms}, cuda_stage_ms={}, late_ms=late_ms, launches=launches
        ),
    }
    return seal(Evidence(**fields | changes), limits or {})


def save_record(record, name=None):
    path = Path("records", name or f"{record.id}.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(to_json(record))
    return path


def on_day(day):
    return datetime(2026, 1, day, tzinfo=timezone.utc)
