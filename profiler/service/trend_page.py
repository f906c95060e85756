"""The page of trends."""

from collections import defaultdict

from fastapi import APIRouter, Request, Response

from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.list_page import selection_of
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.service.trend import training_step, trends_of

_MOST_TREND_GROUPS = 6
_MOST_TREND_POINTS = 200


def trend_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/trend")
    def trend(request: Request) -> Response:
        selection = selection_of(request)
        digests = [digest.changed(summary=digest.summary_today) for digest in catalogue.listing().digests]
        groups = _comparable_groups(selection.matching(digests))
        trends = []
        for newest_first in groups[:_MOST_TREND_GROUPS]:
            oldest_first = list(reversed(newest_first[:_MOST_TREND_POINTS]))
            trends += trends_of(oldest_first)
        return page("trend.html", selection=selection, trends=trends, left_out=len(groups[_MOST_TREND_GROUPS:]))

    return routes


def _comparable_groups(digests: list[Digest]) -> list[list[Digest]]:
    groups = defaultdict(list)
    for digest in digests:
        if digest.status == "complete":
            groups[digest.conditions, digest.summary.memory_basis].append(digest)
    return list(groups.values())


def trend_search(record: Record) -> str:
    """The words that find the other checkpoints of the record's training run."""
    step = training_step(Digest.of(record))
    if step is None:
        return record.name
    # A run that is known by its folder, and not by the record's name, is searched for by the name.
    run_start = step.run.replace("*", "")[:3]
    if run_start not in record.name:
        return record.name
    return step.run.replace("*", " ")
