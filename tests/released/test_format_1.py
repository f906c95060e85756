"""What release 0.1.0 stored must open in every later one. The files beside this were written by it: never edit them."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from tests.support import service, vlaprof, wait_for, write_policy
from vlaprof.common.errors import CheckError
from vlaprof.profiler.record.record import content_id, json_schema, to_json
from vlaprof.profiler.record.store import parse_record, read_record

RELEASED = Path(__file__).with_name("format-1")
RECORDS = sorted((RELEASED / "records").glob("*.json"))


def test_there_is_a_record_of_every_sort():
    assert len(RECORDS) == 11


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_record_verifies_and_is_given_back_as_it_was_written(path):
    document = json.loads(path.read_text())
    assert json.loads(to_json(read_record(path))) == document
    jsonschema.validate(document, json_schema())


def test_every_record_can_be_shown_and_reported():
    assert vlaprof("report", *RECORDS).code == 0
    page = Path("report.html").read_text()
    assert all(read_record(path).id in page for path in RECORDS)
    assert "3.00 GiB" in vlaprof("show", RELEASED / "records/gpu.json").text


def test_a_changed_record_still_fails():
    document = json.loads((RELEASED / "records/complete.json").read_text())
    document["summary"]["latency_p95_ms"] /= 2
    with pytest.raises(CheckError, match="raw readings give"):
        parse_record(json.dumps(document | {"id": content_id(document)}).encode(), "it")


@pytest.mark.parametrize("name", ["budget-met-despite-load-peak", "gpu"])
def test_a_memory_budget_keeps_the_verdict_of_its_own_format(name):
    record = read_record(RELEASED / f"records/{name}.json")
    (budget,) = record.budgets
    assert budget.met and record.summary.load_peak_gib > budget.limit


@pytest.mark.parametrize("name", ["complete", "own-frames"])
@pytest.mark.slow
def test_a_record_compares_with_a_new_one_of_the_same_protocol(name):
    old = RELEASED / f"records/{name}.json"
    protocol = {key: value for key, value in json.loads(old.read_text())["protocol"].items() if value is not None}
    if "frames" in protocol:
        protocol["frames"] = str(shutil.copytree(RELEASED / "frames", Path("frames").absolute()))
    Path("robot.yaml").write_text(json.dumps(protocol))
    policy = write_policy(infer="time.sleep(0.05)\nreturn np.zeros((8, 7))")
    assert vlaprof("run", policy, "--device", "cpu", "--protocol", "robot.yaml", "--requests", 80).code == 0
    # The old record may come from another machine than this one.
    result = vlaprof("compare", old, next(Path("records").glob("*.json")), "--vary", "device", "--json").json
    assert result["latency_p95_ratio"] > 5 and set(result["varied"]) <= {"device"}


@pytest.mark.slow
def test_the_job_database_opens_with_a_job_in_each_state():
    shutil.copytree(RELEASED / "records", "records")
    Path("records/.service").mkdir()
    shutil.copy(RELEASED / "jobs.sqlite3", "records/.service")
    write_policy()
    with service("--policies", ".", "--device", "cpu") as client:
        wait_for(lambda: client.get("/api/jobs/5b45e751e43eae8f").json()["state"] == "done")
        jobs = client.get("/api/jobs").json()["jobs"][::-1]
        listing = client.get("/api/records").json()
        for path in ("/", "/trend", "/metrics"):
            assert client.get(path).status_code == 200
    # The one that was running cannot go on, and the one that was queued has now run.
    assert [job["state"] for job in jobs] == ["done", "failed", "cancelled", "interrupted", "interrupted", "done"]
    first = {"checkpoint": ["ck"], "options": {"size": "small"}, "protocol": "robot.yaml", "max_memory_gib": 8}
    assert jobs[0]["request"].items() >= first.items() and jobs[0]["record_id"].startswith("b9250a0d")
    assert "ZeroDivisionError" in jobs[1]["error"]
    assert (listing["total"], listing["damaged"]) == (len(RECORDS) + 1, {})
    assert all(Path("records", path.name).read_bytes() == path.read_bytes() for path in RECORDS)
