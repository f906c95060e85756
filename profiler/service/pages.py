"""The pages of records: the list, one record, a comparison, and trends."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from pydantic import ValidationError

from vlaprof.common.errors import InputError, VlaprofError
from vlaprof.common.validation import explain
from vlaprof.profiler.compare.comparability import MEMORY_BASIS, differences_between, read_names
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue, Selection
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.rendering import page, render
from vlaprof.profiler.service.trend import training_step, trends_of
from vlaprof.profiler.spec.rules import read_rules

_MOST_GROUPS, _MOST_TREND_POINTS, _RECENT_JOBS = 6, 200, 3
Many = Annotated[list[str] | None, Query()]


def page_routes(catalogue: Catalogue, jobs: JobQueue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    def path_of(record_id: str) -> Path:
        if (path := catalogue.path_of(record_id)) is None:
            raise HTTPException(404, "There is no such record.")
        return path

    @routes.get("/")
    def records(request: Request, record: Many = None) -> Response:
        selection, listing = _selection(request), catalogue.listing()
        matching = selection.matching(listing.digests)
        shown = selection.page(matching, in_groups=True)
        return page(
            "records.html",
            selection=selection,
            listing=listing,
            total=len(matching),
            digests=shown,
            ticked=record or [],
            ticked_elsewhere=[each for each in record or [] if each not in {digest.id for digest in shown}],
            devices=sorted({digest.device for digest in listing.digests}),
            jobs=[jobs.shown(job) for job in jobs.store.newest(limit=_RECENT_JOBS)],
        )

    @routes.post("/upload")
    def upload(files: list[UploadFile]) -> Response:
        outcomes: list[tuple[str | None, Record | None, str]] = []
        for file in files:
            try:
                kept, is_new = catalogue.add(file.file.read(), file.filename or "The upload")
                outcomes.append(
                    (file.filename, kept, "is verified, and kept." if is_new else "is verified, and was here already.")
                )
            except VlaprofError as error:
                outcomes.append((file.filename, None, str(error)))
        return page("uploaded.html", 200 if all(kept for _, kept, _ in outcomes) else 422, outcomes=outcomes)

    @routes.get("/trend")
    def trend(request: Request) -> Response:
        selection, groups = _selection(request), defaultdict(list)
        for digest in selection.matching(catalogue.listing().digests):
            if digest.status == "complete":
                groups[digest.conditions, digest.summary.memory_basis].append(digest)
        newest = [digests[:_MOST_TREND_POINTS][::-1] for digests in list(groups.values())[:_MOST_GROUPS]]
        trends = [each for digests in newest for each in trends_of(digests)]
        return page("trend.html", selection=selection, trends=trends, left_out=max(0, len(groups) - _MOST_GROUPS))

    # Drawing takes time from the cores that jobs use, and a record never changes.
    @lru_cache(maxsize=32)
    def render_record(path: Path, _record_id: str) -> str:
        record = read_record(path)
        run = training_step(Digest.of(record))
        words = run[0].replace("*", " ") if run and run[0].replace("*", "")[:3] in record.name else record.name
        return render("one_record.html", record=record, trend_words=words, has_trace=bool(_trace_of(record, path)))

    @routes.get("/records/{record_id}")
    def one_record(record_id: str) -> Response:
        return HTMLResponse(render_record(path_of(record_id), record_id))

    @routes.get("/records/{record_id}/trace")
    def trace(record_id: str) -> Response:
        if not (file := _trace_of(read_record(path := path_of(record_id)), path)):
            raise HTTPException(404, "The record's trace is not in the records folder.")
        return FileResponse(file, filename=file.name, media_type="application/gzip")

    @routes.get("/compare")
    def comparison(
        request: Request,
        old: str = "",
        new: str = "",
        record: Many = None,
        vary: Many = None,
        tolerance: str = "5",
        stat: str = "p95",
        max_action_error: str | None = None,
    ) -> Response:
        if not (old and new):
            if len(ticked := set(record or [])) != 2:
                raise HTTPException(400, f"Tick two records to compare them. You ticked {len(ticked)}.")
            return RedirectResponse(
                f"/compare?{urlencode(_in_order([read_record(path_of(each)) for each in ticked]))}", 303
            )
        sides, rules = (
            [read_record(path_of(each)) for each in (old, new)],
            read_rules({"vary": vary, "tolerance": tolerance, "stat": stat, "max_action_error": max_action_error}),
        )
        waived, differences = read_names(rules.vary, sides[0]), differences_between(*sides)
        bases = sides[0].summary.memory_basis, sides[1].summary.memory_basis
        without_l95 = [each for each in sides if each.summary.latency_p95_ms is None]
        is_open = not without_l95 and differences.keys() <= waived
        query = {"old": old, "new": new, "vary": sorted(waived), "tolerance": tolerance, "stat": stat}
        return page(
            "compare.html",
            sides=sides,
            result=compare(sides[0], sides[1], rules) if is_open else None,
            differences=differences | ({MEMORY_BASIS: bases} if all(bases) and bases[0] != bases[1] else {}),
            without_l95=without_l95,
            query=query,
            order=request.query_params.get("order"),
            link=lambda **changes: f"/compare?{urlencode(query | changes, doseq=True)}",
        )

    return routes


def _selection(request: Request) -> Selection:
    """A form sends its empty fields too. A column's heading is a button, whose `by` is a key and an order."""
    given = {key: value for key, value in request.query_params.items() if value.strip()}
    if "by" in given:
        given["sort"], _, given["order"] = given["by"].partition(" ")
    try:
        return Selection.model_validate(given)
    except ValidationError as error:
        raise InputError(f"In the filter, {explain(error)}.") from error


def _in_order(records: list[Record]) -> dict[str, str]:
    steps = [training_step(Digest.of(record)) for record in records]
    if steps[0] and steps[1] and steps[0][1] != steps[1][1]:
        old, new = records if steps[0][1] < steps[1][1] else records[::-1]
        return {"old": old.id, "new": new.id, "order": "step"}
    old, new = sorted(records, key=lambda each: each.created)
    return {"old": old.id, "new": new.id, "order": "time"}


def _trace_of(record: Record, path: Path) -> Path | None:
    """An uploaded record may name anything, so only a trace in the same folder is served."""
    file = path.parent / Path((record.breakdown and record.breakdown.trace) or "").name
    return file if file.name.endswith(".trace.json.gz") and file.is_file() else None
