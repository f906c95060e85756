"""A scorecard keeps what its records doubt, and stars only a lead that is shown."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.records import make_record, save_record
from tests.support import ROOT, vlaprof
from vlaprof.profiler.record.store import read_folder
from vlaprof.profiler.scorecard.intervals import Term, interval_of_sum
from vlaprof.profiler.success.summary import wilson_percent

HEADER = "id,clean_successes,clean_episodes,randomized_successes,randomized_episodes\n"


def scorecard(text, *flags):
    Path("units.csv").write_text(text)
    return vlaprof("scorecard", "units.csv", *flags)


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_unit_that_cannot_be_loaded_in_the_limit_is_left_out(release):
    folder = ROOT / "tests/released" / release / "records"
    records, _ = read_folder(folder)
    (record,) = [each for each in records if each.summary.d_score and each.summary.load_peak_gib == 6.5]
    Path("records").mkdir()
    shutil.copy(next(path for path in folder.glob("*.json") if record.id in path.read_text()), "records")

    tight = scorecard("id\npolicy", "--records", "records", "--max-memory-gib", 4)
    assert tight.code == 1 and "the memory to load it is too large (6.5 > 4)" in tight.text
    (unit,) = scorecard("id\npolicy", "--records", "records", "--max-memory-gib", 6.5, "--json").json["units"]
    assert (unit["peak_memory_gib"], unit["memory_needed_gib"]) == (3, 6.5)


def test_every_format_has_the_records_warnings_and_intervals():
    record = make_record(np.linspace(100, 300, 200), name="a")
    save_record(record)
    assert "drift" in [check.name for check in record.checks if check.status == "warn"]
    low_ms, high_ms = record.summary.latency_p95_interval_ms

    def shown(*flags):
        return scorecard("id\na", "--records", "records", *flags)

    (unit,) = shown("--json", "--html", "card.html").json["units"]
    assert unit["latency_p95_interval_ms"] == [low_ms, high_ms]
    assert unit["score_intervals"]["D"][1] == pytest.approx(record.summary.d_interval[1])
    (row,) = csv.DictReader(io.StringIO(shown("--csv").out))
    assert "drift: " in row["record_warnings"] and float(row["latency_p95_ms_low"]) == low_ms
    for text in (shown().text, shown("--markdown").text, Path("card.html").read_text()):
        assert "drift: " in text and f"{low_ms:.0f}" in text


@pytest.mark.parametrize(
    ("successes", "episodes", "stars", "sentence"),
    [
        ([803_000, 800_000], 10**6, 0, "no unit leads: u0 and u1 are too close"),
        ([80] * 6, 100, 0, "u0, u1, u2, u3, u4 and u5 are too close"),
        ([45, 42, 10], 50, 0, "no unit leads: u0 and u1 are too close"),
        ([80], 100, 0, "only u0 has a total"),
        ([4000, 4500, 4000], 5000, 1, "u1 leads u0 by 10.0 points"),
    ],
)
def test_only_a_clear_lead_has_a_star(successes, episodes, stars, sentence):
    rows = [f"u{index},{count},{episodes},{count},{episodes}" for index, count in enumerate(successes)]
    text = HEADER + "\n".join(rows)
    result = scorecard(text, "--profile", "p=1,0,0,0,0", "--html", "card.html")
    assert sentence in result.text and Path("card.html").read_text().count("★") == stars
    (lead,) = scorecard(text, "--profile", "p=1,0,0,0,0", "--json").json["leads"]
    assert lead["is_clear"] == bool(stars)


def test_a_lead_within_the_interval_of_l95_is_not_clear():
    save_record(make_record([100] * 200, name="a"))
    save_record(make_record([90] * 188 + [150] * 12, name="b"))
    card = scorecard("id\na\nb", "--records", "records", "--profile", "d=0,0,1,0,0", "--json").json
    assert card["units"][0]["total"]["d"] > card["units"][1]["total"]["d"] + 1
    assert card["leads"][0]["too_close_to_tell"] == ["b"]


def test_the_interval_of_p_covers_the_true_rate_95_times_in_100():
    draws = np.random.default_rng(0).binomial(100, [0.9, 0.5], size=(2000, 2))
    covered = 0
    for counts in draws:
        low, high = interval_of_sum([Term(0.5, count, wilson_percent(count, 100)) for count in counts])
        covered += low <= 70 <= high
    assert covered / len(draws) == pytest.approx(0.95, abs=0.02)
