"""What Prometheus is given."""

from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.profiler.service.client import ON_CPU, samples
from tests.records import make_record, on_day, save_record
from tests.support import QUICK, service, vlaprof, write_policy
from vlaprof.profiler.metrics import MOST_SERIES, ResultCollector
from vlaprof.profiler.report.digest import Digest


@pytest.fixture(autouse=True)
def policies():
    Path("policies").mkdir()
    write_policy(name="policies/plain.py")
    write_policy(name="policies/broken.py", load="1 / 0")


def test_metrics_have_the_latest_complete_result_in_base_units_and_no_absent_figure():
    save_record(make_record([100] * 200, created=on_day(1)))
    save_record(make_record([200] * 200, created=on_day(2), limits={"max_p95_ms": 150}))
    save_record(make_record([900] * 200, created=on_day(3), status="incomplete", fault="Crashed."))
    save_record(make_record([50] * 20, name='few "\n\\'))
    with service(*ON_CPU) as client:
        found = samples(client)
    expected = {
        "latency_p95_seconds": 0.2,
        "latency_p95_high_seconds": 0.2,
        "previous_latency_p95_seconds": 0.1,
        "peak_memory_bytes": 14.4 * 2**30,
        "weights_bytes": 7.766e9,
        "d_score": 61.4930,
        "unmet_budgets": 1,
        "failed_checks": 0,
        "measured_timestamp_seconds": on_day(2).timestamp(),
    }
    assert {key: found[f"vlaprof_{key}", "policy"] for key in expected} == pytest.approx(expected)
    few = {metric for metric, name in found if name == 'few "\n\\'}
    assert "vlaprof_weights_bytes" in few and not [metric for metric in few if "latency" in metric or "score" in metric]


def test_no_label_grows_without_bound():
    digest = Digest.of(make_record([1]))
    collector = ResultCollector(digest.model_copy(update={"name": "x" * 500 + str(n)}) for n in range(MOST_SERIES + 7))
    names = {sample.labels["name"] for sample in next(collector.collect()).samples}
    assert (len(names), collector.omitted) == (MOST_SERIES, 7) and max(map(len, names)) < 120


@pytest.mark.slow
def test_run_writes_a_file_for_node_exporter():
    result = vlaprof("run", "policies/plain.py", *QUICK, "--prometheus-file", "node/plain.prom", "--json")
    written = Path("node/plain.prom").read_text()
    families = {family.name: family.samples[0].value for family in text_string_to_metric_families(written)}
    assert families["vlaprof_peak_memory_bytes"] == result.json["summary"]["peak_memory_gib"] * 2**30
    assert "vlaprof_weights_bytes" not in families
    assert vlaprof("run", "policies/broken.py", *QUICK, "--prometheus-file", "node/plain.prom").code == 3
    assert Path("node/plain.prom").read_text() == written
    assert vlaprof("run", "policies/plain.py", *QUICK, "--prometheus-file", "policies/plain.py/x.prom").code == 2
