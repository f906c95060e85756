import json
from pathlib import Path

import pytest

from tests.records import make_record
from tests.support import ROOT, check, vlaprof
from vlaprof.common.errors import InputError
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.record import content_id, json_schema, to_json
from vlaprof.profiler.record.schema import ServerFacts
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.record.weights import Weights


def test_d_matches_the_worked_example():
    assert make_record([200] * 200).summary.d_score == pytest.approx(61.4930, abs=1e-4)


def test_a_score_is_clipped_at_its_anchors():
    summary = make_record([5000] * 200, weights_gb=0.1, memory_gib=80).summary
    assert list(summary.d_parts.values()) == [100, 0, 0]


def test_weights_that_do_not_add_up_are_refused():
    Path("s.yaml").write_text((ROOT / "profiler/record/scoring.yaml").read_text().replace("0.2", "0.3"))
    with pytest.raises(InputError, match=r"add up to 1\.1"):
        load_scoring(Path("s.yaml"))


@pytest.mark.parametrize(
    ("changes", "coverage"),
    [
        ({}, 0.6),
        ({"weights": Weights(absent_reason=because(Absence.NO_PROCESS_NAMED))}, 0.4),
        ({"status": "incomplete", "fault": "Crashed."}, 0.2),
        ({"server": ServerFacts(offloaded_to=["cpu"])}, 0.2),
    ],
)
def test_every_null_has_its_reason(changes, coverage):
    summary = make_record(range(1, 21), **changes).summary.model_dump(mode="json")
    missing = summary.pop("missing")

    def has_null(value):
        return value is None or (isinstance(value, list | dict) and "null" in json.dumps(value))

    assert {key for key, value in summary.items() if has_null(value)} == set(missing)
    assert summary["d_coverage"] == coverage


def test_a_check_with_nothing_to_go_on_does_not_pass():
    statuses = {each.name: each.status for each in make_record([5] * 10).checks}
    assert {statuses[name] for name in ("drift", "cpu_sharing", "throttling", "memory_growth", "gpu_sharing")} == {
        "skipped"
    }


def edited(change, with_new_id):
    document = json.loads(to_json(make_record(range(1, 201), limits={"max_p95_ms": 10})))
    change(document)
    if with_new_id:
        document["id"] = content_id(document)
    Path("record.json").write_text(json.dumps(document))
    return "record.json"


@pytest.mark.parametrize(
    ("change", "with_new_id", "cause"),
    [
        (lambda record: record.update(name="other"), False, "id does not match"),
        (lambda record: record["summary"].update(latency_p95_ms=9.0), True, "raw readings give 190.0"),
        (lambda record: record["summary"].update(d_score=99.0), True, "summary.d_score"),
        (lambda record: record["weights"]["files"][0].update(bytes=1), True, "summary.weights_gb"),
        (lambda record: record["samples"]["launches"][0]["memory"].update(held_bytes=[1]), True, "peak_memory_gib"),
        (lambda record: record["samples"]["request_ms"].pop(), True, "as many requests"),
        (lambda record: record["budgets"][0].update(met=True), True, "budgets"),
        (lambda record: record["checks"].clear(), True, "its checks do not follow"),
        (lambda record: check(record, "drift").update(status="pass"), True, "raw readings (drift)"),
    ],
)
def test_verify_finds_what_was_changed(change, with_new_id, cause):
    result = vlaprof("verify", edited(change, with_new_id))
    assert result.code == 1 and cause in result.err


def test_show_refuses_a_changed_record():
    result = vlaprof("show", edited(lambda record: record["summary"].update(d_score=99.0), False))
    assert (result.code, result.out) == (1, "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_again_by_an_editor_still_verifies(encoding):
    Path("r.json").write_text(json.dumps(json.loads(to_json(make_record([1, 2]))), indent=8), encoding=encoding)
    assert vlaprof("verify", "r.json", "--json").json["verified"]


@pytest.mark.parametrize(
    ("content", "cause"), [("{", "not JSON"), ("[]", "not a vlaprof record"), ('{"schema_version": 99}', "newer")]
)
def test_a_file_that_is_no_record_is_bad_input(content, cause):
    Path("r.json").write_text(content)
    result = vlaprof("verify", "r.json")
    assert result.code == 2 and cause in result.err


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/record.schema.json").read_text()) == json_schema()
