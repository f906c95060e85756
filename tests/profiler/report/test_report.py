import re
from pathlib import Path

import pytest

from tests.records import make_record, save_record
from tests.support import QUICK, vlaprof, write_policy


@pytest.mark.slow
def test_a_report_of_real_runs_has_every_part_and_needs_no_other_file():
    vlaprof("run", write_policy(), *QUICK, "--launches", 2, "--rate", 200, "--max-memory-gib", 0.001, "--name", "a")
    vlaprof("run", write_policy(load="1 / 0"), *QUICK, "--name", "b")
    assert vlaprof("report", *sorted(Path("records").glob("*.json")), "--out", "out/r.html").code == 0
    html = Path("out/r.html").read_text()
    parts = ["A budget is not met", "Latency distribution", "Latency over time", "Stages", "Memory by phase"]
    parts += ["How D is made up", "Protocol", "Checks", "vlaprof run policy.py", "ZeroDivisionError"]
    assert sorted(parts, key=html.index) == parts
    assert html.count("<svg") == 3 and not re.search(r'<script|(src|href)="(?!#|data:)', html)


def test_a_report_takes_only_verified_records_and_overwrites_none():
    path = save_record(make_record([5]))
    assert vlaprof("report", path, "--out", path).code == 2
    path.write_text(path.read_text().replace("7.766", "1.766"))
    assert vlaprof("report", path).code == 1 and not Path("report.html").exists()


def test_show_and_report_write_a_table_in_markdown():
    paths = [save_record(make_record([200] * 200, name="a|@b")), save_record(make_record([5], name="few"))]
    table = vlaprof("show", *paths, "--markdown").out
    assert (
        "| 7.77 | 14.4 | 200 (200 to 200) | 61.5 |" in table and "a\\|@\u2060b" in table and "few: D is absent" in table
    )
    assert vlaprof("report", *paths, "--out", "card.md").code == 0 and Path("card.md").read_text() == table
