"""No two records read the same, and no difference is named that is none."""

from pathlib import Path

import pytest

from tests.records import WORKLOAD, make_record, on_day, save_record
from tests.support import vlaprof, write_policy
from vlaprof.profiler.compare.comparability import describe_difference, differences_between
from vlaprof.profiler.compare.labels import labels
from vlaprof.profiler.record.schema import Device
from vlaprof.profiler.record.weights import WeightFile, Weights

LONG = "pick up the red block and put it in the bowl that stands to the left of the plate, " * 3


def weights(path="w", sha256="0"):
    return Weights(files=[WeightFile(path=path, bytes=1, sha256=sha256, main=True)])


@pytest.mark.parametrize(
    ("one", "other", "label"),
    [
        ({}, {"name": "pi0"}, "pi0"),
        ({"weights": weights("/run/100/w")}, {"weights": weights("/run/200/w")}, "policy 200"),
        ({"weights": weights("/a/b/w")}, {"weights": weights("/b/a/w")}, "policy (checkpoint /b/a/w)"),
        ({}, {"weights": weights(sha256="abcdef0123")}, "policy (weights abcdef01)"),
        ({}, {"protocol": {"precision": "bf16"}}, "policy (precision bf16)"),
        ({}, {"device": Device(kind="cuda", model="Orin")}, "policy (device Orin, 2 cores)"),
        ({}, {"environment": {"OMP_NUM_THREADS": "1"}}, "policy (OMP_NUM_THREADS 1)"),
        ({"name": "a b"}, {"name": "a  b", "created": on_day(2)}, "a  b (measured 2026-01-02 00:00:00 UTC)"),
    ],
)
def test_a_label_has_what_differs(one, other, label):
    first, second = labels([make_record([1], **one), make_record([1], **other)])
    assert second == label and first != second


def test_each_gets_only_as_much_as_it_takes():
    bf16 = {"protocol": {"precision": "bf16"}}
    records = [make_record([1]), make_record([1], **bf16), make_record([2], **bf16)]
    assert labels(records) == [
        "policy (precision unstated)",
        *(f"policy (precision bf16, record {record.id[:12]})" for record in records[1:]),
    ]
    assert labels([records[0]] * 2) == ["policy"] * 2


def test_long_values_are_shown_where_they_part():
    records = [make_record([1], protocol={"instruction": LONG + end}) for end in ("slowly", "quickly")]
    assert labels(records)[1].endswith("the plate, quickly)")
    shown = describe_difference("instruction", LONG + "slowly", LONG + "quickly")
    assert "slowly → …" in shown and shown.endswith("quickly)")


@pytest.mark.parametrize("form", [[], ["--markdown"]])
def test_the_command_tells_its_sides_apart_and_has_the_load_peak(form):
    files = [save_record(make_record([100] * 200, versions={"torch": version})) for version in ("2.8", "2.9")]
    said = " ".join(vlaprof("compare", *files, *form, "--tolerance", "2,5").out.split())
    assert "OLD is policy (torch 2.8)" in said and "NEW is policy (torch 2.9)" in said
    assert "Load peak" in said and "the limit is 2.5%" in said


def test_reports_and_show_tell_records_and_workloads_apart():
    files = [save_record(make_record([1], protocol={"seed": seed})) for seed in (1, 2)]
    assert "policy (inputs seed 2) on Fake A" in vlaprof("show", *files).out
    table = vlaprof("show", *files, "--markdown").out
    assert "| policy (inputs seed 2) |" in table and "; inputs seed 2; 1 requests" in table
    vlaprof("report", *files)
    report = Path("report.html").read_text()
    assert "<b>inputs seed 2</b>" in report and "<h1>policy (inputs seed 2)</h1>" in report


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ((20, 20), (None, 20), False),
        ((None, 20), (20, 20), False),
        ((50, 20), (None, 20), True),
        ((20, 20), (None, 8), True),
        ((50, 20), (20, 20), True),
    ],
)
def test_a_horizon_that_both_replies_show_is_no_difference(old, new, differs):
    def record(stated, reply_length):
        workload = WORKLOAD.changed(reply_shape=(reply_length, 7))
        return make_record([1], protocol={"prediction_horizon": stated}, workload=workload)

    assert ("prediction_horizon" in differences_between(record(*old), record(*new))) == differs


@pytest.mark.slow
def test_ab_names_only_the_horizon_that_one_side_states():
    infer = "return np.zeros((20, 7))"
    new = write_policy(infer=infer, name="stating.py")
    stating = "\n_load = load\ndef load(settings):\n    policy = _load(settings)\n"
    stating += "    policy.describe = lambda: {'execution_horizon': 20}\n    return policy\n"
    with Path(new).open("a") as file:
        file.write(stating)
    result = vlaprof("ab", write_policy(infer=infer), new, "--requests", 5, "--warmup", 1, "--launches", 1, "--json")
    assert result.json["varied"] == {"execution_horizon": [None, 20]} and "prediction_horizon" not in result.err
