"""Criteria, names and dates as people and their spreadsheets write them."""

import csv
import unicodedata
from pathlib import Path

import pytest

from tests.support import vlaprof


def write(header, rows, name="results.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return name


@pytest.mark.parametrize(
    ("criterion", "key"),
    [
        ("require:\n  goal: true\n  grasping:\n", "require.grasping"),
        ("require:\n  goal: null\n  grasping: false\n", "require.goal"),
        ("require:\n  goal: true\n  width: {min: , max: 1}\n", "require.width.min"),
        ("hold_steps:\nrequire:\n  goal: true\n", "hold_steps"),
    ],
)
def test_an_empty_requirement_is_refused(criterion, key):
    Path("c.yaml").write_text(criterion)
    steps = write("task episode step goal grasping width", [("a", 0, 0, 1, 1, 0)])
    result = vlaprof("success", steps, "--criterion", "c.yaml")
    assert result.code == 2 and f"'{key}' has no value" in result.text


@pytest.mark.parametrize(
    "other", [unicodedata.normalize("NFD", "Café 1"), "café 1", "CAFÉ 1", "Café \uff11", "\ufeffCafé 1\u200e"]
)
def test_a_task_is_one_however_it_is_typed_and_in_whichever_file(other):
    first = write("task episode success", [("Café 1", 0, 1), ("Café 1", 1, 1), ("Café 1", 2, 1), ("tea", 0, 0)])
    second = write("task episode success", [(other, 2, 1), (other, 3, 0)], "more.csv")
    found = vlaprof("success", first, second, "--json").json
    assert list(found["by"]["task"]) == ["Café 1", "tea"]
    assert (found["episodes"], found["repeated"], found["macro_pct"]) == (5, 1, 37.5)


def test_scenes_are_merged_with_a_note_and_the_ids_of_episodes_keep_their_case():
    rows = [("Kitchen", "a", "xY", 1), ("kitchen", "a", "Xy", 0)]
    found = vlaprof("success", write("scene task episode success", rows), "--json").json
    assert (found["episodes"], list(found["by"]["scene"])) == (2, ["Kitchen"])
    assert "'Kitchen' and 'kitchen'" in found["notes"][0]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("2026/02/28", "2026/03/01"),
        ("2026/3/9 9:05", "2026/3/9 10:00:01.5"),
        ("28 Feb 2026", "1 Mar 2026"),
        ("28-Feb-2026", "March 1st, 2026"),
        ("28.02.2026", "01.03.2026"),
        ("Mar 1, 2026 12:30 AM", "Mar 1, 2026 1:00 AM"),
        ("1 Mar 2026 11:00 am", "1 Mar 2026 1:00 pm"),
        ("Sun, 01 Mar 2026 10:00:00 +0200", "2026-03-01T09:00:00Z"),
        ("1772323199", "2026/03/01"),
    ],
)
def test_the_newer_date_decides(older, newer):
    rows = [("a", 0, 1, newer), ("a", 0, 0, older), ("a", 1, 0, older), ("a", 1, 1, newer)]
    assert vlaprof("success", write("task episode success time", rows), "--json").json["successes"] == 2


@pytest.mark.parametrize("time", ["01/03/2026", "yesterday", "30 Feb 2026", "nan", "46082", "20260301"])
def test_a_time_that_cannot_be_put_in_order_is_refused_with_its_row(time):
    first = write("task episode success time", [("a", 0, 1, "2026-01-01")])
    second = write("task episode success time", [("b", 0, 1, "2026-01-01"), ("a", 0, 0, time)], "more.csv")
    result = vlaprof("success", first, second)
    assert result.code == 2 and f"more.csv, row 3, column time: '{time}'" in result.text
