"""Which cell a sweep chooses, and what the table, the JSON and the page say of each."""

import html
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.records import WORKLOAD, make_record
from tests.support import vlaprof, write_policy
from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_message
from vlaprof.profiler.record.readings import ActionSample, MemorySpan
from vlaprof.profiler.record.schema import Limit, RobotSearch, RobotTrial, ServerFacts
from vlaprof.profiler.sweep import table, words
from vlaprof.profiler.sweep.cells import Outcome
from vlaprof.profiler.sweep.findings import Findings
from vlaprof.profiler.sweep.names import short_names
from vlaprof.profiler.sweep.page import render_page
from vlaprof.profiler.sweep.sweep_file import read_sweep

SPREAD_MS = np.random.default_rng(0).uniform(10, 20, 200)
TWO = "variants: {a: , b: }\n"
LIMITED = TWO + "reference: a\nmax_action_error: 0.1\nmax_p95_ms: 99\n"


@pytest.fixture(autouse=True)
def without_the_charts_of_each_record(monkeypatch):
    monkeypatch.setattr("vlaprof.profiler.sweep.page.MOST_RECORDS_WITH_CHARTS", 0)


def sweep_of(text):
    Path("sweep.yaml").write_text("policy: demo\n" + text)
    return read_sweep(Path("sweep.yaml"))


def judged(text, *records, **outcome):
    sweep = sweep_of(text)
    outcomes = [Outcome(cell, record, **outcome) for cell, record in zip(sweep.cells, records, strict=True)]
    return sweep, outcomes, Findings.of(sweep, outcomes)


def row(findings, index):
    headings, *rows = table.rows(findings)
    return dict(zip(map(str.strip, headings), rows[index], strict=True))


def taking(ms, **changes):
    return make_record([ms] * 200, **changes)


def acting(ms, value, dimensions=2):
    record = taking(ms)
    chunks = np.full((32, 1, dimensions), value).tolist()
    actions = ActionSample(seeded=chunks, reseeded=chunks, repeats=True)
    return record.changed(samples=record.samples.changed(actions=actions))


def serving(ms, robots, limit=Limit.RATE, finished=True):
    trials = [
        RobotTrial(robots=robots, latency_p50_ms=ms, latency_p95_ms=ms, problem=None),
        RobotTrial(robots=robots + 1, latency_p50_ms=ms, latency_p95_ms=ms, limited_by=limit, problem="late"),
    ]
    search = RobotSearch(trials=trials, finished=finished)
    return taking(ms, workload=WORKLOAD.changed(rate_hz=1, robots=robots), late_ms=[0] * 200, robot_search=search)


def falling_behind(ms):
    return taking(ms, workload=WORKLOAD.changed(rate_hz=1000), late_ms=list(range(200)))


@pytest.mark.parametrize(
    ("text", "faster", "obstacle", "verdict"),
    [
        (TWO, lambda: taking(5, server=ServerFacts(offloaded_to=("cpu",))), "failed_check", "failed offloading"),
        (TWO, lambda: serving(5, 1, finished=False), "unfinished_search", "did not finish"),
        (TWO, lambda: falling_behind(5), "rate_not_kept", "falls behind its rate"),
        (TWO + "max_p95_ms: 99", lambda: make_record([5] * 20), "budget", "(it rests on too few requests)"),
        (LIMITED, lambda: acting(5, 1), "actions", "actions too far off"),
        (LIMITED, lambda: acting(5, 0, dimensions=3), "actions", "actions not compared"),
        (LIMITED, lambda: taking(5), "actions", "actions not compared"),
    ],
)
def test_a_faster_cell_that_must_not_win(text, faster, obstacle, verdict):
    sweep, outcomes, findings = judged(text, acting(20, 0), faster())
    assert (findings.fastest, findings.cells[1].ruled_out_by) == ("variant=a", obstacle)
    assert verdict in row(findings, 1)[""] and "within budget" not in row(findings, 1)[""]
    assert "the choice" in row(findings, 0)[""]
    _, _, section = render_page(sweep, outcomes, findings).partition('id="cell-2">\n')
    assert section.startswith('<div class="verdict fail">variant=b<br><strong>Ruled out; ')


def test_a_failed_reference_lets_no_cell_pass():
    sweep, (reference, other), _ = judged(LIMITED, acting(20, 0), acting(5, 0))
    findings = Findings.of(sweep, [Outcome(reference.cell, reference.record, as_message("It crashed.")), other])
    assert (findings.fastest, findings.cells[1].within_action_error) == (None, False)
    assert words.choice(findings)[0] == "No cell is shown to be within an action error of 0.1 and the budgets."


def test_the_page_leads_with_the_choice_and_marks_it_and_the_reference():
    page = render_page(*judged(LIMITED, acting(20, 0), acting(5, 0.01)))
    assert "The fastest within an action error of 0.1 and the budgets is variant=b." in page.partition("<table")[0]
    assert re.findall(r">(variant=.)</a> *\n? *<b>(.*?)</b>", page) == [
        ("variant=a", "the reference"),
        ("variant=b", "★ the choice"),
    ]


def test_after_a_search_the_most_robots_win_though_their_l95_is_higher():
    _, _, findings = judged("matrix: {steps: [1, 4]}", serving(90, 8), serving(60, 2))
    assert (findings.fastest, findings.chosen_by, findings.too_close_to_tell) == ("steps=1", "robots", [])
    assert words.choice(findings)[0] == "The cell that serves the most robots is steps=1."
    assert "different numbers of robots" in findings.step_costs[0].missing
    assert judged(TWO, serving(90, 4), serving(60, 4))[2].fastest == "variant=b"


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (lambda: (make_record(SPREAD_MS), make_record(1.001 * SPREAD_MS)), "overlap"),
        (lambda: (make_record([10] * 5), make_record([20] * 5)), "no upper bound"),
        (lambda: (serving(9, 8), serving(9, 2, Limit.LOAD_GENERATOR)), "load generator"),
    ],
)
def test_a_lead_that_is_not_shown_is_said_to_be_open(records, cause):
    _, _, findings = judged(TWO, *records())
    assert (findings.fastest, findings.too_close_to_tell) == ("variant=a", ["variant=b"])
    assert any("not shown to beat variant=b" in each and cause in each for each in words.choice(findings))


def test_a_missed_budget_shows_the_figure_that_missed_it():
    loading = MemorySpan(method="nvml_process", held_bytes=[2**30], after_requests=[0])
    heavy = taking(5, memory_gib=0.063, launch={"load_memory": loading})
    _, _, findings = judged(TWO + "max_memory_gib: 0.4\nmax_p95_ms: 20", heavy, taking(20.004, memory_gib=0.1))
    assert row(findings, 0)["with loading, GiB"] == "1.00"
    assert "misses M ≤ 0.4 GiB (loading needs 1 GiB)" in row(findings, 0)[""]
    assert "misses L95 ≤ 20 ms (it is 20.004 ms)" in row(findings, 1)[""]
    assert (words.choice(findings)[0], findings.exit_code()) == ("No cell meets the budgets.", 1)


def test_a_control_rate_gives_a_column_for_keeping_up():
    protocol = {"control_hz": 50, "prediction_horizon": 8}
    records = [taking(ms, protocol=protocol) for ms in (5, 50, 500)]
    _, _, findings = judged("matrix: {steps: [1, 2, 3]}", *records)
    assert [row(findings, index)["keeps up at 50 Hz"] for index in range(3)] == [
        "blocking yes, asynchronous yes",
        "blocking no, asynchronous yes",
        "blocking no, asynchronous no",
    ]


def test_points_are_named_by_what_differs():
    long = "a_very_long_name_of_a_run_{}_with_the_same_long_ending"
    text = f"matrix: {{precision: [fp32], options.run: [{long.format('x')}, {long.format('y')}], steps: [1, 2]}}"
    _, _, findings = judged(text, *[taking(5)] * 4)
    assert short_names(findings.cells) == ["run=…x… steps=1", "run=…x… steps=2", "run=…y… steps=1", "run=…y… steps=2"]


def test_a_reused_cell_has_todays_name_and_command_without_secrets():
    old = taking(5, name="old", command=["vlaprof", "run", "demo", "--device=cuda:1", "--min-d=99", "--timeout=1"])
    text = "max_p95_ms: 9\noptions: {api_key: hunter2hunter2}\nprometheus_file: a.prom"
    sweep, outcomes, findings = judged(text, old, is_reused=True, record_name="new")
    assert findings.cells[0].command[3:] == [
        "--option=api_key=[redacted]",
        "--device=cuda:1",
        "--max-p95-ms=9.0",
        "--name=new",
    ]
    page = render_page(sweep, outcomes, findings)
    assert "<h1>new</h1>" in page and "--min-d" not in page and "hunter2" not in page


@pytest.mark.slow
def test_the_winners_command_runs_and_passes_after_the_budgets_and_names_changed():
    write_policy()
    text = "policy: policy.py\ndevice: cpu\nrequests: 10\nwarmup: 0\n"
    Path("sweep.yaml").write_text(text + "max_memory_gib: 0.001\nvariants: {before: {steps: none}}")
    assert vlaprof("sweep", "sweep.yaml", "--keep-busy").code == 1
    Path("sweep.yaml").write_text(text + "max_memory_gib: 9\nvariants: {after it: }")
    (cell,) = vlaprof("sweep", "sweep.yaml", "--keep-busy", "--json").json["cells"]
    page = Path("records/sweep.html").read_text()
    assert cell["reused"] and "<h1>policy variant=after it</h1>" in page
    command = shlex.split(html.unescape(re.search(r"<pre>(.*?)</pre>", page)[1]))
    assert command == cell["command"] and vlaprof(*command[1:]).code == 0


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("matrix: {steps: [none, ~, null, 2]}", ["steps=none", "steps=2"]),
        ("matrix: {link: [none, {rtt: 8ms}]}", ["link=none", "link=rtt=8ms"]),
        ("matrix: {speedups: [[], [compile]]}", ["speedups=[]", "speedups=compile"]),
        (
            "matrix: {options: [{api_key: hunter2hunter2}, {a: none}]}",
            ["options=api_key=[redacted]", "options=a=none"],
        ),
    ],
)
def test_odd_values_in_a_matrix_give_a_page(text, labels):
    sweep, outcomes, findings = judged(text, taking(5), taking(6))
    assert [cell.label for cell in findings.cells] == labels and "<svg" in render_page(sweep, outcomes, findings)


@pytest.mark.parametrize(
    "text",
    [
        "matrix: {variant: [a, b]}",
        TWO + "matrix: {variant: [[a]]}",
        "matrix: {steps: [1, 2]}\nreference: {}",
        "matrix: {steps: [1, 2]}\nreference: {steps: none}",
        "matrix: {precision: [fp32]}\nreference: {precision: [fp32]}",
    ],
)
def test_a_variant_or_reference_that_names_nothing_is_refused(text):
    with pytest.raises(InputError, match=r"not under variants|is in no cell"):
        sweep_of(text)


def test_none_is_the_default_in_a_reference_and_in_a_variant():
    assert sweep_of("matrix: {steps: [none, 2]}\nreference: {steps: ~}").reference == {"steps": "none"}
    assert sweep_of("variants: {none: , b: }\nreference: none").reference == {"variant": "none"}
    cells = sweep_of("steps: 7\noptions: {x: 1}\nvariants: {a: {steps: none}, b: {steps: , options: [y=2]}}").cells
    assert [(cell.spec.steps, cell.spec.options) for cell in cells] == [(None, {"x": "1"}), (7, {"x": "1", "y": "2"})]
