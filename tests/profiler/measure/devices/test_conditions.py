"""Other tenants, throttling, drift, growth and a busy host."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fakes.driver import GIB, MIB, NOT_SUPPORTED, Card, h100, h100_in_slices, rtx_4080_with_a_desktop
from tests.fakes.gpu_run import measure, on_measuring, status_of
from tests.records import make_record
from tests.support import QUICK, check, vlaprof, write_policy
from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices.machine import usable_cores
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.devices.sensors import look_for_other_processes
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.schema import ServerFacts


def busy(*percents):
    return itertools.chain(percents, itertools.repeat(percents[-1])).__next__


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (Card(), "pass"),
        (Card(busy_percent=busy(99, 99, 80, 40, 10, 0)), "pass"),
        (Card(displays={900: GIB}, busy_percent=busy(35)), "warn"),
        (Card(others={5000: GIB}), "warn"),
        (Card(others={5000: GIB}, has_sensors=False), "warn"),
        (Card(others={5000: GIB}, busy_percent=busy(30)), "PID 5000"),
        (Card(others={5000: GIB}, busy_percent=itertools.cycle([0, 99, 99, 99]).__next__), "PID 5000"),
        (Card(unlisted=GIB, busy_percent=busy(99)), "not visible from here"),
        (Card(displays={900: GIB}, busy_percent=busy(99)), "PID 900"),
        (h100(busy_percent=busy(100)), "pass"),
        (h100(unlisted=2 * MIB, busy_percent=busy(100)), "pass"),
        (Card(memory_error=NOT_SUPPORTED, busy_percent=busy(100)), "not visible from here"),
        (rtx_4080_with_a_desktop(busy_percent=busy(35)), "warn"),
        (rtx_4080_with_a_desktop(busy_percent=busy(90)), "PID 2100, 2400, 2900"),
        (rtx_4080_with_a_desktop(others={5000: 360 * MIB}, busy_percent=busy(35)), r"\(PID 5000\)"),
        (Card(computing_displays={5000: 4 * GIB}, busy_percent=busy(35)), "PID 5000"),
        (Card(mps_clients={5000: GIB}, busy_percent=busy(35)), "PID 5000"),
        (h100_in_slices(), "pass"),
        (h100_in_slices(others={5000: 7 * GIB}), "warn"),
    ],
    ids=[
        *("empty", "just left", "display", "idle", "no sensor", "busy", "training", "another container", "game"),
        *("stuck sensor", "stuck, nearly empty", "memory unknown", "desktop", "busy desktop", "desktop and encoder"),
        *("simulator", "MPS client", "empty slice", "used slice"),
    ],
)
def test_only_sustained_use_by_others_refuses_the_start(install_driver, card, expected):
    install_driver(card)
    with open_target("auto") as target:
        if expected in ("pass", "warn"):
            facts = ServerFacts(
                other_processes=look_for_other_processes(target.gpu, sharing_is_meant=False, sleep=lambda _: None)
            )
            assert status_of(make_record([1], server=facts), "gpu_sharing") == expected
        else:
            with pytest.raises(InputError, match=f"{expected}.*--shared-gpu"):
                look_for_other_processes(target.gpu, sharing_is_meant=False, sleep=lambda _: None)


@pytest.mark.slow
def test_a_busy_gpu_leaves_no_record_unless_sharing_is_meant(install_driver):
    install_driver(Card(others={5000: GIB}, busy_percent=busy(90)))
    with pytest.raises(InputError):
        measure()
    assert not list(Path("records").iterdir())
    record = measure(shared_gpu=True).record
    assert record.workload.shared_gpu and record.summary.peak_memory_gib == 3.0


@pytest.mark.slow
def test_a_process_that_arrives_during_the_run_warns(install_driver):
    card = Card()
    install_driver(card)
    assert (
        status_of(measure(progress=on_measuring(lambda: card.others.update({7: GIB}))).record, "gpu_sharing") == "warn"
    )


@pytest.mark.parametrize(("reasons", "status"), [(0x1 | 0x4, "pass"), (0x20, "warn"), (0x80 | 0x8, "warn")])
@pytest.mark.slow
def test_heat_and_the_power_brake_warn_and_the_power_cap_does_not(install_driver, reasons, status):
    install_driver(Card(clock_event_reasons=reasons), without=["nvmlDeviceGetCurrentClocksEventReasons"])
    outcome = measure()
    assert (outcome.exit_code, status_of(outcome.record, "throttling")) == (0, status)


@pytest.mark.slow
def test_sensors_and_energy_go_into_the_record(install_driver):
    install_driver()
    outcome = measure(requests=25, sleep_s=0.1)
    surroundings = outcome.record.samples.launches[0].surroundings
    reading = surroundings.sensors[-1]
    assert (reading.sm_clock_mhz, reading.temperature_c, reading.power_w, reading.after_requests) == (1980, 61, 200, 25)
    assert outcome.record.summary.energy_j_per_request == pytest.approx(200 * surroundings.span_s / 25, rel=0.1)
    assert "1,980 MHz, 61 °C, 200 W" in vlaprof("show", outcome.record_path).text


@pytest.mark.slow
def test_missing_sensors_do_not_fail_the_run(install_driver):
    install_driver(Card(has_sensors=False))
    outcome = measure()
    assert (outcome.exit_code, outcome.record.summary.energy_j_per_request) == (0, None)


@pytest.mark.parametrize(
    ("request_ms", "status"),
    [
        ([100 + step / 5 for step in range(200)], "warn"),
        ([100 - step / 5 for step in range(200)], "warn"),
        ([900 if step % 10 == 0 else 100 for step in range(200)], "pass"),
        ([1 + step / 1000 for step in range(200)], "pass"),
    ],
)
def test_drift_is_a_change_of_level_and_not_a_stall(request_ms, status):
    assert status_of(make_record(request_ms), "drift") == status


@pytest.mark.parametrize(
    ("held_mib", "status"),
    [(range(500, 620, 20), "warn"), ([500, 500, 900, 900, 900, 900], "pass"), ([500, 600] * 3, "pass")],
)
def test_memory_growth_is_neither_a_step_nor_a_sawtooth(held_mib, status):
    span = MemorySpan(method="resident_peak", held_bytes=[size * 2**20 for size in held_mib])
    assert status_of(make_record([1], launch={"memory": span}), "memory_growth") == status


@pytest.mark.slow
def test_a_leaking_policy_beside_a_busy_process_gets_its_figures_and_both_warnings():
    infer = "self.kept.append(np.ones(2**20)); time.sleep(0.05); return np.zeros((8, 7))"
    spin = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"
    neighbours = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(max(1, usable_cores() // 8))]
    try:
        result = vlaprof("run", write_policy(load="self.kept = []", infer=infer), *QUICK, "--json")
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
    assert result.code == 0 and result.json["summary"]["latency_p95_ms"] >= 50
    assert check(result.json, "memory_growth")["status"] == check(result.json, "cpu_sharing")["status"] == "warn"


@pytest.mark.slow
def test_the_periodic_stalls_of_a_whole_chunk_policy_stay_in_l95():
    infer = "time.sleep(0.05 if self.calls % 10 == 0 else 0); return np.zeros((8, 7))"
    result = vlaprof("run", write_policy(infer=infer), *QUICK, "--requests", 100, "--json")
    assert result.code == 0 and result.json["summary"]["latency_p95_ms"] >= 50


@pytest.mark.slow
def test_launches_are_fresh_processes_whose_samples_are_pooled():
    load = "print(os.getpid(), file=open('pids', 'a'), flush=True); n = len(open('pids').readlines())\n"
    load += "self.held = np.ones(2**20 * (300 if n == 2 else 1), np.uint8)"
    result = vlaprof("run", write_policy(load=load), *QUICK, "--requests", 70, "--launches", 3, "--json")
    summary, samples = result.json["summary"], result.json["samples"]
    assert len(set(Path("pids").read_text().split())) == len(samples["launches"]) == 3
    assert summary["latency_p95_ms"] == sorted(samples["request_ms"])[199]
    assert summary["peak_memory_gib"] > 0.3 and None not in summary["latency_p95_interval_ms"]
    assert check(result.json, "sample_count")["status"] == "pass"


@pytest.mark.slow
def test_launches_that_differ_are_not_pooled():
    load = "self.horizon = 9 if os.path.exists('seen') else 8; open('seen', 'w')"
    result = vlaprof(
        "run", write_policy(load=load, infer="return np.zeros((self.horizon, 7))"), *QUICK, "--launches", 2
    )
    assert result.code == 3 and "changed between launches" in result.err
