"""The list of records and the Compare page say what they leave out, and what differs."""

import re
import shutil
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.profiler.service.client import text
from tests.records import WORKLOAD, make_record, on_day, save_record
from tests.support import ROOT
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.schema import Device, Host, Policy
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.record.weights import Weights
from vlaprof.profiler.service.api import record_routes
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.comparison_page import comparison_routes
from vlaprof.profiler.service.list_page import list_routes
from vlaprof.profiler.service.refusals import answer_errors
from vlaprof.profiler.service.trend_page import trend_routes

STEADY = [100 + n % 10 / 10 for n in range(200)]


class NoJobs:
    @property
    def store(self):
        return self

    def newest(self, limit):
        return []


def serving(*records):
    """The real routes over the folder of records, in this process."""
    Path("records").mkdir(exist_ok=True)
    for record in records:
        save_record(record)
    catalogue = Catalogue(Path("records"), Path("digests.sqlite3"))
    catalogue.listing(budget_s=600)
    app = FastAPI()
    answer_errors(app)
    for routes in (
        list_routes(catalogue, NoJobs()),
        comparison_routes(catalogue),
        record_routes(catalogue),
        trend_routes(catalogue),
    ):
        app.include_router(routes)
    return TestClient(app)


def released(version, name):
    Path("records").mkdir(exist_ok=True)
    file = ROOT / f"tests/released/format-{version}/records/{name}.json"
    return read_record(Path(shutil.copy(file, f"records/{version}-{name}.json")))


def names(reply):
    return re.findall(r'<td class="text"><a href="/records/\w+">([^<]*)', reply.text)


def headings(reply):
    return re.findall(r'<th colspan="9">(.*?)</th>', reply.text)


def test_fitting_counts_loading_and_says_where_that_is_unknown():
    released(1, "budget-met-despite-load-peak")
    released(2, "attached")
    withheld = released(2, "ab-on-wsl-old")
    client = serving()
    page = client.get("/", params={"max_memory_gib": "0.3"})
    assert names(page) == ["openpi"] and "For 1 of those listed, only M is known to fit" in text(page)
    assert "1 record is left out" in text(page) and "M is absent. Both sides" in text(page)
    assert client.get("/api/records", params={"max_memory_gib": 0.3}).json()["fitting_without_loading"] == 1
    assert "0.938 to load" in text(client.get("/", params={"max_memory_gib": "1"}))
    page = client.get("/", params={"by": "peak_memory_gib desc"})
    assert names(page) == ["big_load", "openpi", withheld.name] and "8.00 withheld today" in text(page)


@pytest.mark.parametrize(
    ("query", "count", "causes"),
    [
        ({"max_p95_ms": 500}, 3, ["2 by “L95 at most, ms”: L95 rests on under 200 requests", "L95 is absent"]),
        ({"min_d": 0}, 4, ["2 by “D at least”: L95 rests on under 200", "W is absent", "L95 is absent"]),
        ({"max_p95_ms": 500, "max_memory_gib": 2}, 2, ["1 by “L95 at most, ms”: L95 rests on under 200"]),
        ({"max_p95_ms": 500, "q": "short"}, 2, ["“Requests” 200 or more"]),
    ],
)
def test_a_filter_says_how_many_it_could_not_judge_and_why(query, count, causes):
    client = serving(
        make_record(STEADY, name="whole", memory_gib=1),
        make_record(STEADY[:20], name="short-small", memory_gib=1),
        make_record(STEADY[:20], name="short-large"),
        make_record(STEADY, name="crashed", status="incomplete", fault="It crashed."),
        make_record(STEADY, name="weightless", weights=Weights()),
    )
    page = text(client.get("/", params=query))
    assert f"{count} records are left out" in page
    assert [cause for cause in causes if cause not in page] == []
    unjudged = client.get("/api/records", params=query).json()["unjudged"]
    assert sum(each["count"] for each in unjudged) == count and "`requests` 200 or more" in str(unjudged)
    assert "L95 rests on under 200 requests" in text(client.get("/trend", params=query))


def test_a_chosen_order_holds_across_groups_and_devices():
    other = {"device": Device(kind="cuda", model="Fake B")}
    client = serving(
        make_record([10], name="a", created=on_day(1)),
        make_record([20], name="b", created=on_day(2), **other),
        make_record([30], name="c", created=on_day(3)),
    )
    for key in ("latency_p95_ms", "name", "created"):
        page = client.get("/", params={"by": f"{key} asc"})
        assert names(page) == ["a", "b", "c"] and len(headings(page)) == 3
        listed = client.get("/api/records", params={"sort": key, "order": "desc"}).json()["records"]
        assert [each["name"] for each in listed] == ["c", "b", "a"]
    grouped = client.get("/", params={"sort": "name", "order": "asc", "by": "group"})
    assert names(grouped) == ["c", "a", "b"] and not re.search("[▲▼]", grouped.text)
    assert names(client.get("/", params={"offset": 50})) == ["c", "a", "b"]


def test_a_name_can_be_picked_without_those_that_begin_with_it():
    client = serving(*(make_record([1], name=name) for name in ("pi0", "pi05", "pi0_fast", "pi0.5")))
    for query in ({"name": "pi0"}, {"q": '"PI0"'}, {"q": "“pi0”"}):
        assert names(client.get("/", params=query)) == ["pi0"]
        assert client.get("/api/records", params=query).json()["total"] == 1
    assert len(names(client.get("/", params={"q": "pi0"}))) == 4
    # A filter that is in force shows in the form, even if no record has its value.
    page = client.get("/", params={"name": "gone", "device": "Orin", "status": "incomplete"})
    assert re.findall(r'value="([^"]*)" selected', page.text) == ["gone", "Orin", "incomplete"]


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"host": Host(system="Linux", cpu="Fake", usable_cores=8, memory_bytes=1)}, "8 cores"),
        ({"protocol": {"seed": 7}}, "inputs seed 7"),
        ({"protocol": {"instruction": "fold the towel"}}, "instruction fold the towel"),
        ({"protocol": {"episode_steps": 40}}, "episode_steps 40"),
    ],
)
def test_headings_that_would_read_the_same_say_what_differs(changes, note):
    workload = WORKLOAD.changed(sources={"cameras": "default"})
    records = [make_record([1], name="gr00t", workload=workload, **each) for each in ({}, changes)]
    client = serving(*records)
    shown = headings(client.get("/"))
    assert len(set(shown)) == 2 and note in " ".join(shown)
    page = client.get("/compare", params={"old": records[0].id, "new": records[1].id})
    assert note in re.search(r"<h1>Is gr00t \((.*)\) worse than gr00t \(.*\)\?", page.text)[1]


def test_rows_that_would_read_the_same_say_what_differs():
    def with_option(value):
        options = {"prompt": "a long option " * 20, "cache": value}
        return make_record(
            [1], policy=Policy(kind="file", source="p.py", file_sha256=None, options=options, details={})
        )

    versions = [make_record([1], versions={"torch": version}) for version in ("2.8", "2.9")]
    page = text(serving(with_option("on"), with_option("off"), *versions).get("/"))
    assert all(note in page for note in ("option cache on", "option cache off", "torch 2.8", "torch 2.9"))


def test_a_limit_is_read_as_people_type_it_or_refused_with_the_form_kept():
    client = serving(make_record([2.4] * 200, name="low", memory_gib=0.4), make_record([20] * 200, name="high"))
    for key, typed_values in {
        "max_p95_ms": ["2,5", " 2.5 ms", "0,0025s", "\uff12.\uff15"],
        "max_memory_gib": ["0,5", "512 MiB", "1\u00a0000 mb", ",5GiB"],
    }.items():
        for typed in typed_values:
            page = client.get("/", params={key: typed})
            assert names(page) == ["low"] and f'value="{typed}"' in page.text
            assert client.get("/api/records", params={key: typed}).json()["total"] == 1
    for key, typed, cause in [
        ("max_p95_ms", "1,000", "“L95 at most, ms” is '1,000': that is ambiguous. Write 1000 or 1.000"),
        ("max_p95_ms", "30 Hz", "its unit must be one of ms, s"),
        ("max_memory_gib", "nan", "write a number, such as 8"),
        ("max_memory_gib", "1e999", "finite number"),
        ("min_d", "70%", "with no unit"),
    ]:
        page = client.get("/", params={key: typed, "q": "kept"})
        assert page.status_code == 422 and cause in text(page) and "No record matches" not in page.text
        assert f'value="{typed}"' in page.text and 'value="kept"' in page.text
        assert client.get("/api/records", params={key: typed}).status_code == 422
        page = client.get("/trend", params={key: typed})
        assert cause in text(page) and f'value="{typed}"' in page.text


def test_a_tolerance_is_read_as_people_type_it_or_refused_with_the_form_kept():
    old, new = make_record(STEADY), make_record(STEADY, created=on_day(2))
    client = serving(old, new)
    for key, typed, status_code, words in [
        ("tolerance", "2,5", 200, "the limit is 2.5%"),
        ("tolerance", "0,5 %", 200, "the limit is 0.5%"),
        ("tolerance", " ", 200, "the limit is 5%"),
        ("tolerance", "none", 422, "“Tolerance” is 'none': write a number, such as 5%"),
        ("tolerance", "5 ms", 422, "write a percentage"),
        ("tolerance", "-5", 422, "from 0% to 1000%"),
        ("memory_tolerance", "0,5 GiB", 200, "the limit is 5%"),
        ("memory_tolerance", "10", 422, "a percentage or a size"),
        ("max_action_error", "0,1", 422, "“Action error” cannot be judged"),
        ("max_action_error", "small", 422, "write a number, such as 0.02"),
    ]:
        page = client.get("/compare", params={"old": old.id, "new": new.id, key: typed})
        assert page.status_code == status_code and words in text(page)
        assert f'name="{key}" value="{typed.strip() or 5}"' in page.text


def test_compare_shows_the_load_peak_and_is_not_green_when_it_grew():
    loading = MemorySpan(method="nvml_process", held_bytes=[8 * 2**30], after_requests=[0])
    old = make_record(*[STEADY] * 3, memory_gib=2)
    new = make_record(*[STEADY] * 3, memory_gib=2, launch={"load_memory": loading})
    page = serving(old, new).get("/compare", params={"old": old.id, "new": new.id, "tolerance": 50})
    assert "Load peak 2.00 GiB 8.00 GiB +6.00 GiB" in text(page)
    assert 'cannot_tell"><strong>No regression in latency, but the load peak grew' in page.text


def test_what_a_run_never_learned_is_no_difference():
    whole, never_loaded = released(2, "job-done"), released(2, "never-loaded")
    page = text(serving().get("/compare", params={"old": whole.id, "new": never_loaded.id}))
    assert "NEW has no L95" in page and "How the measurements differ" not in page
