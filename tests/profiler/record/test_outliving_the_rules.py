"""A rule can be mended without breaking a record, and a record that was changed is still refused."""

import copy
import json
import random
from pathlib import Path
from unittest.mock import patch

import pytest

import vlaprof as api
from tests.golden.cases import RELEASED, variation
from tests.records import make_record
from tests.support import ROOT, check, vlaprof
from vlaprof.common.errors import CheckError, InputError, VlaprofError
from vlaprof.profiler.cli.views import render_record
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.metrics import write_textfile
from vlaprof.profiler.record import record as record_module
from vlaprof.profiler.record import verification
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.checks import table
from vlaprof.profiler.record.checks.outcome import fail, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.record import content_id
from vlaprof.profiler.record.store import parse_record, read_record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.report.html import render_report
from vlaprof.profiler.report.markdown import records_markdown
from vlaprof.profiler.service.selection import Selection
from vlaprof.profiler.spec.rules import Rules

LIMITS = {"max_p95_ms": 500, "max_memory_gib": 8, "min_d": 10}


def released(name, format=2):
    return json.loads((ROOT / f"tests/released/format-{format}/records/{name}.json").read_text())


def todays(**changes):
    return json.loads(make_record(range(1, 201), limits=LIMITS).file_content()) | changes


def open_with_a_new_id(document):
    return parse_record(json.dumps(document | {"id": content_id(document)}).encode(), "it")


@pytest.fixture
def next_rules(monkeypatch):
    for module in (record_module, verification):
        monkeypatch.setattr(module, "RULES_VERSION", RULES_VERSION + 1)
    # Unlike monkeypatch, this puts the checks back in their order.
    with patch.dict(table.RULES):
        yield


def test_records_open_after_checks_are_added_removed_and_changed(request):
    Path("today.json").write_text(json.dumps(todays()))
    request.getfixturevalue("next_rules")
    table.RULES["doubt"] = table.Rule(lambda _: fail(Finding.FAULT, fault="No."), ("latency_p95_ms",))
    table.RULES["drift"] = table.Rule(lambda _: warn(Finding.NO_DRIFT))
    del table.RULES["action_queue"]
    for path in [*RELEASED, Path("today.json")]:
        record = read_record(path)
        assert record.summary.latency_p95_ms == json.loads(path.read_text())["summary"]["latency_p95_ms"]
        assert record.file_content() == record.under_todays_rules().file_content() == path.read_bytes()
        assert record.under_todays_rules().summary.latency_p95_ms is None
    with pytest.raises(InputError, match=r"no L95 to compare\. No\."):
        compare(record, record, Rules())


def test_a_reason_can_be_reworded(monkeypatch):
    monkeypatch.setattr(Absence.ALREADY_LOADED, "_value_", "Other words, with {--launch}.")
    record = open_with_a_new_id(released("attached"))
    assert [budget.met for budget in record.budgets] == [True]
    assert str(record.summary.why_missing("memory_needed_gib")) == "Other words, with --launch."


def test_a_code_of_another_release_is_shown_in_its_stored_words():
    document = todays(rules_version=RULES_VERSION + 1)
    added = {"name": "new", "status": "warn", "detail": "It is {odd}.", "reason": {"code": "odd", "values": {}}}
    document["checks"].append(added)
    assert str(open_with_a_new_id(document).checks[-1].message()) == "It is {odd}."


DOCUMENTS = {
    "format 1": lambda: released("complete", format=1),
    "format 2": lambda: released("several-launches"),
    "today": todays,
    "earlier rules": lambda: todays(rules_version=2),
    "later rules": lambda: todays(rules_version=RULES_VERSION + 1),
}


@pytest.mark.parametrize("key", ["weights_gb", "peak_memory_gib", "load_peak_gib", "latency_p95_ms", "d_score"])
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_figure_that_was_changed_or_blanked_is_refused(kind, key):
    document = DOCUMENTS[kind]()
    open_with_a_new_id(document)
    document["summary"][key] *= 0.999
    with pytest.raises(CheckError, match=f"summary.{key} is"):
        open_with_a_new_id(document)
    document["summary"][key] = None
    document["summary"]["missing"][key] = "No reason."
    with pytest.raises(CheckError, match=f"summary.{key} is null"):
        open_with_a_new_id(document)


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_each_budget_whose_verdict_was_turned_is_refused(kind):
    for number in range(len(DOCUMENTS[kind]()["budgets"])):
        document = DOCUMENTS[kind]()
        document["budgets"][number]["met"] ^= True
        with pytest.raises(CheckError, match="budgets"):
            open_with_a_new_id(document)


@pytest.mark.parametrize("rules_version", [1, RULES_VERSION, RULES_VERSION + 1])
def test_a_memory_budget_cannot_be_met_by_claiming_that_loading_was_not_seen(rules_version):
    loading = MemorySpan(method="nvml_process", held_bytes=[9 * 2**30])
    record = make_record([1, 2], memory_gib=1, limits={"max_memory_gib": 8}, launch={"load_memory": loading})
    document = json.loads(record.file_content()) | {"rules_version": rules_version}
    document["budgets"][0]["met"] = True
    document["summary"]["reasons"]["memory_needed_gib"] = {"code": "already_loaded"}
    with pytest.raises(CheckError, match="budgets"):
        open_with_a_new_id(document)


def test_a_check_that_stumbles_withholds_its_figure_and_locks_no_record_out(monkeypatch):
    monkeypatch.setitem(table.RULES, "action_queue", table.Rule(lambda _: 1 / 0, ("latency_p95_ms",), 2))
    assert "could not be made" in make_record([1, 2]).summary.missing["latency_p95_ms"]
    assert all(read_record(path).file_content() == path.read_bytes() for path in RELEASED)


def test_a_withheld_figure_cannot_be_filled_in_by_dropping_its_check():
    document = released("failed-check-withholds-l95")
    check(document, "action_queue").update(status="pass", withholds=[])
    ordered = sorted(document["samples"]["request_ms"])
    document["summary"]["latency_p95_ms"] = ordered[(95 * len(ordered) + 99) // 100 - 1]
    del document["summary"]["missing"]["latency_p95_ms"]
    with pytest.raises(CheckError, match="action_queue"):
        open_with_a_new_id(document)


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_pacing_in_a_record_without_a_rate_is_refused(kind):
    document = DOCUMENTS[kind]()
    document["summary"]["pacing"] = released("paced")["summary"]["pacing"]
    with pytest.raises(CheckError, match="pacing"):
        open_with_a_new_id(document)


def test_a_wrong_figure_of_a_released_record_is_kept_and_never_compared():
    old, new = (open_with_a_new_id(released(f"ab-on-wsl-{side}")) for side in ("old", "new"))
    assert old.summary.peak_memory_gib == new.summary.peak_memory_gib == 8
    compared = compare(old, new, Rules(vary=["all"]))
    assert compared.changes["peak_memory_gib"].old is None and "M could not be compared" in compared.explanation


def places_in(node, path=()):
    """Of every value, with only the first item of a list."""
    items = node.items() if isinstance(node, dict) else enumerate(node[:1]) if isinstance(node, list) else ()
    for key, value in items:
        yield (*path, key)
        yield from places_in(value, (*path, key))


def value_at(document, place):
    for key in place:
        document = document[key]
    return document


def damaged_copies(count, seed):
    """One value is dropped, made extreme, or taken from the same place in another record."""
    documents = [json.loads(path.read_text()) for path in RELEASED]
    for number in range(20):
        document = json.loads(variation(number).file_content())
        documents += [document, document | {"rules_version": RULES_VERSION + 1}]
    values = {}
    for document in documents:
        for place in places_in(document):
            values.setdefault(place, []).append(value_at(document, place))
    chance = random.Random(seed)
    for _ in range(count):
        document = copy.deepcopy(chance.choice(documents))
        place = chance.choice(list(places_in(document)))
        holder = value_at(document, place[:-1])
        kind = chance.random()
        if kind < 0.15:
            del holder[place[-1]]
        elif kind < 0.6:
            holder[place[-1]] = chance.choice([None, 0, -1, 1e29, 1e-29, 1e308, 1e-320, 10**400, "", "x", [], {}, True])
        else:
            holder[place[-1]] = chance.choice(values[place])
        yield place, document


def use_a_damaged_record(document, with_charts):
    try:
        record = open_with_a_new_id(document)
    except VlaprofError:
        return "refused"
    render_record(record)
    records_markdown([record])
    Digest.of(record)
    if with_charts:
        render_report([record])
    try:
        compare(record, record.changed(id="another"), Rules())
    except InputError:
        return "shown"
    return "compared"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_malformed_record_is_refused_or_can_be_used(seed):
    outcomes = set()
    for number, (place, document) in enumerate(damaged_copies(600, seed)):
        try:
            outcomes.add(use_a_damaged_record(document, with_charts=number % 30 == 0))
        except Exception as error:
            raise AssertionError(f"{place} of {document.get('name')}") from error
    assert outcomes == {"refused", "shown", "compared"}


def test_what_todays_rules_overturn_is_said_wherever_an_older_record_is_used():
    path = ROOT / "tests/released/format-1/records/gpu.json"
    assert "M ≤ 4 GiB would not be met" in vlaprof("show", path).text
    assert "Within budget" not in vlaprof("show", path, "--markdown").text
    assert not Selection(max_memory_gib=4).matching([Digest.of(read_record(path))])
    (row,) = api.table(ROOT / "tests/released/format-2/records/ab-on-wsl-new.json")
    assert row["peak_memory_gib"] is None and row["latency_p95_ms"]


def test_a_stored_figure_that_todays_rules_withhold_reaches_no_logger_and_no_dashboard():
    record = read_record(ROOT / "tests/released/format-2/records/ab-on-wsl-new.json")
    assert record.summary.peak_memory_gib == 8 and "peak_memory_gib" not in record.metrics()
    assert record.metrics()["latency_p95_ms"] == record.summary.latency_p95_ms
    write_textfile(Path("policy.prom"), [record])
    series = [line for line in Path("policy.prom").read_text().splitlines() if not line.startswith("#")]
    assert series and not [line for line in series if line.startswith("vlaprof_peak_memory_bytes")]
