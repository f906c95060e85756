"""The page of trends."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

from fastapi import APIRouter, Request, Response

from vlaprof.common.errors import InputError
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.report.lineage import Lineage
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.list_page import LIMIT_LABELS, notes_of_headings, selection_of, typed_values
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.service.selection import Selection
from vlaprof.profiler.service.trend import differences_of, point_name, step_source, trends_of
from vlaprof.profiler.service.trend_lines import jumps_of, lines_of

_MOST_TREND_GROUPS = 6
_MOST_TREND_POINTS = 200
_NO_FILTERS = ("sort", "order", "limit", "offset")
_FILTER_LABELS = {"q": "Search", **LIMIT_LABELS}


@dataclass(frozen=True)
class _Filter:
    key: str
    label: str
    value: str
    choices: list[str]
    """Empty for one that is typed."""


def trend_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/trend")
    def trend(request: Request) -> Response:
        listing = catalogue.listing()
        digests = [digest.changed(summary=digest.summary_today) for digest in listing.digests]
        problem = None
        try:
            selection, candidates = selection_of(request), [each for each in digests if each.status == "complete"]
        except InputError as error:
            selection, candidates, problem = Selection(), [], error.message
        matching = selection.matching(candidates)
        groups = _comparable_groups(matching)
        trends = []
        jumps = []
        for number, newest_first in enumerate(groups):
            lines = lines_of(newest_first[::-1])
            own_jumps = [jump for line in lines for jump in jumps_of(line)]
            jumps += [(jump, differences_of(jump.line, lines)) for jump in own_jumps]
            if number < _MOST_TREND_GROUPS:
                trends += trends_of(lines, own_jumps, {digest.id for digest in newest_first[:_MOST_TREND_POINTS]})
        return page(
            "trend.html",
            422 if problem else 200,
            problem=problem,
            filters=_filters(typed_values(request), devices=sorted({digest.device for digest in digests})),
            jumps=sorted(jumps, key=lambda listed: listed[0].growth, reverse=True),
            trends=trends,
            point_name=point_name,
            step_source=step_source,
            heading_notes=notes_of_headings(matching),
            unjudged=selection.unjudged(candidates),
            limit_labels=LIMIT_LABELS,
            has_several_groups=len(groups) > 1,
            left_out=len(groups[_MOST_TREND_GROUPS:]),
            unread=listing.unread,
        )

    return routes


def _filters(typed: dict[str, str], devices: list[str]) -> list[_Filter]:
    """The search, and every other filter that is set."""
    filters = []
    for key, field in Selection.model_fields.items():
        value = typed.get(key, "")
        if key in _NO_FILTERS or (key != "q" and not value):
            continue
        choices = []
        if key == "device":
            choices = list(dict.fromkeys(["", *devices, value]))
        elif get_origin(field.annotation) is Literal:
            choices = list(get_args(field.annotation))
        label = _FILTER_LABELS.get(key, key.replace("_", " ").capitalize())
        filters.append(_Filter(key, label, value, choices))
    return filters


def _comparable_groups(digests: list[Digest]) -> list[list[Digest]]:
    groups = defaultdict(list)
    for digest in digests:
        groups[digest.conditions, digest.summary.memory_basis].append(digest)
    return list(groups.values())


def trend_search(record: Record) -> str:
    """The words that find the other checkpoints of the record's training run."""
    return Lineage.of(record).run or record.name
