"""The list of records."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.common.validation import explain
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.service.selection import Selection

_RECENT_JOBS = 3


def list_routes(catalogue: Catalogue, jobs: JobQueue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/")
    def records(request: Request, record: Annotated[list[str] | None, Query()] = None) -> Response:
        selection = selection_of(request)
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

    return routes


def selection_of(request: Request) -> Selection:
    """A form sends its empty fields too. A column's heading is a button, whose `by` is a key and an order."""
    given = {key: value for key, value in request.query_params.items() if value.strip()}
    if "by" in given:
        given["sort"], _, given["order"] = given["by"].partition(" ")
    try:
        return Selection.model_validate(given)
    except ValidationError as error:
        raise InputError(message("In the filter, {problems}.", problems=explain(error))) from error
