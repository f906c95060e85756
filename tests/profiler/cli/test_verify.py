import json
from pathlib import Path

import pytest

from tests.records import make_record, save_record
from tests.support import ROOT, vlaprof
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.record import content_id, to_json

RELEASED = ROOT / "tests/released"


def additions(name):
    result = vlaprof("verify", RELEASED / name, "--json")
    assert result.code == 0
    return result.json["todays_rules_add"]


def test_a_record_of_todays_rules_is_rechecked_whole():
    record = make_record([5] * 200)
    path = save_record(record)
    assert vlaprof("verify", path).text == (
        f"{path} is consistent: its id matches, and its figures follow from its raw readings. "
        "The record is not signed, so nothing shows who made it, or whether it was rewritten."
    )
    assert vlaprof("verify", path, "--json").json == {
        "verified": True,
        "id": record.id,
        "status": "complete",
        "rules_version": RULES_VERSION,
        "rechecked": "everything",
        "todays_rules_add": [],
        "signature": {"status": "unsigned", "signer": None, "key": None, "detail": None},
    }


def test_an_older_record_is_told_what_was_rechecked_and_what_was_not():
    path = RELEASED / "format-2/records/paced.json"
    result = vlaprof("verify", path)
    assert result.code == 0 and "written under rules version 2" in result.text
    assert "W, M, L95, D and the budgets' verdicts follow from its raw readings" in result.text
    assert "intervals, cadence and warnings were not rechecked" in result.text
    assert "would add no warning" in result.text
    document = vlaprof("verify", path, "--json").json
    assert (document["rules_version"], document["rechecked"]) == (2, "arithmetic")


@pytest.mark.parametrize("name", ["attached", "failed-check", "incomplete", "never-loaded", "own-frames", "sweep-cell"])
def test_what_format_1_did_not_keep_adds_nothing(name):
    assert additions(f"format-1/records/{name}.json") == []


def test_a_new_failure_is_named_with_the_figures_that_it_withholds():
    name = "format-2/records/ab-on-wsl-old.json"
    check, figures, _interval = additions(name)
    assert check.startswith("The check memory_of_one_side would fail. Both sides")
    assert figures == "M, the load peak and the memory needed would be withheld, because memory_of_one_side fails."
    assert figures in vlaprof("verify", RELEASED / name).text


def test_another_verdict_and_another_interval_are_named():
    (budget,) = additions("format-1/records/gpu.json")
    assert budget.startswith("The budget M ≤ 4 GiB would not be met: loading needs 6.5 GiB")
    interval = "The interval of L95 would be 4.47 to 4.93 ms. In the record it is 4.37 to 5.05 ms."
    assert interval in additions("format-1/records/several-launches.json")


def test_a_warning_that_other_rules_did_not_give_is_named():
    document = json.loads(to_json(make_record([5] * 20)))
    document["rules_version"] = RULES_VERSION + 1
    document["checks"] = [check for check in document["checks"] if check["name"] != "sample_count"]
    Path("other.json").write_text(json.dumps(document | {"id": content_id(document)}))
    (warning,) = vlaprof("verify", "other.json", "--json").json["todays_rules_add"]
    assert warning.startswith("The check sample_count would warn. L95 rests on only 20 requests.")


def test_an_older_record_whose_interval_is_wider_than_todays_gets_no_warning_for_it():
    path = RELEASED / "format-2/records/several-launches.json"
    assert "The interval of L95 would be" in vlaprof("verify", path).text
    assert "Today's rules differ" not in vlaprof("show", path).text
