import gc
import os
from pathlib import Path

import pytest

from tests.fakes.driver import Card, Driver
from vlaprof.profiler.measure.devices import machine, selection

# Tests start hundreds of processes, several at a time. Each would compile us anew, and torch would spin on every core.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` must not need what only the other tests import."""
    if config.option.markexpr == "gpu" and collection_path.is_file() and collection_path.parent.name != "gpu":
        return True
    return None


def pytest_collection_finish():
    """Every full garbage collection would walk through torch and all the tests, and stall a measurement meanwhile."""
    gc.freeze()


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, tmp_path_factory, monkeypatch):
    if search_path := os.environ.get("PYTHONPATH"):
        monkeypatch.setenv(
            "PYTHONPATH", os.pathsep.join(str(Path(entry).absolute()) for entry in search_path.split(os.pathsep))
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def fake_root(tmp_path, monkeypatch):
    """An empty folder in place of /proc, /dev and /sys."""
    root = tmp_path / "root"
    (root / "proc").mkdir(parents=True)
    monkeypatch.setattr(machine, "ROOT", root)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return root


@pytest.fixture
def install_driver(tmp_path, monkeypatch, fake_root):
    ledger = tmp_path / "ledger"
    ledger.mkdir()
    monkeypatch.setenv("FAKE_LEDGER", str(ledger))
    monkeypatch.setattr(selection, "LOCK_FOLDER", tmp_path)
    return lambda *cards, **options: Driver(ledger, list(cards) or [Card()], **options).install(monkeypatch.setattr)


@pytest.fixture
def late_timers_are_forgiven(monkeypatch):
    """A busy host wakes the robots late, which rightly costs a run its L95. Tests on made-up times cover that."""
    monkeypatch.setattr("vlaprof.profiler.record.cadence._TIMER_SLACK_MS", 150)
    monkeypatch.setattr("vlaprof.profiler.record.checks.robots._HARMLESS_DELAY_MS", 1000)
