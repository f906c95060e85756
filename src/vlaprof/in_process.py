"""A policy in the caller's own process, run by the same code as in the server."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from vlaprof.common.errors import InputError, in_keywords
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.measure.serving import check_checkpoints, serving_warnings, warm_up_observations
from vlaprof.profiler.measure.sources.observations import inputs_of_the_data
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec
from vlaprof.protocols.control import Resolved, ServerSpec, resolve
from vlaprof.protocols.message_values import MessageError
from vlaprof.protocols.name_reader import NameReader
from vlaprof.protocols.protocol_file import DEFAULT_PRESET, load_protocol
from vlaprof.servers.runner import PolicyRunner

_DEVICES = ("auto", "cpu", "cuda", "cuda:0")
_ONLY_FOR_A_SERVER = ("python", "startup_timeout")


class LoadedPolicy:
    """What `load_policy` returns. Call it from the thread that loaded it, to which CUDA graphs belong."""

    def __init__(self, runner: PolicyRunner, resolved: Resolved) -> None:
        self._runner = runner
        self._reader = NameReader(resolved, instruction_key="instruction")
        self._lock = threading.Lock()

    def infer(self, observation: Mapping[str, Any]) -> np.ndarray:
        """Runs all three stages, and returns the actions in float32.

        `observation` is as a policy file gets it: {"images": {NAME: array}, "state": array, "instruction": text}.
        """
        try:
            checked = self._reader.read(observation)
        except MessageError as error:
            raise InputError(str(error)) from None
        with self._lock, in_keywords(), _keeping_grad_mode():
            return self._runner.infer(checked, time.perf_counter()).actions

    def reset(self) -> None:
        """Call it when an episode begins."""
        with self._lock, in_keywords(), _keeping_grad_mode():
            self._runner.reset()


def load_policy(policy: str | os.PathLike[str], **settings: Any) -> LoadedPolicy:
    """Loads a policy into this process, with the speed-ups and the other settings that it was measured with.

    `policy` is "demo", a policy file or a LeRobot checkpoint. `settings=` names a settings file, and the other keywords
    are the flags of `vlaprof host` that concern the policy, with `_` for `-`. It warns if the file was measured on
    another device or with other weights.

    Raises InputError for bad input, and PolicyError if the policy fails or a speed-up cannot be applied.
    """
    with in_keywords():
        spec = _read_spec(policy, settings)
        with open_target(spec.device) as target:
            device = target.device
        named = find_policy(spec)
        if named.source.kind == "lerobot" and not find_spec("lerobot"):
            raise InputError(f"A LeRobot checkpoint needs LeRobot, and {sys.executable} has none.")
        check_checkpoints(named)
        protocol = protocol_of(spec)
        server_spec = ServerSpec(
            source=named.source,
            device="cuda:0" if device.kind == "cuda" else "cpu",
            protocol=protocol,
            default_inputs=inputs_of_the_data(protocol, load_protocol(DEFAULT_PRESET)),
            tuning=spec.tuning,
            listen_fd=None,
            measured=False,
        )
        runner = PolicyRunner(server_spec)
        with _keeping_the_callers_surroundings(), _keeping_grad_mode():
            runner.load()
            if runner.status.error:
                raise runner.status.error.as_error()
            resolved = resolve(protocol, runner.status.description, server_spec.default_inputs)
            loaded = LoadedPolicy(runner, resolved)
            found_warnings = serving_warnings(spec, named, runner.status.description, device)
            if spec.speedups:
                for observation in warm_up_observations(resolved.protocol):
                    loaded.infer(observation)
                loaded.reset()
    for warning in found_warnings:
        warnings.warn(warning, stacklevel=2)
    return loaded


def _read_spec(policy: Any, settings: dict[str, Any]) -> Spec:
    if not isinstance(policy, str | os.PathLike):
        raise InputError(
            f"load_policy takes demo, a policy file or a LeRobot checkpoint, and was given a {type(policy).__name__}."
        )
    for key in settings.keys() & SETTINGS:
        if "host" not in SETTINGS[key].commands or key in _ONLY_FOR_A_SERVER:
            raise InputError(f"load_policy starts no server and measures nothing, so it cannot take `{key}`.")
    spec = read_spec({**settings, "policy": policy})
    if spec.device.strip().lower() not in _DEVICES:
        raise InputError(
            f"`device` is '{spec.device}', and load_policy uses the CPU or this process's first GPU. "
            "For another GPU, set CUDA_VISIBLE_DEVICES before Python starts."
        )
    return spec


@contextmanager
def _keeping_grad_mode() -> Iterator[None]:
    torch = sys.modules.get("torch")
    was_enabled = torch.is_grad_enabled() if torch else True
    try:
        yield
    finally:
        # The policy may have been the first to import it.
        torch = sys.modules.get("torch")
        if torch:
            torch.set_grad_enabled(was_enabled)


@contextmanager
def _keeping_the_callers_surroundings() -> Iterator[None]:
    arguments = sys.argv
    folder = Path.cwd()
    import_path = list(sys.path)
    sys.argv = list(arguments)
    try:
        yield
    finally:
        # The policy may import more later, so its folders stay, but where they hide none of the caller's modules.
        added = [str(Path(entry).absolute()) for entry in sys.path if entry not in import_path]
        sys.path[:] = [*import_path, *added]
        sys.argv = arguments
        os.chdir(folder)
