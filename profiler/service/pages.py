"""The pages of records: the list, uploads, trends, and each record's own."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import ValidationError

from vlaprof.common.errors import InputError, VlaprofError
from vlaprof.common.messages import Message, message
from vlaprof.common.validation import explain
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue, Upload
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.lookups import find_record, find_record_path
from vlaprof.profiler.service.rendering import page, render
from vlaprof.profiler.service.selection import Selection
from vlaprof.profiler.service.trend import training_step, trends_of

_MOST_TREND_GROUPS = 6
_MOST_TREND_POINTS = 200
_RECENT_JOBS = 3


@dataclass(frozen=True)
class _UploadOutcome:
    upload: Upload | None = None
    problem: Message | None = None


def page_routes(catalogue: Catalogue, jobs: JobQueue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/")
    def records(request: Request, record: Annotated[list[str] | None, Query()] = None) -> Response:
        selection = _selection(request)
        listing = catalogue.listing()
        matching = selection.matching(listing.digests)
        shown = selection.page_by_conditions(matching)
        shown_ids = {digest.id for digest in shown}
        ticked = record or []
        return page(
            "records.html",
            selection=selection,
            listing=listing,
            total=len(matching),
            digests=shown,
            ticked=ticked,
            ticked_elsewhere=[record_id for record_id in ticked if record_id not in shown_ids],
            devices=sorted({digest.device for digest in listing.digests}),
            jobs=[jobs.shown(job) for job in jobs.store.newest(limit=_RECENT_JOBS)],
        )

    @routes.post("/upload")
    def upload(files: list[UploadFile]) -> Response:
        outcomes = [_keep(catalogue, file) for file in files]
        status_code = 422 if any(outcome.problem for outcome in outcomes) else 200
        return page("uploaded.html", status_code, outcomes=outcomes)

    @routes.get("/trend")
    def trend(request: Request) -> Response:
        selection = _selection(request)
        digests = [digest.changed(summary=digest.summary_today) for digest in catalogue.listing().digests]
        groups = _comparable_groups(selection.matching(digests))
        trends = []
        for newest_first in groups[:_MOST_TREND_GROUPS]:
            oldest_first = list(reversed(newest_first[:_MOST_TREND_POINTS]))
            trends += trends_of(oldest_first)
        return page("trend.html", selection=selection, trends=trends, left_out=len(groups[_MOST_TREND_GROUPS:]))

    # Drawing takes time from the cores that jobs use. The id is in the key because a file may be replaced.
    @lru_cache(maxsize=32)
    def render_record(path: Path, _record_id: str) -> str:
        record = read_record(path, shown_as=path.name)
        has_trace = _trace_of(record, catalogue.folder) is not None
        return render("one_record.html", record=record, trend_words=_trend_search(record), has_trace=has_trace)

    @routes.get("/records/{record_id}")
    def one_record(record_id: str) -> Response:
        return HTMLResponse(render_record(find_record_path(catalogue, record_id), record_id))

    @routes.get("/records/{record_id}/trace")
    def trace(record_id: str) -> Response:
        file = _trace_of(find_record(catalogue, record_id), catalogue.folder)
        if file is None:
            raise HTTPException(404, "The record's trace is not in the records folder.")
        return FileResponse(file, filename=file.name, media_type="application/gzip")

    return routes


def _selection(request: Request) -> Selection:
    """A form sends its empty fields too. A column's heading is a button, whose `by` is a key and an order."""
    given = {key: value for key, value in request.query_params.items() if value.strip()}
    if "by" in given:
        given["sort"], _, given["order"] = given["by"].partition(" ")
    try:
        return Selection.model_validate(given)
    except ValidationError as error:
        raise InputError(message("In the filter, {problems}.", problems=explain(error))) from error


def _keep(catalogue: Catalogue, file: UploadFile) -> _UploadOutcome:
    try:
        return _UploadOutcome(upload=catalogue.add(file.file.read(), file.filename or "The upload"))
    except VlaprofError as error:
        return _UploadOutcome(problem=error.message)


def _comparable_groups(digests: list[Digest]) -> list[list[Digest]]:
    groups = defaultdict(list)
    for digest in digests:
        if digest.status == "complete":
            groups[digest.conditions, digest.summary.memory_basis].append(digest)
    return list(groups.values())


def _trend_search(record: Record) -> str:
    """The words that find the other checkpoints of the record's training run."""
    step = training_step(Digest.of(record))
    if step is None:
        return record.name
    # A run that is known by its folder, and not by the record's name, is searched for by the name.
    run_start = step.run.replace("*", "")[:3]
    if run_start not in record.name:
        return record.name
    return step.run.replace("*", " ")


def _trace_of(record: Record, folder: Path) -> Path | None:
    """An uploaded record may name anything, so only a trace in the records folder is served."""
    if record.breakdown is None or record.breakdown.trace is None:
        return None
    file = folder / Path(record.breakdown.trace).name
    # A name that is too long raises OSError.
    with suppress(OSError):
        if file.name.endswith(".trace.json.gz") and file.is_file():
            return file
    return None
