"""Someone else's server on the fake 24 GiB GPU."""

from pathlib import Path

import pytest

from tests.fakes.driver import GIB, Card
from tests.fakes.foreign import launchable, running
from tests.fakes.gpu_run import run, status_of
from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.processes import foreign_process

A, B = Card().uuid, "GPU-bbbbbbbb-0000-0000-0000-000000000000"


def measure(address, **settings):
    return run(url=address, api="openpi", requests=5, warmup=0, **settings)


@pytest.fixture
def jaxlib(tmp_path):
    library = tmp_path / "jaxlib/xla_extension.so"
    library.parent.mkdir()
    library.write_bytes(b"x")
    return str(library)


def test_a_running_server_is_found_on_its_own_gpu(install_driver):
    install_driver(Card(others={5000: 20 * GIB}), Card(uuid=B, name="Fake B"))
    with running("openpi", SERVER_GIB="3", CUDA_VISIBLE_DEVICES=B) as (address, pid):
        record = measure(address, pid=pid).record
        with pytest.raises(InputError, match=f"runs on {B}"):
            measure(address, pid=pid, device="cuda:0")
    assert (record.device.model, record.summary.peak_memory_gib) == ("Fake B", 3.0)
    assert status_of(record, "gpu_sharing") == "pass"


@pytest.mark.parametrize("device", ["auto", "cuda:1"])
@pytest.mark.slow
def test_a_running_server_that_starts_its_gpu_for_the_first_request_is_found_there(install_driver, device):
    install_driver(Card(), Card(uuid=B, name="Fake B"))
    with running("openpi", SERVER_GIB="3", SERVER_IS_LAZY="1", CUDA_VISIBLE_DEVICES=B) as (address, pid):
        record = measure(address, pid=pid, device=device).record
    assert (record.device.model, record.summary.peak_memory_gib) == ("Fake B", 3.0)
    assert len(list(Path("records").iterdir())) == 2


@pytest.mark.parametrize("lists", ["host_pid", "without_memory"])
@pytest.mark.slow
def test_a_running_server_that_the_driver_does_not_size_has_no_m(install_driver, monkeypatch, lists):
    install_driver(Card(lists=lists))
    monkeypatch.setattr(foreign_process, "has_a_gpu_open", lambda pid: True)
    with running("openpi", SERVER_GIB="3", CUDA_VISIBLE_DEVICES=A) as (address, pid):
        outcome = measure(address, pid=pid)
    assert (outcome.exit_code, outcome.record.device.kind) == (0, "cuda")
    assert "--launch" in outcome.record.summary.missing["peak_memory_gib"]


@pytest.mark.slow
def test_jaxs_pool_is_withheld_and_the_same_share_without_jax_is_not(install_driver, jaxlib):
    install_driver()
    with running("openpi", SERVER_GIB="7", JAXLIB=jaxlib, CUDA_VISIBLE_DEVICES=A) as (address, pid):
        outcome = measure(address, pid=pid)
    assert outcome.exit_code == 1
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in outcome.record.summary.missing["peak_memory_gib"]
    with running("openpi", SERVER_GIB="18.5", CUDA_VISIBLE_DEVICES=A) as (address, pid):
        assert measure(address, pid=pid).record.summary.peak_memory_gib == 18.5


@pytest.mark.parametrize("lists", ["pid", "host_pid", "nothing"])
@pytest.mark.slow
def test_a_launched_server_is_pinned_and_does_not_preallocate(install_driver, jaxlib, lists):
    install_driver(Card(), Card(uuid=B, lists=lists))
    address, command = launchable("openpi")
    record = measure(address, device="cuda:1", launch=f"SERVER_GIB=7 JAXLIB={jaxlib} {command}", launches=2).record
    assert (record.summary.peak_memory_gib, record.summary.memory_basis, record.device.uuid) == (7.0, "held", B)
    assert next(Path("records").glob("*.log")).read_text().count("pid=") == 2


@pytest.mark.parametrize(
    ("prefix", "cause"), [("", "put nothing on it"), (f"SERVER_GIB=1 CUDA_VISIBLE_DEVICES={B}", "choose with --device")]
)
def test_a_launched_server_that_is_not_on_its_gpu_fails(install_driver, prefix, cause):
    install_driver(Card(), Card(uuid=B))
    address, command = launchable("openpi")
    outcome = measure(address, launch=f"{prefix} {command}")
    assert outcome.exit_code == 3 and cause in outcome.record.fault
