"""`load_policy`, and what it shares with `host`."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import httpx
import numpy as np
import pytest

import vlaprof as library
from tests.fakes.foreign import free_port
from tests.support import hosted, started, vlaprof, wait_for, write_policy, write_weights
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.profiler.spec.run import read_spec
from vlaprof.profiler.spec.settings_file import write_settings_file
from vlaprof.protocols.wire import INFER_PATH

OBSERVATION = {
    "images": {"top": np.arange(64 * 64 * 3).reshape(64, 64, 3).astype(np.uint8)},
    "state": np.arange(4, dtype=np.float32),
    "instruction": "go",
}
PROTOCOL = "protocol: {cameras: {top: {height: 64, width: 64}}, state_dim: 4}\n"
NETWORK = """
import torch
torch.manual_seed(0)
self.network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8), torch.nn.Flatten(), torch.nn.Linear(256, 14))
"""
STAGES = """
def preprocess(self, observation):
    import torch
    return torch.from_numpy(observation["images"]["top"]).permute(2, 0, 1)[None] / 255

def postprocess(self, output):
    return output.reshape(2, 7) + self.calls + self.settings.integration_steps

def reset(self):
    self.calls = 0
"""


@pytest.fixture(autouse=True)
def with_the_imports_put_back(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("policy", None)


def load(policy, **settings):
    return library.load_policy(policy, device="cpu", **settings)


def test_importing_is_quick_and_loading_needs_no_torch():
    script = f"""
import sys, vlaprof
assert "numpy" not in sys.modules
policy = vlaprof.load_policy({write_policy()!r}, device="cpu")
print(policy.infer({{"images": {{}}, "state": [0.5]}}).shape, "torch" in sys.modules, "fastapi" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(8, 7) False False\n"


@pytest.mark.slow
def test_the_actions_are_those_of_the_server():
    Path("fast.yaml").write_text(f"{PROTOCOL}speedups: channels_last, bf16\nsteps: 4")
    file = write_policy(STAGES, infer="return self.network(observation)", load=NETWORK)
    with hosted(file, "--settings", "fast.yaml") as url:
        served = KServeClient(HttpConnection(url)).infer(OBSERVATION, 30).actions
    np.testing.assert_array_equal(load(file, settings="fast.yaml").infer(OBSERVATION), served)
    plain = load(file, settings="fast.yaml", speedups="none").infer(OBSERVATION)
    np.testing.assert_allclose(plain, served, atol=0.05)


@pytest.mark.slow
def test_the_demo_loads():
    policy = load("demo", steps=2)
    actions = policy.infer({**OBSERVATION, "state": np.zeros(14)})
    assert actions.ndim == 2 and actions.dtype == np.float32 and np.isfinite(actions).all()


def test_the_callers_process_and_arrays_stay_as_they_were():
    import torch

    Path("mine").mkdir()
    file = write_policy(
        load="import torch\nos.chdir('mine')\nsys.argv.append('x')\ntorch.set_grad_enabled(False)",
        infer="import torch\nobservation['state'][:] = 9\nreturn np.array([[torch.is_grad_enabled()]])",
        name="mine/policy.py",
    )
    before = (list(sys.argv), Path.cwd(), sys.path[0])
    policy = load(file)
    assert policy.infer(OBSERVATION) == 0
    assert (sys.argv, Path.cwd(), sys.path[0]) == before
    assert torch.is_grad_enabled() and OBSERVATION["state"][0] == 0
    with torch.no_grad():
        policy.infer(OBSERVATION)
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize("where", ["load", "infer"])
def test_ctrl_c_is_the_callers(where):
    with pytest.raises(KeyboardInterrupt):
        load(write_policy(**{where: "raise KeyboardInterrupt"})).infer(OBSERVATION)


def test_errors_have_the_apis_types():
    with pytest.raises(library.PolicyError, match="failed while loading: ZeroDivisionError"):
        load(write_policy(load="1 / 0"))
    with pytest.raises(library.InputError, match=r"Expected: 'images\.cam_high'"):
        load(write_policy(), protocol="openpi-aloha").infer(OBSERVATION)
    for settings, words in [({"requests": 5}, "`requests`"), ({"step": 2}, "'steps'"), ({"device": "cuda:1"}, "first")]:
        with pytest.raises(library.InputError, match=words):
            library.load_policy("demo", **settings)


def warnings_of(file, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        load(file, settings="fast.yaml", **settings)
    return " ".join(str(each.message) for each in caught if each.category is UserWarning)


@pytest.mark.slow
@pytest.mark.parametrize("named", [{"checkpoint": "model.safetensors"}, {}])
def test_other_weights_and_another_device_are_told(named):
    write_weights("model.safetensors", 2**21)
    file = write_policy(load="open(settings.checkpoint or 'model.safetensors', 'rb').read()")
    record = library.measure(file, device="cpu", requests=20, warmup=2, **named)
    write_settings_file("fast.yaml", read_spec({"policy": file, **named}), record)
    assert warnings_of(file) == ""
    if not named:
        assert "not known which weights" in warnings_of(file, options={"weights": "others"})

    write_weights("model.safetensors", 2**22)
    Path("fast.yaml").write_text(Path("fast.yaml").read_text().replace(record.device.model, "Jetson Thor"))
    with started("host", file, "--settings", "fast.yaml", "--port", 0, "--device", "cpu") as process:
        on_screen = process.stderr.readline() + process.stderr.readline()
    for text in (warnings_of(file), on_screen):
        assert "measured on Jetson Thor" in text and "measured with other weights" in text


def test_host_is_not_ready_until_it_has_warmed_up_and_reset():
    file = write_policy(
        "def reset(self):\n    open('events', 'a').write('reset ')",
        infer="open('events', 'a').write('infer ')\nwhile not os.path.exists('go'): time.sleep(0.01)\nreturn [[1]]",
    )
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with started("host", file, "--speedups", "malloc", "--port", port, "--device", "cpu") as process:
        wait_for(Path("events").exists)
        assert httpx.get(f"{url}/v2/health/ready").status_code == 503
        assert httpx.post(f"{url}{INFER_PATH}", json={}).status_code == 503
        Path("go").touch()
        next(line for line in process.stderr if line.startswith("Serving"))
        assert Path("events").read_text().endswith("infer infer infer reset ")
        assert httpx.get(f"{url}/v2/health/ready").status_code == 200
        assert re.search(r"request_seconds_count 0\.0", httpx.get(f"{url}/metrics").text)
        assert httpx.post(f"{url}/vlaprof/warm-up/reset").status_code == 404


def test_a_failure_while_warming_up_stops_the_start():
    file = write_policy(infer="raise ValueError('no')")
    result = vlaprof("host", file, "--speedups", "malloc", "--port", 0, "--device", "cpu")
    assert result.code == 3 and "ValueError: no" in result.text and "Serving" not in result.text
    with pytest.raises(library.PolicyError, match="ValueError: no"):
        load(file, speedups="malloc")
