"""The pages of control loops' recordings, which lie in the records folder."""

import hashlib
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response, UploadFile
from fastapi.responses import RedirectResponse

from vlaprof.common.errors import InputError
from vlaprof.control_loop.result import SUFFIX
from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.record.loop_files import MAX_LOOP_BYTES, parse_loop, read_loop
from vlaprof.profiler.service.errors import NoRoomError
from vlaprof.profiler.service.rendering import page

_MOST_LISTED = 100


def loop_routes(folder: Path) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/loops")
    def loops() -> Response:
        files = _newest_first(folder)
        recordings = {}
        problems = []
        for file in files[:_MOST_LISTED]:
            try:
                recordings[file.name] = read_loop(file, shown_as=file.name)
            except InputError as error:
                problems.append(error.message)
        return page("loops.html", recordings=recordings, problems=problems, left_out=len(files[_MOST_LISTED:]))

    @routes.post("/loops")
    def upload(file: UploadFile) -> Response:
        content = file.file.read(MAX_LOOP_BYTES)
        parse_loop(content, file.filename or "The upload")
        name = f"uploaded-{hashlib.sha256(content).hexdigest()[:16]}{SUFFIX}"
        try:
            write_atomically(folder / name, content)
        except OSError as error:
            raise NoRoomError(f"Cannot keep the upload: {str(error.strerror).lower()}.") from error
        return RedirectResponse(f"/loops/{name}", status_code=303)

    @routes.get("/loops/{name}")
    def one_loop(name: str) -> Response:
        for file in _newest_first(folder):
            if file.name == name:
                return page("one_loop.html", recording=read_loop(file, shown_as=name))
        raise HTTPException(404, "There is no such recording in the records folder.")

    return routes


def _newest_first(folder: Path) -> list[Path]:
    written_s = {}
    for file in folder.glob(f"[!.]*{SUFFIX}"):
        with suppress(OSError):
            written_s[file] = file.stat().st_mtime
    return sorted(written_s, key=written_s.__getitem__, reverse=True)
