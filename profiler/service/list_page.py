"""The list of records."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, message
from vlaprof.common.sorting import natural_order
from vlaprof.common.validation import explain
from vlaprof.profiler.compare.labels import heading_notes, row_notes
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.rendering import page, render
from vlaprof.profiler.service.selection import Selection

LIMIT_LABELS = {"max_p95_ms": "L95 at most, ms", "max_memory_gib": "Fits in, GiB", "min_d": "D at least"}
_RECENT_JOBS = 3


def list_routes(catalogue: Catalogue, jobs: JobQueue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/")
    def records(request: Request, record: Annotated[list[str] | None, Query()] = None) -> Response:
        typed = typed_values(request)
        listing = catalogue.listing()
        problem = None
        try:
            selection, candidates = selection_of(request), listing.digests
        except InputError as error:
            selection, candidates, problem = Selection(), [], error.message
        matching = selection.matching(candidates)
        if selection.offset >= len(matching):
            selection = selection.model_copy(update={"offset": 0})
        is_sorted = "sort" in selection.model_fields_set
        shown = selection.page(matching) if is_sorted else selection.page_by_conditions(matching)
        ticked = set(record or [])
        elsewhere_ids = ticked - {digest.id for digest in shown}
        return page(
            "records.html",
            422 if problem else 200,
            problem=problem,
            typed=typed,
            limit_labels=LIMIT_LABELS,
            selection=selection,
            is_sorted=is_sorted,
            listing=listing,
            total=len(matching),
            unjudged=selection.unjudged(candidates),
            fitting_without_loading=selection.count_fitting_without_loading(matching),
            digests=shown,
            signatures=catalogue.signatures_of(digest.id for digest in shown),
            heading_notes=notes_of_headings(matching),
            row_notes=notes_of_rows(shown),
            ticked=ticked,
            ticked_elsewhere=_with_notes([digest for digest in listing.digests if digest.id in elsewhere_ids]),
            names=sorted({digest.name for digest in listing.digests}, key=lambda name: natural_order(name.casefold())),
            devices=sorted({digest.device for digest in listing.digests}),
            jobs=[jobs.shown(job) for job in jobs.store.newest(limit=_RECENT_JOBS)],
        )

    return routes


def notes_of_headings(digests: Sequence[Digest]) -> dict[str, str]:
    """By a record's id: what tells its group from another with the same device and workload in its heading."""
    examples = {(digest.conditions, digest.workload): digest for digest in digests}
    headings = [f"{digest.device} {digest.workload}" for digest in examples.values()]
    notes = dict(zip(examples, heading_notes(headings, [digest.traits for digest in examples.values()]), strict=True))
    return {digest.id: notes[digest.conditions, digest.workload] for digest in digests}


def notes_of_rows(digests: Sequence[Digest]) -> dict[str, str]:
    """By a record's id: what tells its row from another of its group that reads the same."""
    texts = [f"{each.conditions} {each.name} {render('record_details.html', digest=each)}" for each in digests]
    return {digest.id: note for digest, note in zip(digests, row_notes(texts, digests), strict=True)}


def _with_notes(digests: Sequence[Digest]) -> list[tuple[Digest, str]]:
    return list(zip(digests, row_notes([digest.name for digest in digests], digests), strict=True))


def selection_of(request: Request) -> Selection:
    try:
        return Selection.model_validate(typed_values(request))
    except ValidationError as error:
        problems = explain(error, Selection.model_fields, keys_are_settings=True)
        raise InputError(_as_the_filter_names_them(problems)) from error


def _as_the_filter_names_them(problems: Message) -> Message:
    text = problems.spelled(lambda key: f"“{LIMIT_LABELS.get(key, key)}”")
    return message("In the filter, {problems}.", problems=text)


def typed_values(request: Request) -> dict[str, str]:
    """A form sends its empty fields too. A column's heading is a button, whose `by` is a key and an order."""
    typed = {key: value for key, value in request.query_params.items() if value.strip()}
    if typed.get("by") == "group":
        typed.pop("sort", None)
        typed.pop("order", None)
    elif "by" in typed:
        typed["sort"], _, typed["order"] = typed["by"].partition(" ")
    return typed
