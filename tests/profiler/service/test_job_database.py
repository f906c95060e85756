"""The job databases of earlier releases are upgraded whole, or not at all."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.profiler.service.client import ON_CPU, text
from tests.support import ROOT, service
from vlaprof.common.errors import InputError
from vlaprof.profiler.service.job_store import JobStore

DATABASE = Path("records/.service/jobs.sqlite3")


def copy_released(version):
    DATABASE.parent.mkdir(parents=True)
    shutil.copyfile(ROOT / f"tests/released/format-{version}/jobs.sqlite3", DATABASE)


def execute(statement):
    with closing(sqlite3.connect(DATABASE)) as database, database:
        return [row[0] for row in database.execute(statement)]


@pytest.mark.parametrize("version", [1, 2])
def test_every_job_is_upgraded_with_its_error_as_it_was(version):
    copy_released(version)
    before = [json.loads(job) for job in execute("SELECT job FROM jobs ORDER BY number DESC")]
    JobStore(DATABASE)
    assert execute("PRAGMA user_version") == [3]
    for old, job in zip(before, JobStore(DATABASE).newest(), strict=True):
        assert (job.id, job.state, job.record_id) == (old["id"], old["state"], old["record_id"])
        assert (str(job.error) if job.error else None) == old["error"]
        assert job.has_warnings == (job.result == "Within budget, with 1 warning")


def test_a_database_with_a_damaged_job_is_left_as_it_was():
    copy_released(2)
    execute("UPDATE jobs SET job = '{' WHERE number = 5")
    before = DATABASE.read_bytes()
    with pytest.raises(InputError, match="the job bc186016455b6dd6 is damaged"):
        JobStore(DATABASE)
    assert DATABASE.read_bytes() == before


@pytest.mark.slow
def test_a_queued_comparison_with_a_budget_fails_and_names_it_as_each_reader_knows_it():
    copy_released(2)
    Path("policies").mkdir()
    with service(*ON_CPU) as client:
        job = client.get("/api/jobs/77b628c67c611e51").json()
        assert (job["state"], job["exit_code"]) == ("failed", 2) and "cannot take `max_p95_ms`" in job["error"]
        for path in (f"/jobs/{job['id']}", "/jobs?q=latency+budget", "/"):
            assert "cannot take “Latency budget”" in text(client.get(path))
