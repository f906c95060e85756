"""The records of a real `vlaprof service`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.profiler.service.client import ON_CPU, samples, text
from tests.records import make_record, on_day, save_record
from tests.support import QUICK, ROOT, service, vlaprof, write_policy
from vlaprof.profiler.record.record import content_id, to_json
from vlaprof.profiler.service import catalogue


@pytest.fixture(autouse=True)
def policies():
    Path("policies").mkdir()
    write_policy(name="policies/plain.py")


@pytest.mark.slow
def test_the_files_are_the_only_truth_and_a_damaged_one_hides_no_other():
    path = save_record(kept := make_record([5]))
    with service(*ON_CPU) as client:
        assert vlaprof("run", "policies/plain.py", *QUICK, "--name", "by hand").code == 0
        Path("records/cut.json").write_text("{")
        listed = client.get("/api/records").json()
        assert ([each["name"] for each in listed["records"]], list(listed["damaged"])) == (
            ["by hand", "policy"],
            ["cut.json"],
        )
        assert client.get(f"/api/records/{kept.id}").content == path.read_bytes()
    path.write_text(path.read_text().replace("7.766", "1.766"))
    with service(*ON_CPU) as client:
        assert client.get(f"/api/records/{kept.id}").status_code == 404
        assert "fails verification" in client.get("/").text
        next(Path("records").glob("by-hand*.json")).unlink()
        assert client.get("/api/records").json()["total"] == 0


def test_an_upload_is_verified_and_kept_once():
    content = to_json(make_record([5], name="../../escape"))
    with service(*ON_CPU) as client:
        for bad in (content.replace("7.766", "1.766"), "{}", "\0", json.dumps({"schema_version": 1, "id": 1})):
            assert client.post("/api/records", content=bad).status_code == 422
        assert [client.post("/api/records", content=content).status_code for _ in range(2)] == [201, 200]
    assert [path.read_text() for path in Path().rglob("*.json")] == [content]


@pytest.mark.parametrize(
    "change", [{"name": "\ud800"}, {"created": "9999-12-31T23:59:59Z"}, {"created": "0001-01-01T00:00:00+10:00"}]
)
@pytest.mark.slow
def test_a_consistent_record_that_would_break_the_pages_counts_as_damaged(change):
    document = json.loads(save_record(make_record([5])).read_text()) | change
    content = json.dumps(document | {"id": content_id(document)})
    Path("records/odd.json").write_text(content)
    with service(*ON_CPU) as client:
        assert client.post("/api/records", content=content).status_code == 422
        assert {client.get(path).status_code for path in ("/", "/trend", "/metrics")} == {200}
        assert list(client.get("/api/records").json()["damaged"]) == ["odd.json"]


def test_the_list_filters_and_sorts_with_absent_figures_last():
    for day, (name, latency_ms) in enumerate([("act-1", 30), ("act-2", 10), ("pi0", 20)], start=1):
        save_record(make_record([latency_ms], name=name, created=on_day(day)))
    save_record(make_record([1], name="act-3", status="incomplete", fault="Crashed.", created=on_day(4)))
    with service(*ON_CPU) as client:

        def names(**query):
            return [each["name"] for each in client.get("/api/records", params=query).json()["records"]]

        assert names(limit=2, offset=1) == ["pi0", "act-2"]
        assert names(q="ACT", sort="latency_p95_ms", order="asc") == ["act-2", "act-1", "act-3"]


def with_a_new_id(document):
    return json.dumps(document | {"id": content_id(document)})


@pytest.mark.slow
def test_a_malformed_upload_is_refused():
    document = json.loads(to_json(make_record([5])))
    paced = json.loads((ROOT / "tests/released/format-2/records/paced.json").read_text())
    changes = [
        {"summary": document["summary"] | {"pacing": paced["summary"]["pacing"]}},
        {"schema_version": True, "samples": None},
        {"schema_version": 2, "checks": [None]},
        {"summary": []},
        {"created": "0001-01-01T00:00:00+10:00"},
    ]
    bodies = [with_a_new_id(document | change).encode() for change in changes] + [b"", b"\xff\xfe{", b"[" * 100_000]
    with service(*ON_CPU) as client:
        for body in bodies:
            assert client.post("/api/records", content=body).status_code == 422, body[:100]
            assert client.post("/upload", files={"files": body}).status_code == 422, body[:100]
        for content_type in ("multipart/form-data", "multipart/form-data; boundary=x"):
            for path in ("/api/records", "/upload", "/jobs/new"):
                reply = client.post(path, content=b"not a form", headers={"content-type": content_type})
                assert reply.is_client_error, (path, content_type)
    assert not list(Path("records").glob("*.json"))


def test_the_cache_is_not_used_under_other_rules(monkeypatch):
    save_record(make_record([5]))

    def listed_name():
        (digest,) = catalogue.Catalogue(Path("records"), Path("cache")).listing().digests
        return digest.name

    assert listed_name() == "policy"
    with closing(sqlite3.connect("cache")) as cache, cache:
        cache.execute("UPDATE digests SET digest = json_set(digest, '$.name', 'cached')")
    assert listed_name() == "cached"
    monkeypatch.setattr(catalogue, "RULES_VERSION", catalogue.RULES_VERSION + 1)
    assert listed_name() == "policy"


@pytest.mark.slow
def test_a_trend_goes_by_todays_rules_and_all_else_by_the_stored_figures():
    save_record(make_record([100] * 200, name="step1", created=on_day(1)))
    # Earlier rules gave an interval with no lower end, which would hide the jump.
    document = json.loads(to_json(make_record([150] * 200, name="step2", created=on_day(2))))
    document["rules_version"] = 2
    document["summary"]["latency_p95_interval_ms"] = [None, 170.0]
    content = with_a_new_id(document)
    with service(*ON_CPU) as client:
        uploaded = client.post("/api/records", content=content).json()
        assert "L95 jumps by 50%." in text(client.get("/trend"))
        assert client.get("/api/records").json()["records"][0]["summary"]["latency_p95_interval_ms"] == [None, 170]
        assert samples(client)["vlaprof_latency_p95_high_seconds", "step2"] == 0.17
        assert client.get(f"/api/records/{uploaded['id']}").text == content
