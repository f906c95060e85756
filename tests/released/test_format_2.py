"""What release 0.2.0 stored must open in every later one. The files beside this were written by it: never edit them.

These tests use only what a user has: the command, `vlaprof.load`, the service's API and the files themselves.
"""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import vlaprof as api
from tests.support import QUICK, service, vlaprof, wait_for, write_policy, write_weights

RELEASED = Path(__file__).with_name("format-2")
RECORDS = sorted((RELEASED / "records").glob("*.json"))
ROBOT = {"cameras": {"top": {"height": 16, "width": 16}}, "state_dim": 2}
SLOW_INFERENCE = "time.sleep(0.05)\nreturn np.zeros((8, 2))"
DESCRIPTION = "def describe(self): return {'integration_steps': 2, 'precision': 'fp32'}"

each_record = pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)


def released(name):
    return RELEASED / f"records/{name}.json"


def read(path):
    return json.loads(path.read_text())


def content_id(document):
    rest = {key: value for key, value in document.items() if key != "id"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def measure_anew(protocol):
    """The path of a record by today's code."""
    Path("robot.yaml").write_text(json.dumps(protocol))
    policy = write_policy(DESCRIPTION, SLOW_INFERENCE)
    assert vlaprof("run", policy, *QUICK, "--protocol", "robot.yaml").code == 0
    (path,) = Path("records").glob("*.json")
    return path


def stored_jobs():
    """As the release wrote them, oldest first."""
    with closing(sqlite3.connect(f"{(RELEASED / 'jobs.sqlite3').as_uri()}?immutable=1", uri=True)) as database:
        return [json.loads(job) for (job,) in database.execute("SELECT job FROM jobs ORDER BY number")]


def test_there_is_a_record_of_every_sort():
    assert len(RECORDS) == 31


@each_record
def test_a_record_verifies_and_is_shown_as_it_was_written(path):
    document = read(path)
    assert (document["schema_version"], document["id"]) == (2, content_id(document))
    assert vlaprof("verify", path).code == 0
    assert vlaprof("show", path, "--json").json == document


@each_record
def test_a_record_is_saved_with_the_same_bytes(path):
    assert api.load(path).save("copies").read_bytes() == path.read_bytes()


@each_record
def test_a_record_can_be_shown_in_words(path):
    assert read(path)["name"] in vlaprof("show", path).out


@pytest.mark.slow
def test_every_record_can_be_reported():
    assert vlaprof("report", *RECORDS).code == 0
    page = Path("report.html").read_text()
    assert all(read(path)["id"] in page for path in RECORDS)


@pytest.mark.parametrize("figure", ["weights_gb", "peak_memory_gib", "latency_p95_ms", "d_score"])
def test_a_changed_figure_is_refused_even_with_a_new_id(figure):
    document = read(released("several-launches"))
    document["summary"][figure] /= 2
    Path("changed.json").write_text(json.dumps(document | {"id": content_id(document)}))
    assert vlaprof("verify", "changed.json").code == 1


@pytest.mark.parametrize("name", ["several-launches", "budgets-missed"])
@pytest.mark.parametrize("budget", range(3))
def test_a_changed_verdict_is_refused_even_with_a_new_id(name, budget):
    document = read(released(name))
    document["budgets"][budget]["met"] = not document["budgets"][budget]["met"]
    Path("changed.json").write_text(json.dumps(document | {"id": content_id(document)}))
    assert vlaprof("verify", "changed.json").code == 1


@pytest.mark.slow
def test_every_record_with_an_l95_compares_with_a_new_one():
    new = measure_anew(ROBOT)
    new_ms = read(new)["summary"]["latency_p95_ms"]
    for old in RECORDS:
        if old_ms := read(old)["summary"]["latency_p95_ms"]:
            result = vlaprof("compare", old, new, "--vary", "all", "--json").json
            assert result.get("latency_p95_ratio") == pytest.approx(new_ms / old_ms), (old.name, result)


@pytest.mark.parametrize("name", ["several-launches", "own-frames"])
@pytest.mark.slow
def test_a_new_record_of_the_same_protocol_has_the_same_conditions(name):
    protocol = dict(ROBOT)
    if name == "own-frames":
        protocol["frames"] = str(shutil.copytree(RELEASED / "frames", Path("frames").absolute()))
    # The old record may come from another machine than this one.
    result = vlaprof("compare", released(name), measure_anew(protocol), "--vary", "device", "--json").json
    assert result["latency_p95_ratio"] > 5 and set(result["varied"]) <= {"device"}


def test_the_two_sides_of_an_ab_compare_with_each_other():
    result = vlaprof("compare", released("ab-old"), released("ab-new"), "--json")
    assert (result.code, result.json["verdict"]) == (1, "regression")


@pytest.mark.slow
def test_the_job_database_opens_with_a_job_in_each_state():
    stored = {job["request"]["name"]: job for job in stored_jobs()}
    states = {job["state"] for job in stored.values()}
    assert states == {"done", "failed", "cancelled", "interrupted", "running", "queued"}

    shutil.copytree(RELEASED / "records", "records")
    Path("records/.service").mkdir()
    shutil.copy(RELEASED / "jobs.sqlite3", "records/.service")
    # What the queued jobs name.
    write_policy(load="open(f'{settings.checkpoint}/model.safetensors', 'rb').read()")
    write_weights("ck/model.safetensors")
    Path("robot.yaml").write_text(json.dumps(ROBOT))

    with service("--policies", ".", "--device", "cpu") as client:

        def list_jobs():
            return {job["request"]["name"]: job for job in client.get("/api/jobs").json()["jobs"]}

        wait_for(lambda: all(job["state"] not in ("queued", "running") for job in list_jobs().values()), 180)
        jobs = list_jobs()
        listing = client.get("/api/records").json()
        pages = ["/", "/trend", "/metrics", "/jobs", f"/records/{read(released('breakdown'))['id']}/trace"]
        for job in stored.values():
            pages.append(f"/jobs/{job['id']}")
            pages += [f"/records/{job[key]}" for key in ("record_id", "old_record_id") if job[key]]
        for page in pages:
            assert client.get(page).status_code == 200, page
        for path in RECORDS:
            assert client.get(f"/api/records/{read(path)['id']}").content == path.read_bytes()

    assert jobs.keys() == stored.keys()
    for name, before in stored.items():
        after = jobs[name]
        # A later release may add keys, to a job and to its request.
        assert after["request"].items() >= before.pop("request").items()
        if before["state"] in ("queued", "running"):
            assert (after["id"], after["submitted"]) == (before["id"], before["submitted"])
        else:
            assert after.items() >= before.items()
    # The one that was running cannot go on, and the one that was queued has now run.
    assert (jobs["running"]["state"], jobs["queued"]["state"]) == ("interrupted", "done")
    assert listing["total"] > len(RECORDS) and listing["damaged"] == {}
    assert all(Path("records", path.name).read_bytes() == path.read_bytes() for path in RECORDS)
