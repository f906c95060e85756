"""Variables, threads, packages and a CPU quota are named by a comparison and a report, and refuse nothing."""

import os
from pathlib import Path

import pytest

from tests.records import WORKLOAD, make_record
from tests.support import QUICK, vlaprof, write_policy
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.record.schema import Host
from vlaprof.profiler.report.html import render_report
from vlaprof.profiler.spec.rules import Rules

USUAL = {"versions": {"torch": "2.8.0"}, "runtime_settings": {"torch_threads": 8}}
LIMITED = Host(system="Linux", cpu="Fake", usable_cores=2, cpu_quota_cores=0.5, memory_bytes=1)


def record(**changes):
    return make_record([20] * 100, **USUAL | changes)


@pytest.mark.parametrize(
    ("changes", "difference", "in_the_report"),
    [
        ({"environment": {"OMP_NUM_THREADS": "1"}}, "OMP_NUM_THREADS (unset → 1)", "OMP_NUM_THREADS=1"),
        ({"runtime_settings": {"torch_threads": 2}}, "torch_threads (8 → 2)", "torch_threads 2"),
        ({"versions": {"torch": "2.9.1"}}, "torch (2.8.0 → 2.9.1)", "torch 2.9.1"),
        ({"versions": {"torch": "2.8.0", "xformers": "1"}}, "only NEW lists (xformers)", "xformers 1"),
        ({"host": LIMITED}, "the CPU quota (none recorded → 0.5 cores)", "a CPU quota of 0.5 cores"),
    ],
)
def test_a_difference_is_named_and_can_be_reproduced(changes, difference, in_the_report):
    explanation = compare(record(), record(**changes), Rules()).explanation
    assert difference in explanation and "alike" not in explanation
    assert in_the_report in render_report([record(**changes)]).partition("To reproduce it")[2]


def test_a_report_says_how_the_runs_under_one_heading_differ():
    page = render_report([record(), record(environment={"OMP_NUM_THREADS": "1"}, host=LIMITED)])
    assert "These runs differ in OMP_NUM_THREADS, the CPU quota." in page


def test_servers_that_cannot_be_looked_into_are_not_called_alike():
    old, new = (record(name=name, workload=WORKLOAD.changed(api="openpi")) for name in "ab")
    explanation = compare(old, new, Rules()).explanation
    assert "cannot be seen" in explanation and "alike" not in explanation


@pytest.mark.slow
def test_the_variables_and_any_imported_package_of_real_runs_are_named():
    write_policy(load="import kernels")
    for version in "12":
        metadata = Path(version, f"fast_kernels-{version}.0.dist-info")
        metadata.mkdir(parents=True)
        (metadata / "RECORD").write_text("kernels.py,,\n")
        Path(version, "kernels.py").touch()
        search_path = f"{Path(version).absolute()}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"
        variables = {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": version}
        assert vlaprof("run", "policy.py", *QUICK, "--out", f"out{version}", env=variables).code == 0
    text = vlaprof("compare", *sorted(Path().glob("out*/*.json"))).text
    assert "They differ in OPENBLAS_NUM_THREADS (1 → 2), fast_kernels (1.0 → 2.0)" in text
