"""A cell is reused only while it would be measured the same again."""

import json
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fakes.foreign import launchable
from tests.support import vlaprof, write_policy
from vlaprof.profiler.jobs.environment import Interpreter, read_environment
from vlaprof.profiler.record.record import seal, to_json
from vlaprof.profiler.record.schema import Evidence
from vlaprof.profiler.sweep.fingerprints import interpreter_of
from vlaprof.profiler.sweep.planning import plan_cell
from vlaprof.profiler.sweep.sweep_file import read_sweep

BASE = "policy: policy.py\ndevice: cpu\nrequests: 10\nwarmup: 0\n"


def write(text):
    Path("sweep.yaml").write_text(text)
    return Path("sweep.yaml")


def sweep(*flags, env=None):
    """Whether the first cell was reused, and what was said."""
    result = vlaprof("sweep", "sweep.yaml", "--json", *flags, env=env)
    assert result.code == 0, result.text
    return result.json["cells"][0]["reused"], result.text


def make_environment():
    """Returns the folder of its packages."""
    venv.create("env", symlinks=True)
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "kernels").mkdir()
    (packages / "kernels/__init__.py").write_text("FAST = True")
    (packages / "kernels-1.0.dist-info").mkdir()
    return packages


def test_the_packages_are_those_of_the_servers_own_python():
    packages = make_environment()

    def facts():
        return read_environment(Interpreter(str(Path("env/bin/python").absolute())), Path.cwd())

    first = facts()
    assert [name for name in first if name.startswith("the package")] == ["the package kernels"]
    (packages / "kernels/__pycache__").mkdir()
    (packages / "kernels/__pycache__/cached.py").touch()
    assert facts() == first
    (packages / "kernels/__init__.py").write_text("FAST = False")
    patched = facts()
    (packages / "kernels-1.0.dist-info").rename(packages / "kernels-1.1.dist-info")
    assert first != patched != facts()


@pytest.mark.slow
def test_a_cell_is_measured_again_after_a_variable_or_a_package_changed():
    packages = make_environment()
    (packages / "ours.pth").write_text(str(Path(np.__file__).parents[1]))
    write_policy(load="import kernels")
    write(BASE + "python: env")
    assert not sweep("--keep-busy")[0]
    assert sweep("--keep-busy", env={"SSH_CONNECTION": "another login", "HF_TOKEN": "a-renewed-token"})[0]
    reused, text = sweep("--keep-busy", env={"ARM_MODEL_SIZE": "large"})
    assert not reused and "1 cell is measured again, because of a change in the variable ARM_MODEL_SIZE." in text
    assert sweep("--keep-busy")[0]
    (packages / "kernels-1.0.dist-info").rename(packages / "kernels-2.0.dist-info")
    reused, text = sweep("--keep-busy")
    assert not reused and "a change in the package kernels" in text


def set_others_cpu_use(cores):
    for file in Path("records").glob("*.json"):
        record = json.loads(file.read_text())
        for launch in record["samples"]["launches"]:
            launch["surroundings"]["others_cpu_cores"] = cores
        evidence = Evidence.model_validate({key: record[key] for key in Evidence.model_fields})
        file.write_text(to_json(seal(evidence, limits={})))


@pytest.mark.slow
def test_a_cell_from_a_busy_machine_is_measured_again_and_so_is_any_on_request():
    write_policy()
    write(BASE)
    sweep()
    set_others_cpu_use(0.0)
    assert sweep()[0]
    assert not sweep("--again")[0]
    set_others_cpu_use(999.0)
    assert sweep("--keep-busy")[0]
    reused, text = sweep()
    assert not reused and "kept the machine busy" in text


class OneDevice:
    def describe_device(self, spec):
        return "Fake A, 4 cores"


@pytest.mark.parametrize(("robots", "keys"), [("auto", 3), (2, 1)])
def test_a_budget_belongs_to_the_key_only_where_it_steers_the_search(robots, keys):
    write_policy()
    text = f"policy: policy.py\nrate: 5\nrobots: {robots}\nmatrix: {{max_p95_ms: [none, 20, 90]}}"
    assert len({plan_cell(cell, OneDevice()).key for cell in read_sweep(write(text)).cells}) == keys


def test_the_python_of_a_launched_server_is_found_or_known_to_be_unknown():
    Path("serve").write_text(f"#!/usr/bin/env {sys.executable}\n")
    Path("serve").chmod(0o755)
    assert interpreter_of(f"env A=1 {sys.executable} serve.py") == Interpreter(sys.executable, (("A", "1"),))
    assert interpreter_of("./serve --port 1") == Interpreter(sys.executable)
    assert interpreter_of("sh -c 'python serve.py'") is None


@pytest.mark.parametrize(("wrapper", "is_reused"), [("", True), ("nice ", False)])
@pytest.mark.slow
def test_a_launched_server_is_reused_only_if_its_packages_are_seen(wrapper, is_reused):
    address, command = launchable("openpi")
    write(f"url: {address}\napi: openpi\ndevice: cpu\nrequests: 3\nwarmup: 0\nlaunch: {wrapper}{command}")
    sweep()
    reused, text = sweep("--keep-busy")
    assert (reused, "packages cannot be seen" in text) == (is_reused, not is_reused)


def unmet_budgets():
    families = text_string_to_metric_families(Path("cells.prom").read_text())
    (family,) = (each for each in families if each.name == "vlaprof_unmet_budgets")
    return {sample.labels["name"]: sample.value for sample in family.samples}


@pytest.mark.slow
def test_the_prometheus_file_has_every_cell_whether_measured_reused_or_failed():
    write_policy(load="assert not os.path.exists(f'broken{settings.integration_steps}')")
    text = BASE + "prometheus_file: cells.prom\nmatrix: {steps: [1, 2]}\n"
    vlaprof("sweep", write(text + "name: arm"))
    assert unmet_budgets() == {"arm steps=1": 0, "arm steps=2": 0}
    Path("broken2").touch()
    assert vlaprof("sweep", "sweep.yaml", "--again").code == 3
    assert unmet_budgets() == {"arm steps=1": 0, "arm steps=2": 0}
    vlaprof("sweep", write(text + "name: leg\nmax_memory_gib: 0.001"), "--keep-busy")
    assert unmet_budgets() == {"leg steps=1": 1, "leg steps=2": 1}
