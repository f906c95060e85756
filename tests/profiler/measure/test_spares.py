"""The interpreters of later launches start early, and must change nothing that is measured."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import vlaprof, write_policy, write_weights
from vlaprof.profiler.measure.devices.machine import describe_host
from vlaprof.profiler.measure.processes.file_watch import FileWatch

STARTS_EARLY = describe_host().cores_within_the_quota() >= 2 and FileWatch().is_watching
pytestmark = pytest.mark.skipif(not STARTS_EARLY, reason="Nothing is started early on this machine.")

THREE_LAUNCHES = ("--device", "cpu", "--launches", 3, "--requests", 5, "--warmup", 2, "--fresh-replies")
FINDS_THE_OTHER_SERVERS = """
if self.calls > 1:
    return np.random.randn(8, 7)
import json, psutil
ours = psutil.Process()
others = [each for each in ours.parent().children() if each != ours and "boot.py" in " ".join(each.cmdline())]
"""
NOTES_THE_OTHER_SERVERS = f"""{FINDS_THE_OTHER_SERVERS}
with open(f"seen-{{os.getpid()}}", "w") as file:
    json.dump({{each.pid: each.status() for each in others}}, file)
return np.random.randn(8, 7)
"""


def servers_left():
    return [each for each in psutil.Process().children() if "boot.py" in " ".join(each.cmdline())]


def test_later_launches_use_the_processes_that_were_stopped_during_the_first():
    assert vlaprof("run", write_policy(infer=NOTES_THE_OTHER_SERVERS), *THREE_LAUNCHES).code == 0
    seen = {path.name.removeprefix("seen-"): json.loads(path.read_text()) for path in Path().glob("seen-*")}
    first = next(pid for pid in seen if not any(pid in others for others in seen.values()))
    assert len(seen) == 3 and seen[first] == dict.fromkeys(seen.keys() - {first}, "stopped")
    assert servers_left() == []


@pytest.mark.slow
def test_they_are_ended_when_the_first_launch_fails():
    result = vlaprof("run", write_policy(load="print('no camera')\nraise OSError"), *THREE_LAUNCHES)
    assert result.code == 3 and "no camera" in result.text and servers_left() == []


@pytest.mark.slow
def test_one_that_was_killed_while_it_waited_is_replaced():
    kills_the_others = (
        f"{FINDS_THE_OTHER_SERVERS}for each in others: each.kill(); open('killed', 'w')\nreturn np.random.randn(8, 7)"
    )
    result = vlaprof("run", write_policy(infer=kills_the_others), *THREE_LAUNCHES, "--json")
    assert result.code == 0 and len(result.json["samples"]["launches"]) == 3 and Path("killed").exists()


@pytest.mark.slow
def test_the_files_that_a_later_launch_opens_are_seen():
    write_weights("first.safetensors")
    write_weights("later.safetensors", data_bytes=2000)
    load = "open('later.safetensors' if os.path.exists('loaded') else 'first.safetensors', 'rb').read()\n"
    result = vlaprof("run", write_policy(load=load + "open('loaded', 'w')"), *THREE_LAUNCHES)
    assert result.code == 3 and "only the first loaded" in result.text and "first.safetensors" in result.text


@pytest.mark.slow
def test_a_wrapper_of_the_interpreter_runs_once_at_a_time():
    Path("python").write_text(f'#!/bin/sh\necho >> starts\nexec {sys.executable} "$@"\n')
    Path("python").chmod(0o755)
    notes_the_starts = "open('seen', 'a').write(f'{os.path.getsize(\"starts\")} ')"
    assert vlaprof("run", write_policy(load=notes_the_starts), "--python", "./python", *THREE_LAUNCHES).code == 0
    first, second, third = map(int, Path("seen").read_text().split())
    assert (second, third) == (first + 1, first + 2)
