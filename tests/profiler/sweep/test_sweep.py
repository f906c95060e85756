import os
import signal
from pathlib import Path

import pytest

from tests.fakes.driver import Card
from tests.fakes.foreign import launchable, running
from tests.records import make_record
from tests.support import is_gone, started, vlaprof, wait_for, write_policy, write_weights
from vlaprof.common.errors import InputError
from vlaprof.profiler.jobs.cluster import Node, resources_for
from vlaprof.profiler.jobs.device_slots import slots_in_use
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Task
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.sweep_file import Cell, Sweep, read_sweep

BASE = "policy: policy.py\ndevice: cpu\nrequests: 10\nwarmup: 0\n"
NOTE_LOAD = "print(settings.integration_steps, file=open('loads', 'a'), flush=True)\n"


def write(text):
    Path("sweep.yaml").write_text(text)
    return Path("sweep.yaml")


def loads():
    text = Path("loads").read_text() if Path("loads").exists() else ""
    Path("loads").unlink(missing_ok=True)
    return text.split()


@pytest.mark.slow
def test_a_failed_cell_is_shown_and_the_others_go_on():
    load = "if settings.integration_steps == 4: raise MemoryError\n"
    load += "self.held = np.ones(settings.integration_steps * 2**25, 'u1')"
    write_policy(load=load, infer="time.sleep(0.01 * self.settings.integration_steps); return np.zeros((8, 7))")
    result = vlaprof("sweep", write(BASE + "max-memory-gib: 0.25\nmatrix:\n  steps: [1, 4, 10]"))
    assert result.code == 3
    for words in (
        "steps=4 failed. The policy ran out of memory",
        "Within the budgets: steps=1.",
        "The median request:",
    ):
        assert words in result.text
    records = list(Path("records").glob("*.json"))
    assert len(records) == 3 and all(vlaprof("verify", record).code == 0 for record in records)
    assert "<svg" in Path("records/sweep.html").read_text().partition("<article")[0]


@pytest.mark.slow
def test_only_what_is_missing_or_changed_is_measured_again():
    for name in ("2", "10"):
        write_weights(f"run/step_{name}/model.safetensors")
    Path("run/last").symlink_to("step_10")
    write_policy(load="print(os.path.basename(settings.checkpoint), file=open('loads', 'a'), flush=True)")
    text = BASE + "matrix:\n  checkpoint: run/*\n"

    def measured(text=text):
        assert vlaprof("sweep", write(text)).code == 0
        return loads()

    assert measured() == ["step_2", "step_10"]
    assert measured(text + "max_memory_gib: 9") == []
    weights = Path("run/step_2/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\7")
    assert measured() == ["step_2"]
    Path("run/step_10/config.json").write_text("{}")
    Path("run/notes.txt").touch()
    assert measured() == ["step_10"]
    text = BASE + "checkpoint: run/step_2\noptions: {teacher: run/last}"
    assert len(measured(text)) == 1
    Path("run/last").unlink()
    Path("run/last").symlink_to("step_2")
    assert len(measured(text)) == 1


@pytest.mark.slow
def test_a_cell_is_measured_again_when_any_of_its_own_code_changes():
    Path("model").mkdir()
    files = {"model/layers.py": "WIDTH = 1", "robot.yaml": "arm: 1", "unused.py": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    write_policy(load=NOTE_LOAD + "import model.layers; open('robot.yaml').read()")
    for changed, count in [(None, 1), ("unused.py", 0), ("model/layers.py", 1), ("policy.py", 1), ("robot.yaml", 1)]:
        if changed:
            Path(changed).write_text(Path(changed).read_text() + "\n# changed")
        assert (vlaprof("sweep", write(BASE)).code, len(loads())) == (0, count)


@pytest.mark.slow
def test_a_server_that_the_sweep_does_not_start_is_always_measured_again():
    with running("openpi") as (address, _):
        file = write(f"url: {address}\napi: openpi\nrequests: 3\nwarmup: 0")
        assert [vlaprof("sweep", file, "--json").json["cells"][0]["reused"] for _ in range(2)] == [False, False]


def test_a_sweep_takes_as_many_requests_as_run():
    assert read_sweep(write("policy: demo\nrequests: 200000")).cells[0].spec.requests == 200_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_sweep_leaves_no_server_and_goes_on_where_it_was(number):
    wait = "if settings.integration_steps == 2 and not os.path.exists('pid'):\n"
    write_policy(load=NOTE_LOAD + wait + "    print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(100)")
    with started("sweep", write(BASE + "matrix: {steps: [1, 2, 3]}")) as process:
        pid = int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))
        process.send_signal(number)
        assert process.wait(30) in (128 + number, -signal.SIGKILL)
    wait_for(lambda: is_gone(pid), timeout_s=10)
    assert loads() == ["1", "2"]
    cells = vlaprof("sweep", "sweep.yaml", "--json").json["cells"]
    assert (loads(), [cell["reused"] for cell in cells]) == (["2", "3"], [True, False, False])


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("matrix: {steps: [1, 0]}", "`steps` is '0'"),
        ("matrix: {step: [1]}", "did you mean 'steps'"),
        ("steps: [1, 2]", "goes under matrix"),
        ("matrix: {precision: [fp32, int3]}", "`precision` is 'int3'"),
        ("matrix: {protocol: [robotwin, gone.yaml]}", "neither a file nor a preset"),
        ("matrix: {checkpoint: [w.safetensors, lfs.safetensors]}", "Git LFS pointer"),
        ("matrix: {checkpoint: ['none/*']}", "nothing matches"),
        ("matrix: {device: [cpu, 'cuda:9']}", "no such GPU"),
        ("matrix: {steps: []}", "empty value"),
        ("matrix:\n  steps:\n  rate: [1]", "empty value for steps"),
        ("matrix:\n  options.quant:", "empty value for options.quant"),
        ("launches: 1.000", "without a mark, as 1000"),
        (f"matrix: {{steps: {list(range(1, 41))}, requests: {list(range(1, 41))}}}", "limit is 1,000"),
        ("out: policy.py/x", "Cannot write"),
        ("api: openpi", "Give either"),
    ],
    ids=lambda value: value[:25],
)
def test_the_whole_file_is_checked_before_the_first_cell(extra, cause):
    write_policy(load=NOTE_LOAD)
    write_weights("w.safetensors")
    Path("lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = vlaprof("sweep", write(BASE + extra))
    assert (result.code, loads()) == (2, []) and cause in result.err


@pytest.mark.parametrize(
    "variant",
    [
        "Policy: demo\r\nmax-p95-ms: '50'\r\noption: [size=1b]\r\nmatrix:\r\n  Steps:\r\n  - 1\r\n  - 4\r\n  - 4\r\n",
        "\ufeff---\npolicy: demo\n--max-p95-ms: 50.0\noptions.size: 1b\nname:\nmatrix: {integration_steps: [1, '4']}",
    ],
)
def test_a_file_as_people_type_it_gives_the_same_cells(variant):
    clean = read_sweep(write("policy: demo\nmax_p95_ms: 50\noptions: {size: 1b}\nmatrix:\n  steps: [1, 4]"))
    assert read_sweep(write(variant)) == clean


@pytest.mark.slow
def test_another_projects_server_is_launched_for_each_cell():
    address, command = launchable("openpi")
    text = f"url: {address}\napi: openpi\ndevice: cpu\nrequests: 3\nwarmup: 0\nmatrix: {{steps: [1, 300]}}\n"
    assert "Put {steps} in its launch" in vlaprof("sweep", write(text + f"launch: {command}")).err
    cells = vlaprof("sweep", write(text + f"launch: SERVER_MIB={{steps}} {command}"), "--json").json["cells"]
    assert (cells[1]["summary"]["peak_memory_gib"] - cells[0]["summary"]["peak_memory_gib"]) * 1024 == pytest.approx(
        299, abs=9
    )


@pytest.mark.parametrize(
    ("medians_ms", "expected"),
    [((23, 32, 50), (20, 3)), ((20, 20.1, 20.2), (None, None)), ((20, 90, 95), (None, None))],
)
def test_the_cost_of_a_step(medians_ms, expected):
    cells = [
        Cell({"steps": str(steps)}, Spec(policy="demo", steps=steps), record=make_record([median_ms] * 9 + [999]))
        for steps, median_ms in zip((1, 4, 10), medians_ms, strict=True)
    ]
    (cost,) = Findings.of(Sweep("s", Path(), Path(), cells)).step_costs
    assert (cost.fixed_ms, cost.per_step_ms) == pytest.approx(expected)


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


def test_what_a_cell_asks_of_a_cluster():
    nodes = [
        Node("a", 64, "EPYC", 8, "NVIDIA A100-SXM4-40GB", "A100"),
        Node("b", 64, "Xeon", 4, "NVIDIA A100-SXM4-80GB", "A100"),
        Node("c", 16, "Xeon", 1, "NVIDIA L4", "L4"),
        Node("d", 24, "Xeon", 2, "NVIDIA L4", "L4"),
        Node("mixed", 24, "Xeon", 2, None, "L4"),
    ]

    def asked(device, nodes):
        resources = resources_for(device, nodes)
        return resources.get("num_gpus"), resources["num_cpus"], *resources["label_selector"].values()

    assert asked("l4", nodes) == asked("auto", nodes[2:]) == (1, 12, "in(c,d)")
    assert asked("NVIDIA A100-SXM4-40GB", nodes) == (1, 8, "in(a)")
    assert asked("cpu", nodes) == (None, 64, "in(b)")
    for device in ("auto", "A100"):
        with pytest.raises(InputError, match="one of NVIDIA A100-SXM4-40GB, NVIDIA A100-SXM4-80GB, NVIDIA L4, cpu"):
            resources_for(device, nodes)


def test_an_option_reaches_the_policy_as_typed():
    text = "policy: demo\noptions: {a: none, b: ~, c: 1.10, d: NO, e: }\noptions.f: null\n"
    text += "variants: {x: , y: {options: {a: None}}}"
    cells = read_sweep(write(text + "\nmatrix: {options: {quant: [none, int8]}}")).cells
    assert cells[0].spec.options == {
        "a": "none",
        "b": "~",
        "c": "1.10",
        "d": "NO",
        "e": "",
        "f": "null",
        "quant": "none",
    }
    assert (len(cells), cells[3].spec.options["a"]) == (4, "None")


@pytest.mark.slow
def test_a_sweep_that_is_run_again_with_another_budget_has_one_verdict():
    write_policy()
    for limit, verdict, stale in ((0.001, "misses M ≤ 0.001 GiB", "Within budget"), (9, "within budget", "is not met")):
        vlaprof("sweep", write(f"{BASE}max_memory_gib: {limit}"))
        page = Path("records/sweep.html").read_text()
        assert f"{verdict}; warns of" in page and stale not in page and 'href="#record-' in page
