import json
import signal
from pathlib import Path

import pytest

from tests.fakes.foreign import launchable, running
from tests.records import make_record
from tests.support import ROOT, is_gone, started, vlaprof, wait_for, write_policy, write_weights
from vlaprof.profiler.jobs.scheduler import LocalScheduler
from vlaprof.profiler.measure.weights.files import sha256
from vlaprof.profiler.record.record import content_id
from vlaprof.profiler.record.schema import RobotSearch
from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.sweep import table, words
from vlaprof.profiler.sweep.cells import Cell, Outcome, Sweep
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.page import render_page
from vlaprof.profiler.sweep.planning import plan_cell
from vlaprof.profiler.sweep.reuse import EarlierRecords
from vlaprof.profiler.sweep.sweep_file import read_sweep

BASE = "policy: policy.py\ndevice: cpu\nrequests: 10\nwarmup: 0\n"
NOTE_LOAD = "print(settings.integration_steps, file=open('loads', 'a'), flush=True)\n"


def write(text):
    Path("sweep.yaml").write_text(text)
    return Path("sweep.yaml")


def loads():
    """What the policy has noted on loading, since the last call."""
    if not Path("loads").exists():
        return []
    noted = Path("loads").read_text().split()
    Path("loads").unlink()
    return noted


def findings_of(outcomes):
    return Findings.of(Sweep("sweep", Path(), Path(), [outcome.cell for outcome in outcomes]), outcomes)


class OneDevice:
    def describe_device(self, spec):
        return "Fake A, 4 cores"


@pytest.mark.slow
def test_a_failed_cell_is_shown_and_the_others_go_on():
    load = "if settings.integration_steps == 4: raise MemoryError\n"
    load += "self.held = np.ones(settings.integration_steps * 2**25, 'u1')"
    write_policy(load=load, infer="time.sleep(0.01 * self.settings.integration_steps); return np.zeros((8, 7))")
    result = vlaprof("sweep", write(BASE + "max-memory-gib: 0.25\nmatrix:\n  steps: [1, 4, 10]"))
    assert result.code == 3
    for sentence in (
        "steps=4 failed. The policy ran out of memory",
        "Within the budgets: steps=1.",
        "The median request:",
    ):
        assert sentence in result.text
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
        assert vlaprof("sweep", write(text), "--keep-busy").code == 0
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
        assert (vlaprof("sweep", write(BASE), "--keep-busy").code, len(loads())) == (0, count)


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
    wait_for(lambda: is_gone(pid), timeout_s=30)
    assert loads() == ["1", "2"]
    cells = vlaprof("sweep", "sweep.yaml", "--keep-busy", "--json").json["cells"]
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
        ("prometheus_file: metrics.txt", "only files that end in .prom"),
        ("api: openpi", "Give either"),
        ("matrix: {device: [cpu, gpu]}", "`device` is 'gpu'"),
        ("matrix: {precision: [fp32, --steps]}", "`precision` is '--steps'"),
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
    outcomes = [
        Outcome(Cell({"steps": str(steps)}, Spec(policy="demo", steps=steps)), make_record([median_ms] * 9 + [999]))
        for steps, median_ms in zip((1, 4, 10), medians_ms, strict=True)
    ]
    (cost,) = findings_of(outcomes).step_costs
    assert (cost.fixed_ms, cost.per_step_ms) == pytest.approx(expected)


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
        vlaprof("sweep", write(f"{BASE}max_memory_gib: {limit}"), "--keep-busy")
        page = Path("records/sweep.html").read_text()
        assert f"{verdict}; warns of" in page and stale not in page and 'href="#cell-1' in page


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (
            "url: ws://127.0.0.1:8000\napi: openpi\nlaunch: python serve.py --steps {steps}\nmatrix: {steps: [4]}",
            "4b9eda0c5f8065e240d3c4c63b9ea7796baba746e5acebee30cd724063ab8b6e",
        ),
        (
            "policy: demo\nrequests: 200\nlink: rtt=8ms\nrate: 5\nrobots: 2\noptions: {size: tiny}\n"
            "matrix: {precision: [bf16]}",
            "c8ab5a175d862285d7add3c22ac8ffaf070a46877a5c7dceb513040b3c0144f9",
        ),
    ],
    ids=["attach", "run"],
)
def test_a_cell_has_the_key_that_release_0_2_0_gave_it(text, key, monkeypatch):
    """Otherwise users would measure their finished cells again. A new setting at its default must not change it."""
    (cell,) = read_sweep(write(text)).cells
    # The working folder is a part of the key of a launched server.
    monkeypatch.chdir("/")
    assert plan_cell(cell, OneDevice()).key == key


def test_a_reused_record_is_judged_by_todays_rules(monkeypatch):
    monkeypatch.setattr("vlaprof.profiler.jobs.scheduler.LocalScheduler.describe_device", OneDevice.describe_device)
    write_policy(load=NOTE_LOAD)
    weights = Path("w.safetensors").absolute()
    write_weights(weights)
    file = write(BASE + "max_memory_gib: 9")
    # Its rules gave it an M of 8 GiB, which today's withhold. It is made to pass for this sweep's cell.
    old = json.loads((ROOT / "tests/released/format-2/records/ab-on-wsl-old.json").read_text())
    sweep = read_sweep(file)
    earlier = EarlierRecords(sweep, LocalScheduler([]), keeps_busy=True)
    old["cell"] = earlier.mark_of(plan_cell(sweep.cells[0], OneDevice()))
    old["policy"]["source_files"] = []
    old["weights"]["files"][0] |= {"path": str(weights), "sha256": sha256(weights)}
    old["id"] = content_id(old)
    Path("records").mkdir()
    Path("records/old.json").write_text(json.dumps(old))

    result = vlaprof("sweep", file, "--keep-busy", "--json")
    (cell,) = result.json["cells"]
    assert (cell["reused"], cell["record_id"], loads()) == (True, old["id"], [])
    assert (cell["summary"]["peak_memory_gib"], cell["meets_budgets"]) == (None, False)
    assert (result.json["fastest"], result.code) == (None, 1)


def test_the_reason_for_an_absent_figure_names_settings_by_their_keys():
    findings = findings_of([Outcome(Cell({}, Spec(policy="demo")), make_record([20] * 10))])
    assert any("Raise `requests`" in remark for remark in words.remarks(findings))


def test_an_unfinished_search_shows_no_number_of_robots():
    record = make_record([20] * 10, robot_search=RobotSearch(trials=[], finished=False))
    headings, row = table.rows(findings_of([Outcome(Cell({}, Spec(policy="demo")), record)]))
    assert row[headings.index("robots served")] == "–"


def page_of(text):
    sweep = read_sweep(write(text))
    outcomes = [Outcome(cell, make_record([20] * 10)) for cell in sweep.cells]
    overview, _, _ = render_page(sweep, outcomes, Findings.of(sweep, outcomes)).partition("<article")
    return overview


def test_the_page_can_plot_steps_that_are_left_at_their_default():
    assert "<svg" in page_of("policy: demo\nmatrix: {steps: [none, 4]}")


@pytest.mark.slow
def test_a_budget_is_drawn_only_if_every_cell_has_it():
    assert ">budget<" in page_of("policy: demo\nmax_p95_ms: 9\nvariants: {a: , b: }")
    assert ">budget<" not in page_of("policy: demo\nvariants: {a: {max_p95_ms: 9}, b: {max_p95_ms: 90}}")
