from pathlib import Path

import pytest

from tests.records import WORKLOAD, make_record, save_record
from tests.support import ROOT, vlaprof
from vlaprof.common.messages import as_key, as_message
from vlaprof.profiler.record.replies import Replies
from vlaprof.profiler.record.schema import Limit, RobotSearch, RobotTrial
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.report import figure_words, words
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.report.html import render_report, template_environment
from vlaprof.profiler.report.workload_words import describe_robots

RELEASED = ROOT / "tests/released/format-2/records"
WRONG_M = RELEASED / "ab-on-wsl-old.json"
TWO_SERVED = RobotTrial(robots=2, latency_p50_ms=5, latency_p95_ms=6, problem=None)
FOUR_UNSERVED = RobotTrial(
    robots=4, latency_p50_ms=50, latency_p95_ms=60, limited_by=Limit.RATE, problem="the rate is not kept"
)


def searched(*trials, finished):
    search = RobotSearch(trials=list(trials), finished=finished)
    return make_record([5] * 20, late_ms=[0.0] * 20, workload=WORKLOAD.changed(rate_hz=10), robot_search=search)


def test_a_page_can_spell_every_setting_in_its_own_way():
    record = make_record([5] * 20)
    environment = template_environment()
    environment.filters["labelled"] = lambda text: as_message(text).spelled(as_key)
    page = environment.get_template("record.html").render(record=record)
    assert "Raise `requests`" in page and "raise `warmup`" in page
    assert "--requests" not in page and "--warmup" not in page
    assert "Raise --requests" in render_report([record])
    assert "Raise --requests" in vlaprof("show", save_record(record)).text


def test_a_withheld_figure_names_its_check_whatever_the_words():
    record = make_record([5] * 20, launch={"replies": Replies(origin="cache")})
    reworded = record.changed(summary=record.summary.changed(missing=record.summary.missing | {"latency_p95_ms": "?"}))
    notes = {figure.symbol: figure.note for figure in figure_words.figures(reworded)}
    assert notes["L95"] == "Withheld: see fresh_replies."


def test_a_figure_that_todays_rules_withhold_is_kept_with_a_warning():
    warning = "Do not rely on M, the load peak and the memory needed"
    assert vlaprof("report", WRONG_M).code == 0
    page = Path("report.html").read_text()
    for shown in (vlaprof("show", WRONG_M).text, vlaprof("show", WRONG_M, "--markdown").text, page):
        assert "8.00" in shown and warning in shown and "Both sides of the comparison" in shown
    record = read_record(WRONG_M)
    assert words.verdict(record.changed(checks=[])) == ("warn", "Measured, but today's rules withhold M")


def test_a_digest_has_both_the_stored_summary_and_todays():
    digest = Digest.of(read_record(WRONG_M))
    assert (digest.summary.peak_memory_gib, digest.summary_today.peak_memory_gib) == (8, None)


@pytest.mark.parametrize(
    ("trials", "shown"),
    [
        ([], "before any trial had a result"),
        ([FOUR_UNSERVED], "is not known. With 4, the rate is not kept."),
        ([TWO_SERVED, FOUR_UNSERVED], "is not known. It served 2 robots. With 4, the rate is not kept."),
    ],
)
def test_an_unfinished_search_says_what_its_trials_showed(trials, shown):
    record = searched(*trials, finished=False)
    for text in (vlaprof("show", save_record(record)).text, render_report([record])):
        assert shown in text and "is not known" in text and "It serves" not in text


def test_a_finished_search_says_how_many_are_served():
    served = next(describe_robots(searched(TWO_SERVED, FOUR_UNSERVED, finished=True)))
    assert served == "It serves 2 robots at 10 Hz. With 4, the rate is not kept."
    assert next(describe_robots(searched(FOUR_UNSERVED, finished=True))).startswith("No robot was served at 10 Hz.")
