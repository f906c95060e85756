"""The interval of a weighted sum of independent figures, from the interval of each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Bounds = tuple[float, float]


class Term(NamedTuple):
    weight: float
    value: float
    bounds: Bounds


def interval_of_sum(terms: Sequence[Term]) -> Bounds:
    """Newcombe's way: on each side, the distances to the ends add up as squares. Weights must not be negative."""
    total = math.fsum(term.weight * term.value for term in terms)
    below = math.hypot(*(term.weight * (term.value - term.bounds[0]) for term in terms))
    above = math.hypot(*(term.weight * (term.bounds[1] - term.value) for term in terms))
    return total - below, total + above
