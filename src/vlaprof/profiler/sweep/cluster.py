"""Runs cells on an existing Ray cluster. The scheduling and the retries are Ray's."""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlaprof.profiler.measure.processes.child_run import ChildRun, Ending
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.settings import CELL_VARIABLE
from vlaprof.profiler.record.store import write_atomically
from vlaprof.profiler.sweep.cells import Cell
from vlaprof.protocols.errors import InputError

_RETRIES = 3
_MODEL_PREFIX = "accelerator_type:"


@contextmanager
def connect(address: str) -> Iterator["ClusterRunner"]:
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise InputError("--ray needs Ray. Install vlaprof with its `ray` extra, here and on every node.") from error
    if address == "local":
        raise InputError("--ray names a cluster that exists. For this machine, leave it out.")
    with _output_to_stderr():
        try:
            ray.init(address=address, logging_level="error", log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from error
        try:
            yield ClusterRunner(ray, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        finally:
            ray.shutdown()


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Ray writes to standard output, from C++ too, and that belongs to the result."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def resources_for(device: str, nodes: Sequence[dict[str, float]]) -> dict[str, Any]:
    """A whole GPU of one model with its share of the cores, or all the cores of one of the largest nodes."""
    models = sorted(
        {key.removeprefix(_MODEL_PREFIX) for node in nodes for key in node if key.startswith(_MODEL_PREFIX)}
    )
    if device == "cpu" or (device == "auto" and not any(node.get("GPU") for node in nodes)):
        if not (cores := max(node.get("CPU", 0) for node in nodes)):
            raise InputError("no node of the cluster offers a CPU.")
        return {"num_cpus": cores}
    matching = [model for model in models if device == "auto" or model.casefold() == device.casefold()]
    if len(matching) != 1:
        raise InputError(f"on this cluster, device is one of {', '.join([*models, 'cpu'])}, and not '{device}'.")
    holders = [node for node in nodes if _MODEL_PREFIX + matching[0] in node and node.get("GPU")]
    cores = min(max(1, int(node.get("CPU", 0) // node["GPU"])) for node in holders)
    return {"num_gpus": 1, "num_cpus": cores, "accelerator_type": matching[0]}


def _measure_on_worker(arguments: list[str], folder: Path, key: str) -> tuple[Ending, dict[str, bytes]]:
    """Nothing reaches the caller before the end, so a lost worker leaves no part of a cell behind."""
    with tempfile.TemporaryDirectory() as out:
        child = ChildRun([*arguments, f"--out={out}"], (), folder if folder.is_dir() else None, {CELL_VARIABLE: key})
        return child.follow(), {file.name: file.read_bytes() for file in Path(out).iterdir()}


class ClusterRunner:
    def __init__(self, ray: Any, nodes: list[dict[str, float]]) -> None:
        self._ray, self._nodes = ray, nodes

    def describe_device(self, cell: Cell) -> str:
        if cell.settings.url and not cell.settings.launch:
            raise InputError("on a cluster, another project's server needs `launch`.")
        return str(resources_for(cell.settings.device, self._nodes))

    def run(
        self, cells: Sequence[Cell], folder: Path, out: Path, progress: Progress, on_end: Callable[[Cell, Ending], None]
    ) -> None:
        task, pending = self._ray.remote(_measure_on_worker), {}
        for cell in cells:
            resources = resources_for(cell.settings.device, self._nodes)
            arguments = [*cell.settings.arguments(), f"--device={'cuda:0' if 'num_gpus' in resources else 'cpu'}"]
            if cell.settings.url:
                # Launched servers would fight over their port, so each takes its node's cores too.
                resources["num_cpus"] = _cores_of_a_node(resources, self._nodes)
            options = {**resources, "max_retries": _RETRIES, "name": cell.label}
            pending[task.options(**options).remote(arguments, folder, cell.key)] = cell
        while pending:
            progress.say(f"{len(pending)} cells are running or waiting on the cluster")
            for reference in self._ray.wait(list(pending), timeout=1)[0]:
                on_end(pending.pop(reference), self._collect(reference, out))

    def _collect(self, reference: Any, out: Path) -> Ending:
        try:
            returned: tuple[Ending, dict[str, bytes]] = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            return Ending(3, None, f"Ray could not run it: {str(error).strip().splitlines()[-1]}")
        ending, files = returned
        for name, content in files.items():
            write_atomically(out / Path(name).name, content)
        return ending


def _cores_of_a_node(resources: dict[str, Any], nodes: Sequence[dict[str, float]]) -> float:
    model = resources.get("accelerator_type")
    return max(node.get("CPU", 0) for node in nodes if model is None or _MODEL_PREFIX + model in node)
