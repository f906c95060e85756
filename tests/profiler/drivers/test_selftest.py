"""`vlaprof selftest`. A busy host may fail its cases of time, so those are checked only from below."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.driver import Card
from tests.fakes.gpu_run import POLICY
from tests.records import make_record
from tests.support import ROOT, vlaprof
from vlaprof.profiler.drivers import selftest
from vlaprof.profiler.measure.memory.attribution import attribute, polled_share_bytes
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.store import read_record

EXACT = {"known_weights", "known_allocation", "load_peak", "brief_spike"}


def replay(folder):
    """Today's code must draw from the driver's readings the figures that passed when they were taken."""
    launches = [read_record(path).samples.launches[0] for path in folder.glob("*-*.json")]
    assert len(launches) == 9
    for launch in launches:
        for span in (launch.load_memory, launch.memory):
            found = attribute(span.driver, span.allocator.reserved_bytes)
            assert (found.method, found.held_bytes) == (span.method, span.held_bytes)
            assert polled_share_bytes(span.driver, found, span is launch.load_memory) == span.high_water_bytes


@pytest.mark.slow
def test_on_the_cpu_it_finds_the_truth_and_lists_what_it_skipped():
    result = vlaprof("selftest", "--device", "cpu", "--out", "kept")
    cases = {case["name"]: case for case in json.loads(Path("kept/selftest.json").read_text())["cases"]}
    assert {cases[name]["status"] for name in EXACT} == {"pass"}
    assert 20 <= cases["known_time"]["truth"] <= cases["known_time"]["measured"]
    assert 40 <= cases["known_tail"]["truth"] <= cases["known_tail"]["measured"]
    assert result.code == any(case["status"] == "fail" for case in cases.values())
    assert "known_kernel was skipped. It needs a GPU." in result.text and "512.00 MiB" in result.text


@pytest.mark.slow
def test_on_a_gpu_it_skips_nothing_and_keeps_readings_that_replay(install_driver, monkeypatch):
    install_driver(Card(lists="host_pid", others={5000: 2**30}))
    monkeypatch.setenv("PYTHONPATH", str(POLICY.parent))
    cases = {case.name: case for case in selftest.selftest("auto", None, Path("kept"), Progress()).cases}
    assert {cases[name].status for name in EXACT} == {"pass"}
    assert all(case.measured and case.truth for case in cases.values())
    assert cases["asynchronous_work"].measured >= cases["asynchronous_work"].truth > 5
    for folder in [Path("kept"), *(ROOT / "tests/gpu/readings").glob("*/")]:
        replay(folder)


@pytest.mark.slow
def test_a_policy_that_cannot_use_the_gpu_fails_every_case_with_the_cause(install_driver, monkeypatch):
    install_driver()
    Path("torch.py").write_text("raise ImportError('no torch here')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    for case in selftest.selftest("auto", None, None, Progress()).cases:
        assert case.status == "fail" and "no torch here" in case.detail


@pytest.mark.parametrize(
    ("after_requests", "truth_ms", "status"),
    [([0, 50, 100], 10, "pass"), (range(0, 100, 10), 10, "fail"), ([], None, "fail")],
    ids=["few readings", "readings that set L95", "readings at unknown places"],
)
def test_the_case_of_our_own_pauses_can_fail(after_requests, truth_ms, status):
    request_ms = [20 if index in after_requests else 10 for index in range(100)]
    memory = MemorySpan()
    if after_requests:
        held_bytes = [1] * len(after_requests)
        memory = MemorySpan(method="nvml_process", held_bytes=held_bytes, after_requests=list(after_requests))
    case = selftest._pauses_case(selftest._Run(make_record(request_ms, launch={"memory": memory}), own_ms=[]))
    assert (case.truth, case.status) == (truth_ms, status)


@pytest.mark.slow
def test_the_gpu_tests_are_collected_without_the_other_tests_needs():
    for name in ("jsonschema", "playwright", "hypothesis"):
        Path(f"{name}.py").write_text("raise ImportError")
    environment = {**os.environ, "PYTHONPATH": str(Path.cwd()), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "--collect-only", "-q"]
    collected = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert collected.returncode == 0 and "test_the_selftest_passes" in collected.stdout
