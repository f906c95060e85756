"""A page says what a reader must know before relying on a jump, a choice or a screen."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.profiler.service.client import text
from tests.profiler.service.test_list_and_compare import serving
from tests.profiler.service.test_trends import measured
from tests.profiler.sweep.test_choice import LIMITED, judged, taking
from tests.records import make_record, save_record
from tests.support import vlaprof
from vlaprof.profiler.record.readings import ActionSample, Surroundings
from vlaprof.profiler.service import trend
from vlaprof.profiler.sweep import page, words


@pytest.mark.parametrize(
    ("before_cores", "after_cores", "is_doubted"), [(0, 1.5, True), (1.5, 0, False), (0, 0, False)]
)
def test_a_jump_says_when_a_busy_machine_may_have_caused_it(monkeypatch, before_cores, after_cores, is_doubted):
    monkeypatch.setattr(trend.charts, "trend", lambda *_: "")

    def beside_others(step, ms, cores):
        surroundings = Surroundings(span_s=1, sensors=[], energy_j=None, others_cpu_cores=cores)
        return measured(f"/run/step_{step}/w", ms, launch={"surroundings": surroundings})

    client = serving(beside_others(1000, 10, before_cores), beside_others(2000, 30, after_cores))
    shown = text(client.get("/trend"))
    assert "L95 jumps by 200%" in shown
    assert ("the later record warns of cpu_sharing" in shown) == is_doubted


def predicting(ms, length):
    record = taking(ms)
    chunks = np.ones((32, length, 2)).tolist()
    actions = ActionSample(seeded=chunks, reseeded=chunks, repeats=True)
    return record.changed(samples=record.samples.changed(actions=actions))


def test_a_sweep_says_when_the_actions_were_compared_over_a_part_of_the_chunk():
    _, _, shorter_wins = judged(LIMITED, predicting(20, 8), predicting(10, 4))
    caveat = "It predicts 4 actions and the reference 8, so the RMSE covers only the first 4 actions of each chunk."
    assert caveat in words.choice(shorter_wins)

    _, _, longer_loses = judged(LIMITED, predicting(20, 8), predicting(30, 16))
    assert "variant=b: It predicts 16 actions and the reference 8" in " ".join(words.remarks(longer_loses))

    _, _, alike = judged(LIMITED, predicting(20, 8), predicting(10, 8))
    assert "predicts" not in " ".join([*words.choice(alike), *words.remarks(alike)])


def test_a_sweeps_page_sets_keys_as_code_and_keeps_names_as_text(monkeypatch):
    monkeypatch.setattr(page, "MOST_RECORDS_WITH_CHARTS", 0)
    monkeypatch.setattr(page, "plots", lambda *_: [])
    shown = page.render_page(*judged("variants: {a: , <i>b: }\n", taking(10), taking(10)))
    assert "set <code>max_action_error</code>" in shown
    assert "variant=&lt;i&gt;b" in shown and "<i>b" not in shown


def test_the_scorecard_tells_a_record_that_it_cannot_use_from_none():
    save_record(make_record([10] * 20, name="short"))
    Path("units.csv").write_text("id\nshort\nabsent\n")
    result = vlaprof("scorecard", "units.csv", "--records", "records", "--max-memory-gib", 99, "--min-p", 1, "--json")
    short, absent = ([reason["detail"] for reason in unit["reasons"]] for unit in result.json["left_out"])
    assert short == ["P is not measured", "M is not measured by a record that the table can use"]
    assert absent == ["P is not measured", "M is not measured"]


def test_compare_gives_a_tiny_change_in_three_digits():
    old = make_record([10] * 200, memory_gib=0.0591)
    new = make_record([10] * 200, memory_gib=0.0591 - 0.000099182)
    response = serving(old, new).get("/compare", params={"old": old.id, "new": new.id})
    assert "-0.0000992 GiB" in re.findall(r'data-label="Change:">([^<]*)', response.text)
