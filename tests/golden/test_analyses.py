"""An analysis that changes needs a new `rules_version`, or the records that it has sealed would fail `verify`."""

import json

import pytest

from tests.golden.cases import GOLDEN, analyses
from vlaprof.profiler.record import cadence, statistics
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.checks import machine, memory, timing
from vlaprof.profiler.record.checks.table import RULES
from vlaprof.profiler.record.verification import is_same_figure

STORED = json.loads(GOLDEN.read_text())


def changed_cases():
    return [name for name, analysis in analyses().items() if not is_same_figure(analysis, STORED.get(name))]


def test_todays_rules_give_the_golden_analyses():
    assert STORED["rules_version"] == RULES_VERSION, "Run `make golden`, to write the analyses of the new rules."
    assert not changed_cases(), "Raise RULES_VERSION if an analysis was meant to change, then run `make golden`."


def test_every_check_finds_fault_with_some_golden_case():
    cases = [case for name, case in STORED.items() if name != "rules_version"]
    for name, rule in RULES.items():
        statuses = {case["checks"].get(name, "").partition(" ")[0] for case in cases}
        assert statuses & ({"fail"} if rule.withholds else {"warn", "fail"}), f"Add a case for {name} to cases.py."


@pytest.mark.parametrize(
    ("module", "threshold"),
    [
        (timing, "_DRIFT_SHARE"),
        (timing, "_STANDING_OUT_FACTOR"),
        (machine, "_BUSY_HOST_CORES"),
        (memory, "_OTHER_POOL_SHARE"),
        (cadence, "_LATE_SHARE"),
        (statistics, "_TAIL"),
    ],
)
@pytest.mark.slow
def test_a_threshold_that_moves_by_a_fifth_is_noticed(monkeypatch, module, threshold):
    monkeypatch.setattr(module, threshold, 0.8 * getattr(module, threshold))
    assert changed_cases()
