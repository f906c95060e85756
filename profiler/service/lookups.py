"""Finds the job or the record that a URL names, or answers with 404."""

from pathlib import Path

from fastapi import HTTPException

from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.job import ShownJob
from vlaprof.profiler.service.jobs import JobQueue


def find_job(jobs: JobQueue, job_id: str) -> ShownJob:
    job = jobs.store.get(job_id)
    if job is None:
        raise HTTPException(404, "There is no such job.")
    return jobs.shown(job)


def find_record_path(catalogue: Catalogue, record_id: str) -> Path:
    path = catalogue.path_of(record_id)
    if path is None:
        raise HTTPException(404, "There is no such record.")
    return path


def find_record(catalogue: Catalogue, record_id: str) -> Record:
    path = find_record_path(catalogue, record_id)
    return read_record(path, shown_as=path.name)
