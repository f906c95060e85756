"""A small and a large input of each kind, for benchmarks/answers.py."""

import random
import subprocess
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import vlaprof
from vlaprof.profiler.record.record import seal
from vlaprof.profiler.record.schema import Evidence, Training
from vlaprof.profiler.record.signing import SigningKey, sign_files

SIGNED_RECORDS = 100
TRAINING_RUNS = 8
UNIT_COLUMNS = "id,interface,clean_successes,clean_episodes,randomized_successes,randomized_episodes,h200_hours"


@dataclass(frozen=True)
class Size:
    requests: int
    """In each of the two records that are shown and compared."""
    records: int
    """In the service's folder."""
    listed: int
    """Records that are named in one command."""
    ticks: int
    loops: int
    models: int
    episodes: int


SMALL = Size(requests=200, records=3, listed=3, ticks=300, loops=1, models=12, episodes=100)
LARGE = Size(requests=50_000, records=2000, listed=200, ticks=50_000, loops=100, models=1000, episodes=100_000)


@dataclass(frozen=True)
class Inputs:
    folder: Path
    old: Path
    new: Path
    listed: list[Path]
    key: Path
    signers: Path
    loop: Path
    models: Path
    episodes: Path


def make_inputs(root, size, measured):
    """The records are the measured one, with other latencies, names and dates."""
    random.seed(0)
    folder = root / "records"
    checkpoints = [
        _record(measured, f"model-{number}", requests=200, number=number).save(folder) for number in range(size.records)
    ]
    key, signers = _key_and_signers(root)
    old, new = (_record(measured, name, size.requests, size.records).save(folder) for name in ("old", "new"))
    sign_files([old, new, *checkpoints[-SIGNED_RECORDS:]], SigningKey.open(key), replace=False)
    return Inputs(
        folder=folder,
        old=old,
        new=new,
        listed=checkpoints[-size.listed :],
        key=key,
        signers=signers,
        loop=_recordings(folder, size),
        models=_models(root / "models.csv", size.models),
        episodes=_episodes(root / "episodes.csv", size.episodes),
    )


def _record(measured, name, requests, number):
    request_ms = [20 * random.lognormvariate(0, 0.1) for _ in range(requests)]
    (launch,) = measured.samples.launches
    samples = measured.samples.changed(
        request_ms=request_ms,
        stage_ms={"model": [0.9 * each for each in request_ms]},
        launches=[launch.changed(requests=requests // 2)] * 2,
    )
    fields = {key: getattr(measured, key) for key in Evidence.model_fields} | {
        "name": name,
        "created": measured.created - timedelta(days=100) + timedelta(hours=number),
        "training": Training(run=f"run-{number % TRAINING_RUNS}", step=1000 * number),
        "protocol": measured.protocol.changed(requests=requests // 2),
        "samples": samples,
    }
    return seal(Evidence(**fields), {})


def _key_and_signers(root):
    key, signers = root / "key", root / "signers"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signers.write_text(f"lab@example.org {key.with_suffix('.pub').read_text()}")
    return key, signers


def _recordings(folder, size):
    with vlaprof.loop(control_hz=2000, out=folder) as loop:
        for tick in range(size.ticks):
            loop.tick()
            with loop.span(f"part-{tick % 7}"):
                if tick % 100 == 0:
                    time.sleep(0.001)
    for number in range(size.loops - 1):
        (folder / f"{number}-{loop.path.name}").write_bytes(loop.path.read_bytes())
    return loop.path


def _models(path, count):
    lines = [UNIT_COLUMNS]
    for number in range(count):
        clean, randomized = random.randint(1000, 5000), random.randint(1000, 5000)
        lines.append(f"model-{number},language,{clean},5000,{randomized},5000,{random.randint(50, 900)}")
    path.write_text("\n".join(lines))
    return path


def _episodes(path, count):
    lines = ["task,scene,episode,success"]
    for number in range(count):
        scene = random.choice(["clean", "randomized"])
        lines.append(f"task-{number % 50},{scene},{number},{int(random.random() < 0.7)}")
    path.write_text("\n".join(lines))
    return path
