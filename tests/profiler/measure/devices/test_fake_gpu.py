"""The GPU path, end to end: a real server and the real binding, over a fake driver and allocator."""

import subprocess
import sys
import threading
from pathlib import Path

import pynvml
import pytest

from tests.fakes.driver import GIB, MIB, NOT_SUPPORTED, Card, h100, h100_in_slices, rtx_4080_with_a_desktop
from tests.fakes.gpu_run import POLICY, measure, on_measuring, run, status_of
from tests.support import ROOT, started, wait_for
from vlaprof.common.errors import InputError
from vlaprof.profiler.measure import doctor
from vlaprof.profiler.measure.devices import machine, selection, visibility
from vlaprof.profiler.measure.doctor import examine
from vlaprof.profiler.measure.processes.interpreter import TorchBuild
from vlaprof.profiler.record.absences import Absence

B = "GPU-bbbbbbbb-0000-0000-0000-000000000000"


@pytest.mark.parametrize(
    ("card", "method"),
    [
        (Card(), "nvml_process"),
        (Card(others={5000: GIB}, unlisted=2 * GIB), "nvml_process"),
        (Card(lists="host_pid", others={5000: GIB}), "nvml_inferred_process"),
        (Card(lists="thread_without_memory"), "nvml_device_difference"),
        (Card(lists="without_memory", unlisted=GIB), "nvml_device_difference"),
        (Card(lists="nothing", unlisted=GIB), "nvml_device_difference"),
    ],
    ids=["bare host", "beside others", "container with host IDs", "thread IDs", "WSL", "WSL, unlisted"],
)
@pytest.mark.slow
def test_each_kind_of_driver_gives_the_same_figure_and_names_its_method(install_driver, card, method):
    install_driver(card)
    outcome = measure()
    summary = outcome.record.summary
    assert (outcome.exit_code, summary.peak_memory_gib, summary.memory_method) == (0, 3.0, method)
    assert status_of(outcome.record, "memory_method") == ("pass" if method == "nvml_process" else "warn")
    assert (outcome.record.device.uuid, outcome.record.device.driver) == (card.uuid, "575.57.08")


@pytest.mark.parametrize(
    ("card", "has_energy"),
    [
        (h100(), True),
        (h100(also_lists_ours_in="MPSCompute", others={5000: 30 * MIB}), True),
        (h100_in_slices(), False),
        (rtx_4080_with_a_desktop(also_lists_ours_in="Graphics"), True),
    ],
    ids=["H100", "MPS", "MIG", "desktop"],
)
@pytest.mark.slow
def test_real_cards_overheads_and_second_listings_stay_out_of_m(install_driver, card, has_energy):
    install_driver(card)
    record = measure(requests=22, sleep_s=0.1).record
    assert (record.summary.peak_memory_gib, record.summary.memory_method) == (3.0, "nvml_process")
    assert record.samples.launches[0].surroundings.sensors[-1].sm_clock_mhz == 1980
    assert (record.summary.energy_j_per_request is not None) == has_energy


@pytest.mark.parametrize("missing", ["NVMLLibraryMismatchError", "nvmlMemory_v2"])
def test_an_old_pynvml_is_named_with_its_cure(install_driver, monkeypatch, missing):
    install_driver()
    monkeypatch.delattr(pynvml, missing)
    with pytest.raises(InputError, match="pip uninstall pynvml"):
        measure()


def test_an_old_pynvml_does_not_matter_without_a_driver(install_driver, monkeypatch):
    install_driver(init_error=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    monkeypatch.delattr(pynvml, "NVMLLibraryMismatchError")
    with selection.open_target("auto") as target:
        assert target.device.kind == "cpu"


@pytest.mark.parametrize("without", [(), ("nvmlDeviceGetMemoryInfo_v2",)])
@pytest.mark.slow
def test_the_drivers_reservation_is_not_counted(install_driver, without):
    install_driver(Card(lists="nothing"), without=without)
    assert measure(weights=1).record.summary.peak_memory_gib == 2.0


def test_blocks_cached_while_loading_count_only_in_the_load_peak(install_driver):
    install_driver()
    summary = measure(weights=4, load_temporary=4, activations=1).record.summary
    assert (summary.peak_memory_gib, summary.load_peak_gib, summary.memory_basis) == (5.5, 8.5, "released")


@pytest.mark.parametrize(("spike", "expected_gib"), [("torch_spike", 6.5), ("outside_spike", 7.0)])
@pytest.mark.slow
def test_a_spike_inside_one_request_counts(install_driver, spike, expected_gib):
    install_driver()
    assert measure(requests=100, **{spike: 4}).record.summary.peak_memory_gib == expected_gib


@pytest.mark.slow
def test_what_another_process_takes_during_the_run_is_not_counted(install_driver):
    card = Card(others={5000: GIB})
    install_driver(card)
    timer = threading.Timer(0.2, card.others.update, [{5000: 9 * GIB}])
    assert measure(sleep_s=0.05, progress=on_measuring(timer.start)).record.summary.peak_memory_gib == 3.0


@pytest.mark.slow
def test_two_newcomers_with_foreign_ids_leave_m_absent(install_driver):
    card = Card(lists="host_pid")
    install_driver(card)
    outcome = measure(progress=on_measuring(lambda: card.others.update({6000: GIB})))
    summary = outcome.record.summary
    assert (outcome.exit_code, summary.peak_memory_gib) == (0, None)
    assert outcome.record.samples.launches[0].memory.absent_reason.has_code(Absence.SEVERAL_NEW_GPU_PROCESSES)
    assert "--pid=host" in summary.missing["peak_memory_gib"]
    assert "2.50 GiB, which is a lower bound" in summary.missing["peak_memory_gib"]
    assert summary.latency_p95_ms > 0


@pytest.mark.slow
def test_a_device_difference_that_outlives_the_server_was_not_the_servers(install_driver):
    card = Card(lists="nothing")
    install_driver(card)
    summary = measure(progress=on_measuring(lambda: setattr(card, "unlisted", GIB))).record.summary
    assert summary.peak_memory_gib is None
    assert "changed by 1.00 GiB" in summary.missing["peak_memory_gib"]


@pytest.mark.parametrize(("visible", "device"), [("1", "auto"), ("1,0", "cuda:0"), (None, "cuda:1"), (None, B[:12])])
@pytest.mark.slow
def test_the_chosen_gpu_is_the_one_measured(install_driver, monkeypatch, visible, device):
    install_driver(Card(others={5000: 20 * GIB}), Card(uuid=B, name="Fake B"))
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    record = measure(device=device).record
    assert (record.device.model, record.summary.peak_memory_gib) == ("Fake B", 3.0)
    # By number, which vLLM can read.
    assert record.environment.items() >= {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}.items()


@pytest.mark.parametrize(("order", "model"), [("FASTEST_FIRST", "Fake B"), ("PCI_BUS_ID", "Fake A")])
def test_an_inherited_number_is_in_cudas_order(install_driver, monkeypatch, order, model):
    install_driver(Card(), Card(uuid=B, name="Fake B"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    monkeypatch.setattr(visibility, "ask_cuda_for_uuids", lambda: [B.removeprefix("GPU-")])
    with selection.open_target("auto") as target:
        assert target.device.model == model


@pytest.mark.slow
def test_a_driver_from_before_510_is_read_by_its_older_calls(install_driver):
    lists = [f"nvmlDeviceGet{kind}RunningProcesses_v3" for kind in ("Compute", "Graphics", "MPSCompute")]
    install_driver(without=[*lists, "nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetCurrentClocksEventReasons"])
    summary = measure().record.summary
    assert (summary.peak_memory_gib, summary.memory_method) == (3.0, "nvml_process")


@pytest.mark.parametrize(("function", "lists"), [("sees_both_gpus", "nothing"), ("load", "pid")])
def test_a_policy_on_two_cards_fails_whether_torch_or_the_driver_shows_it(install_driver, function, lists):
    install_driver(Card(lists=lists), Card(uuid=B, lists=lists))
    outcome = measure(function, second_gpu=1)
    assert outcome.exit_code == 3 and "also uses" in outcome.record.fault


@pytest.mark.parametrize(("place", "expected"), [("cpu", (1, None)), ("disk", (1, None)), ("0", (0, 3.0))])
@pytest.mark.slow
def test_a_partly_offloaded_model_has_no_m(install_driver, place, expected):
    install_driver()
    outcome = measure(device_map=place)
    assert (outcome.exit_code, outcome.record.summary.peak_memory_gib) == expected


@pytest.mark.slow
def test_a_runtime_that_keeps_no_figures_is_measured_by_the_driver(install_driver, monkeypatch):
    install_driver()
    assert measure("jax", platform_allocator=1).record.summary.peak_memory_gib == 7.0
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    assert measure(activations=0).record.summary.peak_memory_gib == 2.5


@pytest.mark.parametrize("options", [{}, {"preallocate": 1}])
@pytest.mark.slow
def test_the_part_of_jaxs_pool_that_was_never_used_does_not_count(install_driver, options):
    install_driver()
    record = measure("jax", pool=1, **options).record
    assert (record.summary.peak_memory_gib, record.samples.launches[0].memory.jax.peak_bytes) == (5.0, 4 * GIB)


@pytest.mark.parametrize(("load", "needed_gib"), [("load_temporary", 6.5), ("load_slack", 3.0)])
@pytest.mark.slow
def test_a_memory_budget_counts_what_loading_needs_and_not_what_it_caches(install_driver, load, needed_gib):
    install_driver()
    outcome = measure(limits={"max_memory_gib": 4}, **{load: 4})
    summary = outcome.record.summary
    assert (summary.peak_memory_gib, summary.load_peak_gib, summary.memory_needed_gib) == (3.0, 6.5, needed_gib)
    assert outcome.exit_code == (needed_gib > 4)


@pytest.mark.parametrize(
    ("visible", "device"), [("1", "cuda:1"), ("1", "GPU-aaaa"), ("7", "auto"), ("0,0", "auto"), ("", "cuda:0")]
)
def test_a_gpu_out_of_reach_is_refused(install_driver, monkeypatch, visible, device):
    install_driver(Card(), Card(uuid=B))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match="no such GPU"):
        measure(device=device)
    assert not Path("records").exists()


@pytest.mark.slow
def test_a_lost_card_does_not_hand_its_number_to_the_next(install_driver):
    install_driver(Card(name="lost"), Card(uuid=B))
    with pytest.raises(InputError, match=f"GPU 0: GPU is lost.*{B}"):
        measure(device="cuda:0")
    assert measure(device=B).exit_code == 0


def test_a_broken_driver_is_an_error_and_not_a_cpu_run(install_driver):
    install_driver(init_error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    with pytest.raises(InputError, match="driver does not answer"):
        measure()


def test_a_hidden_gpu_is_named(install_driver, monkeypatch):
    install_driver()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    record = measure("stays_on_the_cpu").record
    assert record.device.kind == "cpu"
    assert any("Fake A" in check.detail and check.status == "warn" for check in record.checks)


@pytest.mark.parametrize(
    ("function", "device", "cause"),
    [
        ("stays_on_the_cpu", "auto", "put nothing on it"),
        ("bare_context", "auto", "put nothing on it"),
        ("falls_back_to_the_cpu", "auto", "built without CUDA"),
        ("ignores_its_device", "auto", "runs on somewhere"),
        ("ignores_its_device", "cpu", "was given the CPU"),
    ],
)
@pytest.mark.slow
def test_a_policy_that_is_not_on_its_device_fails(install_driver, function, device, cause):
    install_driver()
    outcome = measure(function, device)
    assert (outcome.exit_code, outcome.record.summary.peak_memory_gib) == (3, None)
    assert cause in outcome.record.fault


@pytest.mark.slow
def test_the_demo_does_not_fall_back_to_the_cpu(install_driver):
    install_driver()
    outcome = run(policy="demo")
    assert outcome.exit_code == 3
    assert "--device cpu" in outcome.record.fault


def test_jax_does_not_preallocate_and_its_basis_is_held(install_driver, monkeypatch):
    install_driver()
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    record = measure("jax").record
    assert (record.summary.peak_memory_gib, record.summary.memory_basis) == (7.0, "held")
    assert status_of(record, "memory_basis") == "warn"


@pytest.mark.slow
def test_a_pool_that_the_policy_preallocates_anyway_is_withheld(install_driver):
    install_driver()
    outcome = measure("jax", preallocate=1)
    assert (outcome.exit_code, outcome.record.summary.peak_memory_gib) == (1, None)
    assert "XLA_PYTHON_CLIENT_PREALLOCATE" in outcome.record.summary.missing["peak_memory_gib"]


@pytest.mark.slow
def test_holding_three_quarters_of_the_card_alone_proves_nothing(install_driver):
    install_driver()
    assert measure(weights=17).record.summary.peak_memory_gib == 18.0


@pytest.mark.parametrize("memory", [{"memory_error": NOT_SUPPORTED}, {"total": 0}, {}])
@pytest.mark.slow
def test_unified_memory_is_read_from_the_process_list(install_driver, memory):
    install_driver(Card(name="NVIDIA GB10", **memory))
    record = measure(weights=5).record
    assert (record.summary.peak_memory_gib, record.device.unified_memory) == (6.0, True)
    assert record.device.memory_bytes > 0


@pytest.mark.slow
def test_a_mig_slice_is_measured_though_its_card_refuses(install_driver):
    part = Card(uuid="MIG-cccccccc-0000", name="Fake A MIG 1g.10gb", total=10 * GIB)
    install_driver(Card(memory_error=pynvml.NVML_ERROR_NO_PERMISSION, slices=[part]))
    record = measure(weights=3).record
    assert (record.summary.peak_memory_gib, record.device.memory_bytes) == (4.0, 10 * GIB)
    assert (record.device.model, record.device.uuid) == (part.name, part.uuid)


@pytest.mark.parametrize("has_nvml", [True, False])
@pytest.mark.slow
def test_an_orin_is_measured_by_the_growth_of_nvmap(install_driver, monkeypatch, has_nvml):
    card = Card(uuid="0", name="Orin (nvgpu)", memory_error=NOT_SUPPORTED, lists="junk")
    driver = install_driver(card, init_error=0 if has_nvml else pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    monkeypatch.setattr(machine, "nvmap_used_bytes", lambda: GIB + sum(driver.allocations(card).values()))
    record = measure().record
    assert (record.summary.peak_memory_gib, record.summary.memory_method) == (3.0, "nvmap_growth")
    assert record.device.model == ("Orin (nvgpu)" if has_nvml else "Named by torch")
    assert record.device.unified_memory


def test_nvmap_is_read_from_meminfo(fake_root):
    (fake_root / "proc/meminfo").write_text("MemTotal:  64 kB\nNvMapMemFree:  1 kB\nNvMapMemUsed:     2048 kB\n")
    assert machine.nvmap_used_bytes() == 2 * 2**20


@pytest.mark.slow
def test_a_jetson_with_no_memory_source_still_gives_latency(install_driver, fake_root):
    install_driver(init_error=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    (fake_root / "etc").mkdir()
    (fake_root / "etc/nv_tegra_release").touch()
    outcome = measure()
    assert (outcome.exit_code, outcome.record.summary.peak_memory_gib) == (0, None)
    assert outcome.record.summary.latency_p95_ms > 0
    assert outcome.record.samples.launches[0].memory.allocator.reserved_peak_bytes == 2.5 * GIB


@pytest.mark.slow
def test_cuda_events_put_queued_kernels_in_the_model_stage(install_driver):
    install_driver()
    samples = measure(kernel_s=0.05).record.samples
    assert min(samples.cuda_stage_ms["model"]) >= 50
    assert min(samples.request_ms) >= 50
    assert min(samples.stage_ms["model"]) < 50


@pytest.mark.slow
def test_only_the_cheap_memory_query_is_made_during_a_request(install_driver, tmp_path):
    driver = install_driver()
    record = measure(requests=50, sleep_s=0.05, spans=tmp_path / "spans").record
    spans = [tuple(map(float, line.split())) for line in (tmp_path / "spans").read_text().splitlines()]
    listings = [at_s for symbol, at_s in driver.calls if "MemoryInfo" not in symbol]
    assert any(spans[-40][0] < at_s < spans[-1][0] for at_s in listings)
    assert not [at_s for at_s in listings for start_s, end_s in spans if start_s <= at_s <= end_s]
    assert record.samples.launches[0].memory.poll_count > 0


@pytest.mark.slow
def test_a_debugging_variable_warns(install_driver, monkeypatch):
    install_driver()
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    assert status_of(measure().record, "environment") == "warn"


@pytest.mark.slow
def test_two_runs_take_turns_on_one_gpu(install_driver, tmp_path):
    launcher = (
        f"import os, pathlib, sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.fakes.driver import Card, Driver\n"
        "from vlaprof.profiler.cli.app import main\n"
        "from vlaprof.profiler.measure.devices import selection\n"
        "selection.LOCK_FOLDER = pathlib.Path.cwd()\n"
        "Driver(os.environ['FAKE_LEDGER'], [Card()]).install()\n"
        "main()"
    )
    command = [sys.executable, "-c", launcher, "run", POLICY, "--warmup", "0", "--option", "sleep_s=0.1"]
    with started("--requests", 40, "--option", "spans=first", command=command) as first:
        wait_for(Path("first").exists)
        second = subprocess.run([*command, "--requests", "2", "--option", "spans=second"], capture_output=True)
        assert (first.wait(), second.returncode) == (0, 0)
    assert float(Path("first").read_text().split()[-1]) < float(Path("second").read_text().split()[0])


def test_doctor_lists_the_gpus_and_says_that_this_torch_cannot_use_them(install_driver, monkeypatch):
    install_driver(Card(), Card(uuid=B, name="Fake B", others={5000: 2 * GIB}))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    findings = {finding.subject: finding for finding in examine(None)}
    assert "2.0 of 24.0 GiB" in findings["cuda:0"].detail
    assert "hidden" in findings["GPU 0"].detail
    assert not findings["torch"].ok


def test_doctor_says_when_torch_needs_a_newer_driver(install_driver, monkeypatch):
    install_driver()
    monkeypatch.setattr(
        doctor, "describe_torch", lambda *_: TorchBuild("2.13.0", cuda_version="13.0", can_use_gpu=False)
    )
    detail = next(finding.detail for finding in examine(None) if finding.subject == "torch")
    assert "CUDA 13.0, and needs a newer driver than this one, which supports CUDA 12.9" in detail
    assert "pip install" in detail
