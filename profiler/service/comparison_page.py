"""The page that holds one record against another, both under today's rules."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import RedirectResponse

from vlaprof.common.errors import InputError
from vlaprof.profiler.compare.comparability import (
    MEMORY_BASIS,
    accepted_differences,
    differences_between,
    excerpts,
    took_turns,
)
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.compare.labels import labels
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.lookups import find_record
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.service.trend import training_step
from vlaprof.profiler.spec.labels import as_label
from vlaprof.profiler.spec.rules import Rules, read_rules

_LONGEST_VALUE = 200
RepeatedParameter = Annotated[list[str] | None, Query()]


def comparison_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/compare")
    def comparison(
        old: str = "",
        new: str = "",
        record: RepeatedParameter = None,
        vary: RepeatedParameter = None,
        tolerance: str = "",
        memory_tolerance: str = "",
        stat: str = "",
        max_action_error: str = "",
        order: str | None = None,
    ) -> Response:
        if not (old and new):
            return _redirect_ticked(catalogue, set(record or []))
        stored = find_record(catalogue, old), find_record(catalogue, new)
        sides = [side.under_todays_rules() for side in stored]
        fields = {
            "tolerance": tolerance,
            "memory_tolerance": memory_tolerance,
            "stat": stat,
            "max_action_error": max_action_error,
        }
        typed = {key: text for key, text in fields.items() if text.strip()}
        has_both_l95 = all(side.summary.latency_p95_ms is not None for side in sides)
        accepted: set[str] = set()
        result = problem = None
        try:
            accepted = accepted_differences(vary or [], *stored)
            rules = read_rules({"vary": vary, **typed})
            if has_both_l95 and differences_between(*stored).keys() <= accepted:
                result = compare(*stored, rules, as_label)
        except InputError as error:
            problem = error.message
        query = {"old": old, "new": new, "vary": sorted(accepted), **typed}

        def link(**changes: Any) -> str:
            return f"/compare?{urlencode(query | changes, doseq=True)}"

        return page(
            "compare.html",
            422 if problem else 200,
            sides=sides,
            signatures=catalogue.signatures_of([old, new]),
            labels=labels(sides),
            result=result,
            problem=problem,
            differences=_differences(*sides),
            query=query,
            usual_tolerance=Rules().tolerance,
            took_turns=took_turns(*stored),
            has_both_l95=has_both_l95,
            order=order,
            link=link,
        )

    return routes


def _redirect_ticked(catalogue: Catalogue, ticked: set[str]) -> Response:
    if len(ticked) != 2:
        raise HTTPException(400, f"Tick two records to compare them. You ticked {len(ticked)}.")
    one, other = (find_record(catalogue, record_id) for record_id in ticked)
    return RedirectResponse(f"/compare?{urlencode(_choose_sides(one, other))}", 303)


def _choose_sides(one: Record, other: Record) -> dict[str, str]:
    """OLD has the lower training step if both are of one run, and otherwise was measured first."""
    one_step = training_step(Digest.of(one))
    other_step = training_step(Digest.of(other))
    if one_step and other_step and one_step.run == other_step.run and one_step.number != other_step.number:
        order = "step"
        one_is_old = one_step.number < other_step.number
    else:
        order = "time"
        one_is_old = one.created <= other.created
    if one_is_old:
        return {"old": one.id, "new": other.id, "order": order}
    return {"old": other.id, "new": one.id, "order": order}


def _differences(old: Record, new: Record) -> dict[str, list[str]]:
    # A run that ended before its timing had yet to learn some of its conditions, which would pass for differences.
    if not old.samples.request_ms or not new.samples.request_ms:
        return {}
    differences = differences_between(old, new) | _difference_of_memory_basis(old, new)
    return {key: excerpts(values, _LONGEST_VALUE) for key, values in differences.items()}


def _difference_of_memory_basis(old: Record, new: Record) -> dict[str, tuple[Any, Any]]:
    old_basis = old.summary.memory_basis
    new_basis = new.summary.memory_basis
    if old_basis and new_basis and old_basis != new_basis:
        return {MEMORY_BASIS: (old_basis, new_basis)}
    return {}
