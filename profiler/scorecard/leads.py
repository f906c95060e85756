"""Whether a unit leads the others on a profile's total."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from vlaprof.profiler.scorecard.scores import ScoredUnit
from vlaprof.profiler.scorecard.units import DIMENSIONS

LEAST_LEAD_POINTS = 1
"""The intervals leave out other training seeds and other days, so a smaller lead is not called one."""


class Lead(BaseModel):
    """Among the units whose totals can be compared. Units are given by their ids."""

    profile: str
    group: str | None
    highest: str
    second: str | None
    too_close_to_tell: list[str]
    """Those that the highest is not shown to beat."""
    is_clear: bool


@dataclass(frozen=True)
class _Total:
    unit_id: str
    points: float
    low: float
    high: float


def find_leads(units: Sequence[ScoredUnit], profiles: Mapping[str, tuple[float, ...]]) -> list[Lead]:
    leads = []
    for profile, weights in profiles.items():
        weighs_p = weights[DIMENSIONS.index("P")] > 0
        for group, totals in _totals_by_group(units, profile, weighs_p).items():
            first, *others = sorted(totals, key=lambda total: total.points, reverse=True)
            close = [other.unit_id for other in others if not _is_shown_to_beat(first, other)]
            lead = Lead(
                profile=profile,
                group=group,
                highest=first.unit_id,
                second=others[0].unit_id if others else None,
                too_close_to_tell=close,
                is_clear=bool(others) and not close,
            )
            leads.append(lead)
    return leads


def _totals_by_group(units: Sequence[ScoredUnit], profile: str, weighs_p: bool) -> dict[str | None, list[_Total]]:
    """Totals that include P compare only within a group."""
    groups: dict[str | None, list[_Total]] = defaultdict(list)
    for unit in units:
        points, bounds = unit.total[profile], unit.total_intervals[profile]
        if points is not None and bounds is not None:
            groups[unit.p_group if weighs_p else None].append(_Total(unit.id, points, *bounds))
    return groups


def _is_shown_to_beat(first: _Total, other: _Total) -> bool:
    lead = round(first.points - other.points, 9)
    uncertainty = math.hypot(first.points - first.low, other.high - other.points)
    return lead >= LEAST_LEAD_POINTS and lead > uncertainty
