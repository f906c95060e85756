"""The Python API, as a training script or a notebook uses it."""

import asyncio
import gc
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import vlaprof
from tests.fakes.foreign import running
from tests.support import is_gone, started, wait_for, write_policy, write_weights

QUICK = {"device": "cpu", "requests": 20, "warmup": 2}
SCRIPT = """
import time, numpy as np, vlaprof
from helper import WIDTH
training_data = np.ones(500 * 2**20, np.uint8)

class Policy:
    def __init__(self):
        self.weights = np.ones(100 * 2**20, np.uint8)
    def infer(self, observation):
        time.sleep(0.01)
        return np.zeros((8, WIDTH))

def load(settings):
    return Policy()

for policy in (Policy(), load):
    summary = vlaprof.measure(policy, device="cpu", requests=20, warmup=2).summary
    assert 0.1 < summary.peak_memory_gib < 0.3 and summary.latency_p95_ms >= 10, summary
"""


def test_importing_it_imports_nothing_heavy():
    script = "import sys, vlaprof; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "vlaprof" in modules and not {"torch", "numpy", "pydantic"} & set(modules)


@pytest.mark.slow
def test_a_record_is_returned_and_nothing_is_written_or_printed_until_asked(capfd):
    size = write_weights("ck/model.safetensors")
    policy = write_policy(load="assert settings.options == {'cache': 'true', 'width': '3'}; print('noise')")
    before = set(Path().iterdir())
    record = vlaprof.measure(Path(policy), checkpoint=Path("ck"), options={"cache": True, "width": 3}, **QUICK)
    assert capfd.readouterr() == ("", "") and set(Path().iterdir()) - {Path("__pycache__")} == before
    metrics = record.metrics()
    assert metrics["weights_gb"] == size / 1e9 and "d_score" not in metrics
    assert all(isinstance(value, int | float) for value in metrics.values())
    path = record.save("kept")
    assert vlaprof.load(path) == record and len(repr(record)) < 200
    assert vlaprof.compare(path, record).verdict == "cannot_tell"
    (row,) = vlaprof.table([record])
    assert (row["options.width"], row["d_score"], row["latency_p95_ms"]) == ("3", None, metrics["latency_p95_ms"])
    assert not any(isinstance(value, dict | list) for value in row.values())


@pytest.mark.slow
def test_a_policy_from_the_callers_main_is_measured_without_the_callers_memory():
    Path("code").mkdir()
    Path("code/helper.py").write_text("WIDTH = 7")
    Path("code/train.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "code/train.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_it_works_in_a_thread_under_an_event_loop_and_leaves_the_process_as_it_was():
    async def in_a_loop():
        with running("openpi") as (address, pid):
            return vlaprof.attach(address, api="openpi", pid=pid, out="kept", **QUICK)

    handlers, records = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], []
    gc.disable()
    try:
        thread = threading.Thread(target=lambda: records.append(asyncio.run(in_a_loop())))
        thread.start()
        thread.join()
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert json.loads(next(Path("kept").glob("*.json")).read_text())["id"] == records[0].id


@pytest.mark.slow
def test_an_interrupt_stops_the_server():
    write_policy(load="print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(100)")
    script = "import time, vlaprof\ntry: vlaprof.measure('policy.py', device='cpu')\n"
    script += "except KeyboardInterrupt: print(flush=True); time.sleep(100)"
    with started(command=[sys.executable, "-c", script]) as caller:
        pid = int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))
        caller.send_signal(signal.SIGINT)
        caller.stdout.readline()
        assert wait_for(lambda: is_gone(pid), timeout_s=30) and caller.poll() is None


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def infer(self, observation):
        return np.zeros(7)


@pytest.mark.parametrize(
    ("policy", "settings", "cause"),
    [
        ("demo", {"requests": 0}, "`requests` is 0"),
        ("demo", {"reqests": 5}, "did you mean 'requests'"),
        ("demo", {"device": "tpu"}, "`device` is 'tpu'"),
        ("demo", {"protocol": {"camera": {}}}, "did you mean 'cameras'"),
        (Locked(), {}, "Pass a load"),
        (np.zeros(1), {}, "has no infer"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named_as_it_was_typed(policy, settings, cause):
    with pytest.raises(vlaprof.InputError, match=cause):
        vlaprof.measure(policy, **settings)


@pytest.mark.slow
def test_a_policys_failure_brings_its_incomplete_record_and_its_last_words():
    with pytest.raises(vlaprof.PolicyError, match="ZeroDivisionError") as failure:
        vlaprof.measure(write_policy(infer="print('last words'); 1 / 0"), **QUICK)
    assert failure.value.record.status == "incomplete" and "last words" in failure.value.output


@pytest.mark.slow
def test_a_table_takes_what_save_returns():
    record = vlaprof.measure(write_policy(), device="cpu", requests=3, warmup=0)
    assert vlaprof.table(record.save()) == vlaprof.table([record])
