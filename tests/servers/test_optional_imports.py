"""A file that runs as a script is not made a part of its package by an import that it does not need."""

from pathlib import Path

import pytest

from tests.support import QUICK, vlaprof, write_policy


@pytest.mark.parametrize(
    "imports",
    [
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .network import SIZE\n",
        "try:\n    from .network import SIZE\nexcept ImportError:\n    from network import SIZE\n",
    ],
)
@pytest.mark.slow
def test_its_package_is_left_alone(imports):
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("import a_simulator_that_is_not_installed")
    Path("mine/network.py").write_text("SIZE = 1")
    policy = Path(write_policy(name="mine/policy.py"))
    policy.write_text(imports + policy.read_text())
    assert vlaprof("run", policy, *QUICK).code == 0
