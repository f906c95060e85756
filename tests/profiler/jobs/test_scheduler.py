import os
from pathlib import Path

import pytest

from tests.fakes.driver import Card
from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_key, message
from vlaprof.profiler.jobs.device_slots import slots_in_use
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Task
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.spec.run import Spec


def test_cells_run_side_by_side_on_gpus_of_one_model_and_never_share_one(install_driver, monkeypatch, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    install_driver(Card(uuid="GPU-a"), Card(uuid="GPU-b", name="Fake B"), Card(uuid="GPU-c"))
    # A cell's process has no fake driver, so it only holds its device's name until the other device is in use.
    script = (
        "import json, os, sys, time; device = json.load(sys.stdin)['spec']['device']\n"
        "os.mkdir(device); open(device + '.used', 'w'); end = time.time() + 30\n"
        "while not (os.path.exists('GPU-a.used') and os.path.exists('GPU-c.used')): assert time.time() < end\n"
        "time.sleep(0.2); os.rmdir(device); print(json.dumps({'ending': {'exit_code': 0}}))"
    )
    monkeypatch.setattr("vlaprof.profiler.jobs.worker._START", script)
    codes = []
    tasks = [
        Task(Order(spec=Spec(policy="demo")), tmp_path, lambda _, end: codes.append(end.exit_code)) for _ in range(5)
    ]
    with open_nvml() as nvml:
        scheduler = LocalScheduler(slots_in_use({"auto"}, nvml))
        for task in tasks:
            scheduler.submit(task)
        assert all(task.ended.wait(60) for task in tasks)
    assert codes == [0] * 5 and not Path("GPU-b.used").exists()


def test_a_task_that_cannot_start_ends_with_the_settings_that_its_error_names():
    def refuse(slot):
        raise InputError(message("Choose another {--device}."))

    endings = []
    task = Task(Order(spec=Spec(policy="demo", device="cpu")), None, lambda _, end: endings.append(end), refuse)
    LocalScheduler(slots_in_use({"cpu"}, None)).submit(task)
    (ending,) = endings
    assert ending.fault.spelled(as_key) == "Choose another `device`."
    assert ending.was_bad_input and ending.error is None
