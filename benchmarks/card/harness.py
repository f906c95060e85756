"""Runs a part's cases one after the other within its time limit, and packs what they leave."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
POLICIES = Path(__file__).with_name("policies")
KNOWN_POLICY = ROOT / "servers" / "policies" / "known.py"
MOST_ARCHIVE_BYTES = 15 * 2**20
TIME_TO_CLEAN_UP_S = 5


class CaseError(Exception):
    """A case did not see what it expected."""


@dataclass
class Bench:
    """What a case works with. What it writes to `folder` and `figures` is kept, even if it then fails."""

    device: str
    folder: Path
    scratch: Path
    environment: dict[str, str]
    deadline_s: float
    figures: dict = field(default_factory=dict)

    @property
    def is_gpu(self):
        return self.device != "cpu"

    def vlaprof(self, *arguments, limit_s=120, codes=(0,)):
        """Runs a command on the device, and returns its JSON."""
        words = ["-m", "vlaprof", *arguments, "--device", self.device, "--json"]
        return json.loads(self.python(*words, limit_s=limit_s, codes=codes))

    def python(self, *arguments, limit_s=120, codes=(0,)):
        """Returns what it printed."""
        with tempfile.TemporaryFile("w+") as output:
            try:
                with self.started(*arguments, stdout=output) as process:
                    code = process.wait(min(limit_s, self.time_left_s()))
            except subprocess.TimeoutExpired:
                code = None
            output.seek(0)
            printed = output.read()
        with (self.folder / "output.txt").open("a") as file:
            file.write(printed)
        expect(code is not None, "It ran out of time.")
        last_words = (self.folder / "log.txt").read_text(errors="replace")[-600:].strip()
        expect(code in codes, f"It exited with {code}. Its log ends: {last_words}")
        return printed

    @contextmanager
    def started(self, *arguments, stdout=None):
        command = [sys.executable, *map(str, arguments)]
        with (self.folder / "log.txt").open("a") as log:
            print("$", shlex.join(command), file=log, flush=True)
            process = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=stdout or log, stderr=log)
            try:
                yield process
            finally:
                stop(process)

    def time_left_s(self):
        return max(0, self.deadline_s - time.monotonic())


def stop(process):
    """An interrupt comes first, since vlaprof then writes what it has measured."""
    process.send_signal(signal.SIGINT)
    try:
        process.wait(TIME_TO_CLEAN_UP_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def expect(condition, problem):
    if not condition:
        raise CaseError(problem)


def expect_near(what, measured, truth, tolerance):
    is_near = measured is not None and abs(measured - truth) <= tolerance
    expect(is_near, f"{what} is {measured}, and should be within {tolerance:g} of {truth:g}.")


def note_the_headline(bench, record):
    """Returns the summary, in which M and L95 must be present."""
    summary = record["summary"]
    for key in ("weights_gb", "peak_memory_gib", "load_peak_gib", "latency_p95_ms", "d_score", "memory_method"):
        bench.figures[key] = summary[key]
    bench.figures["warnings"] = [check["name"] for check in record["checks"] if check["status"] in ("warn", "fail")]
    expect(summary["peak_memory_gib"] and summary["latency_p95_ms"], f"A figure is absent: {summary['missing']}")
    return summary


def run_part(part, cases, device, wheel_folders, out, max_time_s):
    """Returns whether every case passed."""
    deadline_s = time.monotonic() + max_time_s - TIME_TO_CLEAN_UP_S
    archive = unused_archive(out, part)
    heading = {"command": shlex.join(sys.argv), "device": device, "began": time.strftime("%Y-%m-%dT%H:%M:%S%z")}
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        environment = prepare_the_environment(Path(scratch), wheel_folders)
        require_vlaprof_and_the_device(environment, device)
        kept = Path(scratch, part)
        for case in cases:
            folder = kept / case.__name__
            folder.mkdir(parents=True, exist_ok=True)
            result = run_case(case, Bench(device, folder, Path(scratch, "scratch"), environment, deadline_s))
            print(json.dumps(result), flush=True)
            results.append(result)
            not_run = [each.__name__ for each in cases[len(results) :]]
            # Packed after every case, so that a machine which is taken away loses only one.
            pack(kept, {**heading, "cases": results, "not_run": not_run}, archive)
            if result["status"] == "interrupted":
                break
    passed = sum(result["status"] == "passed" for result in results)
    rehearsal = " in a rehearsal without a card" if device == "cpu" else ""
    print(f"{passed} of {len(cases)} cases passed{rehearsal}. Everything is in {archive}.")
    return passed == len(cases)


def unused_archive(out, part):
    """A second try must not replace what the first one measured."""
    out.mkdir(parents=True, exist_ok=True)
    archive = out / f"{part}.tar.gz"
    number = 1
    while archive.exists():
        number += 1
        archive = out / f"{part}-{number}.tar.gz"
    return archive


def require_vlaprof_and_the_device(environment, device):
    program = (
        "import sys, vlaprof.profiler.cli.app, vlaprof.servers.app\n"
        "from vlaprof.profiler.measure.devices.selection import open_target\n"
        "with open_target(sys.argv[1]): pass"
    )
    tried = subprocess.run([sys.executable, "-c", program, device], env=environment, capture_output=True, text=True)
    if tried.returncode == 0:
        return
    problem = tried.stderr.splitlines()[-1]
    if problem.startswith("ModuleNotFoundError"):
        problem += ". Bring the packages as wheels, and add --wheels FOLDER; docs/development.md says how."
    raise SystemExit(f"No case was run. {problem}")


def prepare_the_environment(scratch, wheel_folders):
    # vlaprof takes a file under a folder of this name for a package's, and not for a policy's.
    packages = scratch / "site-packages"
    wheels = [wheel for folder in wheel_folders for wheel in folder.glob("*.whl")]
    if wheels:
        flags = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir", "--root-user-action=ignore"]
        subprocess.run([sys.executable, "-m", "pip", "install", *flags, "--target", packages, *wheels], check=True)
    search_path = [packages, ROOT / "src", ROOT / "benchmarks"]
    search_path += [Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, search_path)),
        "HF_HUB_OFFLINE": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def run_case(case, bench):
    result = {"case": case.__name__, "status": "passed"}
    began_s = time.monotonic()
    try:
        expect(bench.time_left_s() > 0, "The part's time was over before it began.")
        case(bench)
    except CaseError as error:
        result.update(status="failed", problem=str(error))
    except KeyboardInterrupt:
        result.update(status="interrupted")
    except Exception:
        result.update(status="failed", problem=traceback.format_exc(limit=-2))
    return {**result, "time_s": round(time.monotonic() - began_s, 1), "figures": bench.figures}


def pack(folder, report, archive):
    """The largest files are left out if the archive would be too large, and results.json names them."""
    files = [path for path in folder.glob("*/**/*") if path.is_file()]
    packed_bytes = {path: len(zlib.compress(path.read_bytes(), 1)) for path in files}
    files.sort(key=packed_bytes.get)
    left_out = []
    while sum(packed_bytes[path] for path in files) > MOST_ARCHIVE_BYTES:
        left_out.append(str(files.pop().relative_to(folder)))
    index = folder / "results.json"
    index.write_text(json.dumps({**report, "left_out": left_out}, indent=1))
    with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        for path in [index, *sorted(files)]:
            tar.add(path, path.relative_to(folder.parent))
