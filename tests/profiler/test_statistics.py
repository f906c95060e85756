import numpy as np
import pytest

from vlaprof.profiler.record.statistics import p95_interval, percentile


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (19, 19), (20, 19), (60, 57), (200, 190), (501, 476)])
def test_p95_is_by_nearest_rank(count, rank):
    assert percentile(range(count, 0, -1), 95) == rank


def evenly_mixed(count):
    """The ranks 1 to count, in an order that spreads the large ones evenly."""
    return (np.argsort(np.argsort(np.arange(count) * 0.6180339887 % 1)) + 1).tolist()


@pytest.mark.parametrize(
    ("count", "ranks"), [(100, (90, 100)), (200, (184, 197)), (500, (465, 485)), (1000, (936, 964))]
)
def test_independent_samples_get_the_textbook_ranks(count, ranks):
    assert p95_interval(evenly_mixed(count)) == ranks


def test_too_few_samples_have_no_upper_end():
    assert p95_interval(evenly_mixed(58)) == (51, None)
    assert p95_interval([5.0]) == (None, None)
