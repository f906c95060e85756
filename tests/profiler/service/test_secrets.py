"""Neither side's password comes out of a real service."""

import html
from pathlib import Path

import pytest

from tests.profiler.service.client import ON_CPU, finished, submit
from tests.support import service, write_policy

# Every part of each password is looked for, since a leak may begin after a space or a semicolon.
OLD_PASSWORD = "zq7x kv9w;jj3y"
PARTS = ["zq7x", "kv9w", "jj3y", "qz8v", "wx2k", "73914682"]
NEW_SIDES = [
    {"options.db_password": "qz8v"},
    {"options.db_password": 73914682},
    {"options": {"db_password": "qz8v;wx2k"}},
    {"options": ["db_password=qz8v wx2k"]},
]
LOAD = """
    password = settings.options["db_password"]
    print("logging in with", password, settings.options)
    is_old = password.startswith("zq")
    if settings.options["fails"] == ("old" if is_old else "new"):
        raise RuntimeError(f"the database refused {password}")
"""


@pytest.fixture
def client():
    Path("policies").mkdir()
    write_policy(name="policies/policy.py", load=LOAD)
    with service(*ON_CPU) as client:
        yield client


def assert_no_password(where, content):
    assert [part for part in PARTS if part in html.unescape(content)] == [], where


def assert_none_is_served(client, job):
    paths = ["/", "/jobs", "/trend", "/metrics", "/api/jobs", "/api/records"]
    paths += [f"/api/jobs/{job['id']}", f"/jobs/{job['id']}", f"/jobs/new?like={job['id']}"]
    paths += [f"/jobs/{job['id']}/log/{place}" for place in range(len(job["logs"]))]
    for record_id in (job["old_record_id"], job["record_id"]):
        if record_id:
            paths += [f"/records/{record_id}", f"/api/records/{record_id}"]
    if job["verdict"]:
        paths.append(f"/compare?old={job['old_record_id']}&new={job['record_id']}&vary=all")
    for path in paths:
        reply = client.get(path)
        assert reply.status_code == 200, path
        assert_no_password(path, reply.text)


@pytest.mark.slow
@pytest.mark.parametrize(("new", "fails"), list(zip(NEW_SIDES, ["new", "old", "neither", "new"], strict=True)))
def test_a_comparison_shows_and_keeps_neither_sides_password(client, new, fails):
    options = {"db_password": OLD_PASSWORD, "fails": fails}
    job_id = submit(client, "policy.py", options=options, new=new, requests=5, launches=1)
    assert_none_is_served(client, client.get(f"/api/jobs/{job_id}").json())
    job = finished(client, job_id)
    if fails == "neither":
        assert job["state"] == "done"
    else:
        assert "the database refused [redacted]" in job["error"]
    assert_none_is_served(client, job)
    for file in Path("records").rglob("*"):
        if file.is_file():
            assert_no_password(file, file.read_text(errors="replace"))


def test_a_refused_form_comes_back_without_its_passwords(client):
    form = {
        "policy": "policy.py",
        "options": f"size=small\ndb_password={OLD_PASSWORD}",
        "new_settings": "options.db_password=qz8v wx2k",
        "max_p95_ms": 9,
    }
    reply = client.post("/jobs/new", data=form)
    assert reply.status_code == 422 and "size=small\ndb_password=[redacted]" in reply.text
    assert_no_password("the form", reply.text)
