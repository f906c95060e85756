"""The JSON API."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import BaseModel

from vlaprof.common.errors import InputError, printable
from vlaprof.common.messages import as_key
from vlaprof.profiler.record.files import SIGNATURE_START, read_signature, signature_path
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import SignatureCheck
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.job import Job, JobRequest, State
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.lookups import find_job, find_record_path
from vlaprof.profiler.service.refusals import read_form
from vlaprof.profiler.service.selection import Selection
from vlaprof.profiler.service.uploads import UploadedFile, sort_files


class Refusal(BaseModel):
    detail: str | list[dict[str, Any]]


class JobList(BaseModel):
    jobs: list[Job]


class UnjudgedRecords(BaseModel):
    limit: str
    count: int
    reason: str


class RecordList(BaseModel):
    records: list[Digest]
    total: int
    unjudged: list[UnjudgedRecords]
    """Those that are left out only because they lack the figure for a limit."""
    fitting_without_loading: int
    """How many of the total meet `max_memory_gib` by M alone, since their loading was not seen."""
    damaged: dict[str, str]
    """What is wrong with each file that could not be read."""
    unread: int


class UploadedRecord(Digest):
    signature: SignatureCheck
    """Of the copy that the service gives out now."""


def _refusals(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Refusal} for code in codes}


def job_routes(jobs: JobQueue) -> APIRouter:
    routes = APIRouter(prefix="/api/jobs", tags=["jobs"], responses=_refusals(401, 403, 422))

    @routes.post("", status_code=202, responses=_refusals(400, 413, 429, 507))
    def submit_job(request: JobRequest) -> Job:
        return Job.of(jobs.shown(jobs.submit(request)))

    @routes.get("")
    def list_jobs(state: State | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 200) -> JobList:
        """Newest first."""
        return JobList(jobs=[Job.of(jobs.shown(job)) for job in jobs.store.newest(state, limit)])

    @routes.get("/{job_id}", responses=_refusals(404))
    def get_job(job_id: str) -> Job:
        return Job.of(find_job(jobs, job_id))

    @routes.delete("/{job_id}", responses=_refusals(404))
    def cancel_job(job_id: str) -> Job:
        """A running job keeps what it has measured, as an incomplete record. A finished one is left as it is."""
        jobs.cancel(job_id)
        return Job.of(find_job(jobs, job_id))

    return routes


def record_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(prefix="/api/records", tags=["records"], responses=_refusals(401, 403, 422))
    upload_body = {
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
            records=selection.page(matching),
            total=len(matching),
            unjudged=[
                UnjudgedRecords(limit=each.limit, count=each.count, reason=printable(each.reason.spelled(as_key)))
                for each in selection.unjudged(listing.digests)
            ],
            fitting_without_loading=selection.count_fitting_without_loading(matching),
            damaged=listing.damaged,
            unread=listing.unread,
        )

    @routes.post(
        "",
        status_code=201,
        responses={200: {"model": UploadedRecord}, **_refusals(413, 507)},
        openapi_extra=upload_body,
    )
    async def upload_record(request: Request, response: Response) -> UploadedRecord:
        """The body is the record, or a form with its file and its .sig file. One that is here already gives 200."""
        content, signature = await _record_and_signature(request)
        upload = await run_in_threadpool(catalogue.add, content, signature=signature)
        response.status_code = 201 if upload.is_new else 200
        return UploadedRecord(**dict(upload.digest), signature=upload.signature)

    @routes.get("/{record_id}", response_model=Record, responses=_refusals(404))
    def get_record(record_id: str) -> Response:
        """The file, byte for byte."""
        path = find_record_path(catalogue, record_id)
        return FileResponse(path, media_type="application/json", filename=printable(path.name))

    @routes.get("/{record_id}/signature", response_class=FileResponse, responses=_refusals(404))
    def get_signature(record_id: str) -> Response:
        """The record's .sig file, byte for byte."""
        path = find_record_path(catalogue, record_id)
        if not (read_signature(path) or b"").startswith(SIGNATURE_START):
            raise HTTPException(404, "The record is not signed.")
        file = signature_path(path)
        # A browser would add .txt to the name of a text.
        return FileResponse(file, media_type="application/octet-stream", filename=printable(file.name))

    return routes


async def _record_and_signature(request: Request) -> tuple[bytes, bytes | None]:
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return await request.body(), None
    form = await read_form(request)
    files = []
    try:
        for _, part in form.multi_items():
            if isinstance(part, str):
                files.append(UploadedFile("", printable(part).encode()))
            else:
                files.append(UploadedFile(part.filename or "", await part.read()))
    finally:
        await form.close()
    found = sort_files(files)
    if len(found.records) != 1 or len(files) > 2:
        raise InputError("Send one record at a time, as with curl -F file=@RECORD.json -F signature=@RECORD.json.sig.")
    record, signature = found.records[0]
    return record.content, signature
