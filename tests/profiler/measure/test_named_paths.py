"""The paths that a user types for a policy, a checkpoint or an interpreter."""

import shlex
import sys
from pathlib import Path

import pytest

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.measure.processes.interpreter import find_interpreter
from vlaprof.profiler.measure.weights.locating import locate
from vlaprof.profiler.spec.run import Spec


@pytest.mark.parametrize("policy", ["~no-such-user/policy.py", "~no-such-user/act", "~no-such-user"])
def test_a_policy_in_the_home_of_an_unknown_user_is_refused(policy):
    with pytest.raises(InputError, match="does not exist"):
        find_policy(Spec(policy=policy))


def test_a_checkpoint_or_interpreter_in_the_home_of_an_unknown_user_is_refused():
    with pytest.raises(InputError, match="does not exist"):
        locate("~no-such-user/act")
    with pytest.raises(InputError, match="not an interpreter"):
        find_interpreter("~no-such-user/bin/python", "file")


def test_an_interpreter_in_the_working_folder_is_not_taken_from_the_search_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    wrapper = Path("python").absolute()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    wrapper.chmod(0o755)
    assert find_interpreter("./python", "file") == str(wrapper)
