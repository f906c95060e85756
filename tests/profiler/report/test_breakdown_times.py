"""Nothing in a breakdown is shown as longer than its request, whichever release measured it."""

import pytest

from tests.support import ROOT, vlaprof
from vlaprof.profiler.report import breakdown_words
from vlaprof.protocols.breakdown import Breakdown, GpuActivity, ModuleTime, Operator, Part

UNSCALED = Breakdown(
    request_ms=29.6,
    unprofiled_ms=21.2,
    overhead_share=-0.02,
    parts=[Part(path="head", calls=1, ms=28, bound="compute", lower_bound_ms=25)],
    between_parts_ms=1.6,
    modules=[ModuleTime(path="head", calls=1, ms=28)],
    outside_modules_ms=1.6,
)


def operators(*times_ms):
    return [Operator(name=f"op{place}", calls=1, ms=ms) for place, ms in enumerate(times_ms)]


def test_an_older_records_parts_are_shown_at_its_median():
    _, head, rest = breakdown_words.parts(UNSCALED)
    assert (head[1], head[-1], rest[1]) == ("20.1", "20.1", "1.15")
    assert breakdown_words.modules(UNSCALED)[1][2] == "20.1"
    assert next(breakdown_words.remarks(UNSCALED)) == (
        "The parts add up to 21.2 ms, the server's median time for a timed request. "
        "They are scaled from later, watched requests of 29.6 ms."
    )


@pytest.mark.parametrize(("times_ms", "shown"), [((54, 1), "–"), ((15, 14), "–"), ((15, 6), "15.0")])
def test_operators_that_cannot_fit_in_a_request_have_no_times(times_ms, shown):
    breakdown = UNSCALED.changed(operators=operators(*times_ms))
    assert breakdown_words.operators(breakdown, breakdown.operators, "")[1] == ["op0", "1", shown]
    said = " ".join(breakdown_words.remarks(breakdown))
    assert ("op0, op1." in said) == ("are left out" in said) == (shown == "–")


@pytest.mark.parametrize(("times_ms", "shown"), [((54, 1), "–"), ((15, 14), "15.0")])
def test_kernels_may_overlap_but_none_outlasts_a_request(times_ms, shown):
    kernels = operators(*times_ms)
    gpu = GpuActivity(kernels=2, graph_launches=0, busy_ms=20, idle_share=0, top_kernels=kernels, copies=[], waits=0)
    assert breakdown_words.operators(UNSCALED.changed(gpu=gpu), kernels, "")[1][2] == shown


def test_a_released_record_whose_operator_outlasts_its_request():
    said = " ".join(vlaprof("show", ROOT / "tests/released/format-2/records/breakdown.json").out.split())
    assert "aten::_to_copy, aten::addmm" in said and "0.151" not in said and "overhead" not in said
