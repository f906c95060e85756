"""Builds well-known policies with random weights, and measures each as `run` would."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from vlaprof.common.errors import InputError, PolicyError, VlaprofError
from vlaprof.common.folders import cache_folder
from vlaprof.common.messages import as_flag
from vlaprof.common.model import Model
from vlaprof.profiler.drivers.dispatch import measure
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.own_server import BOOT_SCRIPT
from vlaprof.profiler.measure.processes.interpreter import find_interpreter
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.signing import SigningKey
from vlaprof.protocols.reference import REFERENCE_POLICIES, backbone_folder_name

_LEAST_SIGNAL_EXIT_CODE = 128


class Outcome(Model):
    """What became of one policy."""

    name: str
    exit_code: int = 0
    problem: str | None = None
    parameters: int | None = None
    folder: Path | None = None
    """Of a checkpoint that was kept."""
    record: Record | None = None
    record_path: Path | None = None
    log_path: Path | None = None

    @classmethod
    def of_error(cls, name: str, error: VlaprofError) -> "Outcome":
        return cls(name=name, exit_code=error.exit_code, problem=error.message.spelled(as_flag))


def choose(names: Sequence[str]) -> list[str]:
    """All of them, if none is named."""
    for name in names:
        if name not in REFERENCE_POLICIES:
            raise InputError(f"There is no reference policy '{name}'. Choose from {', '.join(REFERENCE_POLICIES)}.")
    return list(dict.fromkeys(names or REFERENCE_POLICIES))


def build_each(
    names: Sequence[str], python: str | None, parent: Path, small: bool, progress: Progress
) -> Iterator[Outcome]:
    """Keeps each checkpoint in a new folder under `parent`."""
    interpreter = find_interpreter(python, "lerobot")
    for name in names:
        folder = parent.absolute() / name
        try:
            for path in (folder, folder.with_name(backbone_folder_name(name))):
                if path.exists():
                    raise InputError(f"{path} exists already. Remove it, or build in another folder.")
            parameters = _build(name, interpreter, folder, small, progress.prefixed(f"{name}: "))
            yield Outcome(name=name, parameters=parameters, folder=folder)
        except VlaprofError as error:
            yield Outcome.of_error(name, error)


def measure_each(names: Sequence[str], order: Order, small: bool, progress: Progress) -> Iterator[Outcome]:
    """The order has the settings that the policies share. Only an interrupt keeps the next one from being tried."""
    if order.spec.sign_key:
        SigningKey.open(order.spec.sign_key)
    interpreter = find_interpreter(order.spec.python, "lerobot")
    with open_target(order.spec.device) as target:
        gpu_bytes = target.device.memory_bytes if target.is_gpu else None
    for name in names:
        try:
            if not small:
                _require_room(name, gpu_bytes)
            outcome = _build_and_measure(name, interpreter, order, small, progress.prefixed(f"{name}: "))
        except VlaprofError as error:
            outcome = Outcome.of_error(name, error)
        yield outcome
        if outcome.exit_code >= _LEAST_SIGNAL_EXIT_CODE:
            return


def _require_room(name: str, gpu_bytes: int | None) -> None:
    """LeRobot builds a policy in the host's memory, and then moves it to the GPU."""
    weights_gb = REFERENCE_POLICIES[name].weights_gb
    free_gb = psutil.virtual_memory().available / 1e9
    if weights_gb > free_gb:
        raise PolicyError(f"Its weights alone take {weights_gb} GB, and the host has {free_gb:.1f} GB of memory free.")
    if gpu_bytes and weights_gb > gpu_bytes / 1e9:
        raise PolicyError(f"Its weights alone take {weights_gb} GB, and the GPU has {gpu_bytes / 1e9:.1f} GB.")


def _build_and_measure(name: str, python: str, order: Order, small: bool, progress: Progress) -> Outcome:
    # In the cache, because /tmp is often in memory.
    with _scratch_folder() as scratch:
        folder = Path(scratch, name).absolute()
        parameters = _build(name, python, folder, small, progress)
        spec = order.spec.changed(
            policy=str(folder),
            name=f"{name}-small-random-weights" if small else f"{name}-random-weights",
            options={"skip_random_init": "true"},
            requests=order.spec.requests or LEAST_SCORED_REQUESTS,
            launches=order.spec.launches or 1,
        )
        ending = measure(order.changed(spec=spec), progress)
    problem = ending.fault or ending.error
    return Outcome(
        name=name,
        exit_code=ending.exit_code,
        problem=problem.spelled(as_flag) if problem else None,
        parameters=parameters,
        record=ending.record,
        record_path=ending.record_path,
        log_path=ending.log_path,
    )


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="reference-", dir=cache_folder())
    except OSError as error:
        raise InputError(f"It cannot be written to the cache ({error}). Set XDG_CACHE_HOME to a folder.") from error


def _build(name: str, python: str, folder: Path, small: bool, progress: Progress) -> int:
    """Returns the number of parameters."""
    progress.phase("Writing random weights")
    command = [python, str(BOOT_SCRIPT), "reference", name, str(folder), "small" if small else "full"]
    variables = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    child = GuardedProcess(command, variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        output, errors = child.process.communicate()
    finally:
        child.stop()
    if child.process.returncode == 0:
        return int(_last_line(output))
    if child.process.returncode == InputError.exit_code:
        raise InputError(_last_line(output))
    if child.process.returncode < 0:
        raise PolicyError(f"Building it was ended by signal {-child.process.returncode}. Memory may have run out.")
    raise PolicyError(f"It could not be built: {_last_line(errors)}")


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
