"""The expected values are RoboSeed's own."""

import csv
import io
import json
from pathlib import Path

import pytest

from tests.records import WORKLOAD, make_record, on_day, save_record
from tests.support import QUICK, ROOT, vlaprof, write_policy, write_weights
from vlaprof.common.errors import InputError
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.record import content_id
from vlaprof.profiler.record.schema import Device, Pairing
from vlaprof.profiler.scorecard.card import Screen, make_scorecard, with_profiles
from vlaprof.profiler.scorecard.deployment import Pick
from vlaprof.profiler.scorecard.page import pareto_front
from vlaprof.profiler.scorecard.reading import read_table

UNITS = ROOT / "examples/roboseed-units.csv"
UNIT = "abot_Qwen3_VL_2B"


def card(path=UNITS, pick=None, profiles=(), **screen):
    records = Path("records") if Path("records").exists() else None
    return make_scorecard(with_profiles(read_table(path), profiles), records, pick or Pick(), Screen(**screen))


def unit(scorecard, unit_id=UNIT):
    return next(each for each in scorecard.units if each.id == unit_id)


def table(content, encoding="utf-8"):
    Path("units.csv").write_bytes(content.encode(encoding))
    return Path("units.csv")


@pytest.mark.parametrize(
    ("unit_id", "expected", "coverage"),
    [
        ("abot_Qwen3_5_0_8B", (80.63, 63.9004, 66.6628, 75, 80), (0.84, 0.92, 0.72)),
        (UNIT, (83.78, 56.4551, 51.0703, 75, 80), (0.84, 0.92, 0.72)),
        ("ling_official", (None, None, 8.1839, 50, 60), (0.49, 0.42, 0.47)),
        ("lila_local", (None, None, None, 50, 40), (0.45, 0.40, 0.40)),
    ],
)
def test_the_reference_values(unit_id, expected, coverage):
    found = unit(card(), unit_id)
    scores = found.scores
    assert (scores["P"], scores["T"], found.subscores["D_weight"], scores["V"], scores["R"]) == pytest.approx(
        expected, abs=1e-4
    )
    assert tuple(found.coverage.values()) == pytest.approx(coverage)
    assert set(found.total.values()) == {scores["D"]} == {None}


def test_wilson_intervals():
    assert unit(card(), "abot_Qwen3_5_0_8B").scenes["Clean"].wilson95 == pytest.approx((79.6439, 81.8288), abs=1e-4)
    assert unit(card(), "lila_local").scenes["Clean"].wilson95 == pytest.approx((84.2891, 92.1366), abs=1e-4)


@pytest.mark.parametrize(
    ("hours", "least_p", "kept"),
    [
        (200, 80, ["abot_Qwen3_5_0_8B"]),
        (250, 84, ["abot_Qwen3_5_2B"]),
        (300, 85, ["abot_Qwen3_VL_4B", "openwam_local"]),
    ],
)
def test_the_papers_budget_lines(hours, least_p, kept):
    units = card(interface="language", max_h200_hours=hours, min_p=least_p).units
    assert [each.id for each in units] == kept
    assert len({each.p_group for each in units}) == len(kept)


def test_not_measured_is_told_apart_from_too_large():
    left_out = card(interface="Language", max_h200_hours=200).left_out
    kinds = {each.id: [reason.kind for reason in each.reasons] for each in left_out}
    assert (kinds[UNIT], kinds["ling_official"]) == (["too_large"], ["not_measured"])
    assert kinds["lila_local"] == ["other_interface", "not_measured"]


def test_a_real_record_fills_in_d_and_the_totals():
    size_gb = write_weights("w.safetensors", 10**6) / 1e9
    path = table(UNITS.read_text().replace("7.76608331", f"{size_gb:.4f}"))
    assert (
        f"--api starvla --launch 'SERVER COMMAND' --protocol abot-m0 --checkpoint CHECKPOINT --name {UNIT}"
        in vlaprof("scorecard", path).out
    )
    record = vlaprof(
        "run", write_policy(), *QUICK, "--requests", 200, "--checkpoint", "w.safetensors", "--name", UNIT, "--json"
    ).json
    found = vlaprof("scorecard", path, "--records", "records", "--json").json["units"][1]
    d_score = record["summary"]["d_score"]
    assert (found["scores"]["D"], set(found["coverage"].values()), found["missing"]) == (d_score, {1}, {})
    assert found["total"]["balanced"] == pytest.approx(
        0.3 * 83.78 + 0.2 * 56.4551 + 0.2 * d_score + 0.15 * 155, abs=1e-4
    )
    assert f"Every D is from {record['device']['model']}" in vlaprof("scorecard", path, "--records", "records").out


def test_the_newest_verified_back_to_back_record_with_a_d_is_used():
    paced = {"workload": WORKLOAD.model_copy(update={"rate_hz": 1}), "late_ms": [0] * 200}
    save_record(make_record([900] * 200, name=UNIT, created=on_day(1)))
    save_record(make_record([200] * 200, name=UNIT, created=on_day(2)))
    save_record(make_record([60] * 200, name=UNIT, created=on_day(3), **paced))
    save_record(make_record([60] * 20, name=UNIT, created=on_day(4)))
    changed = save_record(make_record([70] * 200, name=UNIT, created=on_day(5)))
    changed.write_text(changed.read_text().replace('"latency_p95_ms": 70', '"latency_p95_ms": 7'))
    assert unit(card()).scores["D"] == pytest.approx(61.4930, abs=1e-4)
    assert "fails verification" in card().notes[0]
    assert [each.id for each in card(max_p95_ms=200, max_memory_gib=15, min_d=61).units] == [UNIT]


def test_a_d_that_todays_rules_withhold_is_not_ranked():
    of_the_device = MemorySpan(method="nvml_device_difference", held_bytes=[2**33], after_requests=[0])
    record = make_record([200] * 200, name=UNIT, launch={"memory": of_the_device, "load_memory": of_the_device})
    assert record.summary.d_score
    # Earlier rules gave each side of an `ab` the whole device's memory.
    old = record.changed(schema_version=2, rules_version=2, pairing=Pairing(id="0", together=True))
    save_record(old.changed(id=content_id(old.model_dump(mode="json"))))
    scorecard = card()
    assert (unit(scorecard).scores["D"], unit(scorecard).peak_memory_gib, scorecard.notes) == (None, None, [])
    assert "Its record has no D. M is absent." in unit(scorecard).missing["D"]


def test_a_record_of_another_size_is_another_checkpoint():
    save_record(make_record([200] * 200, name=UNIT, weights_gb=8.332))
    found = unit(card())
    assert (found.scores["D"], found.latency_p95_ms, found.dimension_coverage["D"]) == (None, None, 0.2)
    assert "7.766 GB and its record 8.332 GB" in found.missing["D"]


@pytest.mark.parametrize(
    ("other", "pick"),
    [
        ({"device": Device(kind="cuda", model="Fake A100")}, Pick(device="fake a")),
        ({"protocol": {"precision": "bf16"}}, Pick(precision="unstated")),
        ({"basis": "held"}, Pick(memory_basis="released")),
    ],
)
def test_all_the_ds_of_a_table_share_their_conditions(other, pick):
    save_record(make_record([200] * 200, name=UNIT))
    save_record(make_record([200] * 200, name="lila_local", **other))
    with pytest.raises(InputError, match="span several"):
        card()
    assert [each.id for each in card(pick=pick).units if each.scores["D"]] == [UNIT]


def test_a_profile_without_weight_on_d_needs_no_d():
    assert unit(card(profiles=["mine=0.5,0.5,0,0,0"])).total == pytest.approx({"mine": (83.78 + 56.4551) / 2}, abs=1e-4)
    with pytest.raises(InputError, match="add up to 1"):
        card(profiles=["1,1,1,1,1"])


CLEAN = "id,clean_successes,clean_episodes,h200_hours,weights_gb,value_flags\nné,4038,5000,1174.5,7.766,0101\nb,,,,,\n"
HEADER = "ID;Clean successes;Clean episodes;H200 hours;Weights (GB);Value flags;\r\n"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-8"),
        (f"sep=;\r\nOur models;;\r\n\r\n{HEADER}né;4.038;5.000;1.174,5;7,766;101;\r\n;;;\r\nb;-;–;n/a\r\n", "utf-8"),
        (CLEAN.replace("4038,5000,1174.5", '"4,038", "5,000" ,"1,174.50"').replace("0101", "101.0"), "utf-8"),
        (f"{HEADER}né;4\xa0038;5\u202f000,00;1,1745E+03;7,766;'0101\nb", "utf-8"),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(content, encoding):
    assert read_table(table(content, encoding)).units == read_table(table(CLEAN)).units


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("4038", "5001"), "row 2, column clean_successes: 5001 is more than"),
        (CLEAN.replace("\nb,", "\nné,"), "row 3, column id: 'né' is already in row 2"),
        (CLEAN.replace("\nb,,,,", "\n,,,1,"), "row 3, column id: it is empty"),
        (CLEAN.replace("4038", "80.76"), "row 2, column clean_successes"),
        (CLEAN.replace("1174.5", "-3"), "row 2, column h200_hours"),
        (CLEAN.replace("1174.5", "12 days"), "is not a number"),
        (CLEAN.replace("0101", "0121"), "column value_flags"),
        (CLEAN.replace("1174.5", "1174,5"), "more cells than the header"),
        (CLEAN.replace("h200_hours", "h200_hour"), "did you mean h200_hours"),
        ("id\tweights_gb\na\t7,766", "could be 7766 or 7.766"),
        ("id;h200_hours;weights_gb\na;174,5;5.040", "could be 5040 or 5.040"),
        ('id,label,h200_hours\na,"7 inch,100\nb,x,200', "row 2: a quote is not closed"),
        ("name\na", "no header with the column `id`"),
    ],
)
def test_an_impossible_value_is_refused_with_its_place(content, cause):
    with pytest.raises(InputError) as refusal:
        read_table(table(content))
    assert cause in str(refusal.value)


def test_roboseeds_own_format_brings_its_profiles_and_anchors():
    ours = vlaprof("scorecard", UNITS, "--json").json
    Path("assessment.json").write_text(json.dumps({"units": ours["units"]}))
    assert [each.scores for each in card(Path("assessment.json")).units] == [each["scores"] for each in ours["units"]]
    changes = {"profiles": {"cost": [0, 1, 0, 0, 0]}, "anchors": {"training_gpu_hours": [10, 1000]}}
    Path("assessment.json").write_text(json.dumps({"units": [{"id": "a", "gpu_hours": 100}], **changes}))
    assert card(Path("assessment.json")).units[0].total == pytest.approx({"cost": 50})


def test_different_criteria_are_not_comparable():
    path = table(
        "id,evaluator,criterion,clean_successes,clean_episodes\na,x,goal,10,10\nb,x,released,8,10\nc,x,goal,0,10"
    )
    assert [each.p_group for each in card(path).units] == ["a", "b", "a"]
    assert "not comparable on P" in vlaprof("scorecard", path).text


def test_text_stays_text_in_every_format():
    path = table('id,label\n"=1+1 <b>x</b> | `y` $(z)",@me')
    rows = list(csv.DictReader(io.StringIO(vlaprof("scorecard", path, "--csv", "--html", "card.html").out)))
    assert (rows[0]["id"][:2], rows[0]["label"], rows[0]["P"]) == ("'=", "'@me", "")
    assert "<b>x" not in Path("card.html").read_text()
    markdown = vlaprof("scorecard", path, "--markdown").out
    assert r"| =1+1 \<b\>x\</b\> \| " in markdown and "--name '=1+1 <b>x</b> | `y` $(z)' --out records ``" in markdown


def test_the_pareto_front():
    assert pareto_front([(174, 80.6), (214, 83.8), (213, 84.1), (288, 85.52), (394, 85.5), (174, 70)]) == [
        (174, 80.6),
        (213, 84.1),
        (288, 85.52),
    ]


@pytest.mark.parametrize(
    ("name", "encoding"), [("Łódź", "cp1250"), ("模型", "gbk"), ("модель", "cp1251"), ("a", "utf-16")]
)
def test_a_table_in_another_encoding_is_refused_and_never_garbled(name, encoding):
    result = vlaprof("scorecard", table(f"id\n{name}", encoding))
    assert result.code == 2 and "Save it as UTF-8" in result.err


def test_a_record_of_another_workload_than_its_familys_is_named():
    save_record(make_record([50] * 200, name="a", protocol={"integration_steps": 1}))
    assert "steps 1, not 4" in vlaprof("scorecard", table("id,family\na,ABot-M0"), "--records", "records").text
