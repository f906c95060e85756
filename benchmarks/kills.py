"""Kills a command, or fills its disk, at a random moment. Nothing may be lost, damaged or left running.

python benchmarks/kills.py [TRIALS] [SEED]

It mounts a small file system, so it needs root, or `unshare --map-root-user --mount`.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import matplotlib
import psutil
from support import POLICY, printed_url

import vlaprof

FEW = {"device": "cpu", "requests": 30, "warmup": 2}
FLAGS = [f"--{key}={value}" for key, value in FEW.items()]
EVENTS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, "full disk")
# Every process of a trial inherits this variable, which is how those left running are found.
MARK = "VLAPROF_KILLS"
COMMANDS = ("run", "ab", "sweep", "service")
LATEST_EVENT_S = {"run": 5, "ab": 3.5, "sweep": 6, "service": 2.5}


@contextmanager
def small_disk():
    with tempfile.TemporaryDirectory() as scratch:
        disk = Path(scratch, "disk")
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
        try:
            yield disk
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


def start(command, disk):
    sweep = disk.with_name("sweep.yaml")
    sweep.write_text(json.dumps({"policy": str(POLICY), "matrix": {"steps": [1, 2]}, **FEW}))
    arguments = {
        "run": [POLICY, *FLAGS, "--launches=3", "--out", disk],
        "ab": [POLICY, *FLAGS, "--launches=1", "--out", disk],
        "sweep": [sweep, "--out", disk],
        "service": ["--port=0", "--device=cpu", "--policies", POLICY.parent, "--records", disk],
    }[command]
    environment = {**os.environ, MARK: str(disk), "XDG_CACHE_HOME": str(disk.with_name("cache"))}
    environment["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-m", "vlaprof", command, *arguments], env=environment, **streams)


def client_of(process):
    return httpx.Client(base_url=printed_url(process.stdout), trust_env=False, timeout=30)


def eventually(condition, timeout_s):
    deadline_s = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline_s:
        time.sleep(0.05)
    return condition()


def left_running(disk):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == str(disk):
                found.append(process.cmdline())
    return found


def cause_event(process, event, disk):
    if event != "full disk":
        process.send_signal(event)
        return
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**23))


def check_service(process, event, disk, after_s):
    with client_of(process) as client:
        job = client.post("/api/jobs", json={"policy": POLICY.name, **FEW}).json()["id"]
        time.sleep(after_s)
        cause_event(process, event, disk)
        if event == "full disk":
            time.sleep(1)
            (disk / "filler").unlink()
            assert eventually(lambda: client.get(f"/api/jobs/{job}").json()["finished"], 30), "the job is stuck"
            time.sleep(1.2)
            process.terminate()
    output = process.communicate(timeout=60)[0]
    with start("service", disk) as again, client_of(again) as client:
        try:
            stored = client.get(f"/api/jobs/{job}").json()
            assert stored["state"] != "running", "the job is stuck"
            if stored["state"] == "done":
                assert client.get(f"/api/records/{stored['record_id']}").is_success, "the job's record is lost"
        finally:
            again.terminate()
    return output


def must_leave_records(command, event):
    if event == "full disk":
        return True
    return event != signal.SIGKILL and command != "sweep"


def trial(command, event, after_s):
    with small_disk() as disk, start(command, disk) as process:
        try:
            if command == "service":
                output = check_service(process, event, disk, after_s)
            else:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(after_s)
                cause_event(process, event, disk)
                output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
        assert eventually(lambda: not left_running(disk), 10), f"left running: {left_running(disk)}"
        assert "Traceback" not in output, output[-1500:]
        assert not list(disk.glob("*.partial")), "a partial file is left"
        rescued = disk.parent.rglob("vlaprof-rescued-*/*.json")
        records = [vlaprof.load(path) for path in (*disk.rglob("*.json"), *rescued)]
        if "Measuring" in output and must_leave_records(command, event):
            expected = 2 if command == "ab" else 1
            assert len(records) >= expected, f"a record is lost: {output[-1500:]}"


def main(trials="1000", seed="0"):
    chance = random.Random(int(seed))
    counts = Counter()
    for number in range(int(trials)):
        command = COMMANDS[number % len(COMMANDS)]
        event = EVENTS[number // len(COMMANDS) % len(EVENTS)]
        # Before 0.1 s, Python itself is still starting.
        after_s = chance.uniform(0.1, LATEST_EVENT_S[command])
        try:
            trial(command, event, after_s)
            counts["sound"] += 1
        except (AssertionError, vlaprof.VlaprofError, subprocess.TimeoutExpired) as error:
            counts["faulty"] += 1
            print(f"{command}, {event!r} after {after_s:.2f} s: {error}", flush=True)
    print(dict(counts))
    return 1 if counts["faulty"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
