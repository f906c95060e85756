"""Each record's own page, and uploads."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response, UploadFile
from fastapi.responses import FileResponse, HTMLResponse

from vlaprof.common.errors import VlaprofError
from vlaprof.common.messages import Message, message
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import SignatureCheck
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.service.catalogue import Catalogue, Upload
from vlaprof.profiler.service.lookups import find_record, find_record_path
from vlaprof.profiler.service.rendering import page, render
from vlaprof.profiler.service.trend_page import trend_search
from vlaprof.profiler.service.uploads import UploadedFile, sort_files


@dataclass(frozen=True)
class _UploadOutcome:
    upload: Upload | None = None
    problem: Message | None = None


def record_page_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post("/upload")
    def upload(files: list[UploadFile]) -> Response:
        found = sort_files([UploadedFile(file.filename or "The upload", file.file.read()) for file in files])
        outcomes = [_keep(catalogue, file, signature) for file, signature in found.records]
        for stray in found.stray_signatures:
            problem = message("{name} is a signature. Choose it together with its record.", name=stray.name)
            outcomes.append(_UploadOutcome(problem=problem))
        status_code = 422 if any(outcome.problem for outcome in outcomes) else 200
        return page("uploaded.html", status_code, outcomes=outcomes)

    # Drawing takes time from the cores that jobs use. The id is in the key because a file may be replaced.
    @lru_cache(maxsize=32)
    def render_record(path: Path, _record_id: str, signature: SignatureCheck) -> str:
        record = read_record(path, shown_as=path.name)
        has_trace = _trace_of(record, catalogue.folder) is not None
        return render(
            "one_record.html",
            record=record,
            trend_words=trend_search(record),
            has_trace=has_trace,
            signature_of=lambda _: signature,
        )

    @routes.get("/records/{record_id}")
    def one_record(record_id: str) -> Response:
        path = find_record_path(catalogue, record_id)
        return HTMLResponse(render_record(path, record_id, catalogue.signatures.of_file(path)))

    @routes.get("/records/{record_id}/trace")
    def trace(record_id: str) -> Response:
        file = _trace_of(find_record(catalogue, record_id), catalogue.folder)
        if file is None:
            raise HTTPException(404, "The record's trace is not in the records folder.")
        return FileResponse(file, filename=file.name, media_type="application/gzip")

    return routes


def _keep(catalogue: Catalogue, file: UploadedFile, signature: bytes | None) -> _UploadOutcome:
    try:
        return _UploadOutcome(upload=catalogue.add(file.content, file.name, signature))
    except VlaprofError as error:
        return _UploadOutcome(problem=error.message)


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
