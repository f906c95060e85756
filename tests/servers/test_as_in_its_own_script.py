"""A policy that runs in its own project runs here too, or the message says what to change."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUICK, vlaprof, write_policy

NETWORK = "HORIZON = 5\n"
LOAD = "def load(settings):\n    return HORIZON\n"
IMPORT = (
    "import sys; from vlaprof.servers.policies.loading import load_from_file; "
    "print(load_from_file(sys.argv[1], 'load', None))"
)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.slow
def test_a_policy_file_inside_a_package_is_measured_with_its_neighbours_on_record():
    write({"policy/Mine/network.py": NETWORK, "policy/Mine/__init__.py": "from .deploy_policy import *"})
    infer = "from .network import HORIZON\nreturn np.zeros((HORIZON, 7))"
    result = vlaprof("run", write_policy(infer=infer, name="policy/Mine/deploy_policy.py"), *QUICK, "--json")
    assert (result.code, result.json["protocol"]["prediction_horizon"]) == (0, 5)
    assert "network.py" in str(result.json["policy"]["source_files"])


@pytest.mark.parametrize(
    ("file", "first_line", "others"),
    [
        ("policy/Mine/deploy.py", "from .network import HORIZON", {"policy/Mine/network.py": NETWORK}),
        ("policy/Mine/deploy.py", "from ..network import HORIZON", {"policy/network.py": NETWORK}),
        ("policy/Mine/deploy.py", "from policy.Mine.network import HORIZON", {"policy/Mine/network.py": NETWORK}),
        ("policy/Mine/policy.py", "from .network import HORIZON", {"policy/Mine/network.py": NETWORK}),
        ("policy/pi-0.5/v1.2.py", "from .network import HORIZON", {"policy/pi-0.5/network.py": NETWORK}),
        ("policy/__init__.py", "from .network import HORIZON", {"policy/network.py": NETWORK}),
        ("json/deploy.py", "from . import HORIZON", {"json/__init__.py": NETWORK}),
        ("deploy.py", "from .network import HORIZON", {"network.py": NETWORK}),
        (
            "policy/Mine/deploy.py",
            "from .network import HORIZON",
            {"policy/Mine/network.py": "from ..shared import *", "policy/shared.py": NETWORK},
        ),
        (
            "src/robot/deploy.py",
            "from .network import HORIZON",
            {"src/robot/__init__.py": NETWORK, "src/robot/network.py": "from robot import HORIZON"},
        ),
        (
            "robot/deploy.py",
            "from network import HORIZON",
            {"robot/network.py": NETWORK, "robot/__init__.py": "raise RuntimeError('not needed')"},
        ),
    ],
)
def test_the_ways_to_import_from_a_package(file, first_line, others):
    write({file: f"{first_line}\n{LOAD}", **others})
    Path("start").mkdir()
    # As for the server, the working folder is not on the import path.
    write({"start/up.py": IMPORT})
    done = subprocess.run([sys.executable, "start/up.py", Path(file).absolute()], capture_output=True, text=True)
    assert done.stdout == "5\n", done.stderr


GUIDED = """
import torch
class Policy:
    {decorator}
    def infer(self, observation):
        actions = torch.ones(5, 7, requires_grad=True)
        return torch.autograd.grad((actions**2).sum(), actions)[0]
def load(settings):
    return Policy()
"""


@pytest.mark.slow
def test_guidance_is_told_how_to_have_its_gradients():
    pytest.importorskip("torch")
    write({"guided.py": GUIDED.format(decorator="")})
    result = vlaprof("run", "guided.py", *QUICK)
    assert result.code == 3 and "vlaprof turns torch's gradients off" in result.text
    assert "put @torch.enable_grad() above its infer()" in result.text
    write({"guided.py": GUIDED.format(decorator="@torch.enable_grad()")})
    assert vlaprof("run", "guided.py", *QUICK).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", ["(x * 2).sum().backward()", "(x * 2).register_hook(print)", "(x * 2).retain_grad()", "unused(x * 2)"]
)
def test_the_other_ways_to_miss_gradients(code):
    from vlaprof.servers.faults import explain_fault

    torch = pytest.importorskip("torch")

    def unused(tensor):
        with torch.enable_grad():
            torch.autograd.grad((tensor + torch.ones(1, requires_grad=True)).sum(), x)

    x = torch.ones(1, requires_grad=True)
    with torch.no_grad(), pytest.raises(RuntimeError) as raised:
        eval(code, {"x": x, "unused": unused})
    assert "enable_grad()" in str(explain_fault(raised.value, "resetting", turned_gradients_off=True))
    assert "enable_grad()" not in str(explain_fault(raised.value, "loading", turned_gradients_off=False))
