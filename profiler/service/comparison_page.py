"""The page that holds one record against another, both under today's rules."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import RedirectResponse

from vlaprof.profiler.compare.comparability import MEMORY_BASIS, accepted_differences, differences_between, took_turns
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.lookups import find_record
from vlaprof.profiler.service.rendering import page
from vlaprof.profiler.service.trend import training_step
from vlaprof.profiler.spec.labels import as_label
from vlaprof.profiler.spec.rules import read_rules

RepeatedParameter = Annotated[list[str] | None, Query()]


def comparison_routes(catalogue: Catalogue) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/compare")
    def comparison(
        old: str = "",
        new: str = "",
        record: RepeatedParameter = None,
        vary: RepeatedParameter = None,
        tolerance: str = "5",
        memory_tolerance: str = "",
        stat: str = "p95",
        max_action_error: str | None = None,
        order: str | None = None,
    ) -> Response:
        if not (old and new):
            return _redirect_ticked(catalogue, set(record or []))
        stored_old = find_record(catalogue, old)
        stored_new = find_record(catalogue, new)
        limits = {"memory_tolerance": memory_tolerance.strip() or None, "max_action_error": max_action_error}
        rules = read_rules({"vary": vary, "tolerance": tolerance, "stat": stat, **limits})
        sides = [stored_old.under_todays_rules(), stored_new.under_todays_rules()]
        accepted = accepted_differences(rules.vary, stored_old, stored_new)
        differences = differences_between(stored_old, stored_new)
        without_l95 = [side for side in sides if side.summary.latency_p95_ms is None]
        result = None
        if not without_l95 and differences.keys() <= accepted:
            result = compare(stored_old, stored_new, rules, as_label)

        query = {"old": old, "new": new, "vary": sorted(accepted), "tolerance": tolerance, "stat": stat}
        query |= {key: limit for key, limit in limits.items() if limit is not None}

        def link(**changes: Any) -> str:
            return f"/compare?{urlencode(query | changes, doseq=True)}"

        return page(
            "compare.html",
            sides=sides,
            result=result,
            differences=differences | _difference_of_memory_basis(*sides),
            without_l95=without_l95,
            query=query,
            took_turns=took_turns(stored_old, stored_new),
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
    """OLD has the lower training step if both have one, and otherwise was measured first."""
    one_step = training_step(Digest.of(one))
    other_step = training_step(Digest.of(other))
    if one_step and other_step and one_step.number != other_step.number:
        order = "step"
        one_is_old = one_step.number < other_step.number
    else:
        order = "time"
        one_is_old = one.created <= other.created
    if one_is_old:
        return {"old": one.id, "new": other.id, "order": order}
    return {"old": other.id, "new": one.id, "order": order}


def _difference_of_memory_basis(old: Record, new: Record) -> dict[str, tuple[Any, Any]]:
    old_basis = old.summary.memory_basis
    new_basis = new.summary.memory_basis
    if old_basis and new_basis and old_basis != new_basis:
        return {MEMORY_BASIS: (old_basis, new_basis)}
    return {}
