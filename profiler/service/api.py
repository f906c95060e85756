"""The JSON API."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import BaseModel

from vlaprof.common.errors import InputError, printable
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue, Selection
from vlaprof.profiler.service.job_store import Job, JobRequest, QueueFullError, State
from vlaprof.profiler.service.jobs import JobQueue


class Refusal(BaseModel):
    detail: str | list[dict[str, Any]]


class JobList(BaseModel):
    jobs: list[Job]


class RecordList(BaseModel):
    records: list[Digest]
    total: int
    damaged: dict[str, str]
    """What is wrong with each file that could not be read."""
    unread: int


def _refusals(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Refusal} for code in codes}


def job_routes(jobs: JobQueue) -> APIRouter:
    routes = APIRouter(prefix="/api/jobs", tags=["jobs"], responses=_refusals(401, 403, 422))

    def shown(job: Job | None) -> Job:
        if job is None:
            raise HTTPException(404, "There is no such job.")
        return jobs.shown(job)

    @routes.post("", status_code=202, responses=_refusals(400, 413, 429, 507))
    def submit_job(request: JobRequest) -> Job:
        try:
            return shown(jobs.submit(request))
        except QueueFullError as error:
            raise HTTPException(429, str(error)) from error

    @routes.get("")
    def list_jobs(state: State | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 200) -> JobList:
        """Newest first."""
        return JobList(jobs=[shown(job) for job in jobs.store.newest(state, limit)])

    @routes.get("/{job_id}", responses=_refusals(404))
    def get_job(job_id: str) -> Job:
        return shown(jobs.store.get(job_id))

    @routes.delete("/{job_id}", responses=_refusals(404))
    def cancel_job(job_id: str) -> Job:
        """A running job keeps what it has measured, as an incomplete record. A finished one is left as it is."""
        jobs.cancel(job_id)
        return shown(jobs.store.get(job_id))

    return routes


def record_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(prefix="/api/records", tags=["records"], responses=_refusals(401, 403, 422))
    upload = {
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Record"}}},
        }
    }

    @routes.get("")
    def list_records(selection: Annotated[Selection, Query()]) -> RecordList:
        listing = catalogue.listing()
        matching = selection.matching(listing.digests)
        return RecordList(
            records=selection.page(matching), total=len(matching), damaged=listing.damaged, unread=listing.unread
        )

    @routes.post("", status_code=201, responses={200: {"model": Digest}, **_refusals(413, 507)}, openapi_extra=upload)
    async def upload_record(request: Request, response: Response) -> Digest:
        """The body is the record, or a form with its file. It is verified first. One that is here already gives 200."""
        content = await request.body()
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            async with request.form() as form:
                if len(parts := [part for _, part in form.multi_items()]) != 1:
                    raise InputError("Send one record at a time, as with curl -F file=@RECORD.json.")
                content = parts[0].encode() if isinstance(parts[0], str) else await parts[0].read()
        record, is_new = await run_in_threadpool(catalogue.add, content)
        response.status_code = 201 if is_new else 200
        return Digest.of(record)

    @routes.get("/{record_id}", response_model=Record, responses=_refusals(404))
    def get_record(record_id: str) -> Response:
        """The file, byte for byte."""
        if (path := catalogue.path_of(record_id)) is None:
            raise HTTPException(404, "There is no such record.")
        return FileResponse(path, media_type="application/json", filename=printable(path.name))

    return routes
