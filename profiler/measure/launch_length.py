"""How long a launch is where the user has not said."""

import math

from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS

LEAST_LAUNCHES = 3
LEAST_CHOSEN_REQUESTS = math.ceil(LEAST_SCORED_REQUESTS / LEAST_LAUNCHES)
STOCK_REQUESTS = 500
"""In each launch, where only their number is given, or the server cannot be launched again."""
_MOST_WORTHWHILE_REQUESTS = 500


def worthwhile_requests(startup_s: float, request_s: float) -> int:
    # A slow start is worth more timed requests.
    return min(round(startup_s / 3 / request_s), _MOST_WORTHWHILE_REQUESTS)
