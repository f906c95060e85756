"""Runs cells on an existing Ray cluster. The scheduling and the retries are Ray's."""

import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.messages import as_message
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs.scheduler import Scheduler, Task
from vlaprof.profiler.jobs.worker import Worker
from vlaprof.profiler.measure.devices.machine import cpu_model
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.record.store import keep
from vlaprof.profiler.spec.run import Spec

_RETRIES = 3
_TYPE_PREFIX = "accelerator_type:"
_NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Node:
    id: str
    cores: float
    cpu_model: str
    gpus: float = 0
    gpu_model: str | None = None
    """As the driver names it. None if the node has cards of several models, since Ray may hand out any."""
    gpu_type: str | None = None
    """As Ray names it, which is the same for an A100 of 40 and of 80 GB."""


@contextmanager
def connect(address: str) -> Iterator["RayScheduler"]:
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
            yield RayScheduler(ray, _survey(ray))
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


def _survey(ray: Any) -> list[Node]:
    nodes, look = [], ray.remote(_models_here)
    for node in (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")):
        has, here = node["Resources"], {_NODE_ID: node["NodeID"]}
        cpu, gpu = ray.get(look.options(num_cpus=0, label_selector=here).remote(bool(has.get("GPU"))))
        gpu_type = next((key.removeprefix(_TYPE_PREFIX) for key in has if key.startswith(_TYPE_PREFIX)), None)
        nodes.append(Node(node["NodeID"], has["CPU"], cpu, has.get("GPU", 0), gpu, gpu_type))
    return nodes


def _models_here(has_gpus: bool) -> tuple[str, str | None]:
    if not has_gpus:
        return cpu_model(), None
    with open_nvml() as nvml:
        models = {gpu.name for gpu in nvml.gpus} if nvml else set()
    return cpu_model(), models.pop() if len(models) == 1 else None


def _means_the_cpu(device: str, nodes: Sequence[Node]) -> bool:
    return device == "cpu" or (device == "auto" and not any(node.gpus for node in nodes))


def nodes_for(device: str, nodes: Sequence[Node]) -> list[Node]:
    """Nodes on which a cell gets the same figures: those with one model of GPU, or the largest with one of CPU."""
    if not nodes:
        raise InputError("no node of the cluster offers a CPU.")
    if _means_the_cpu(device, nodes):
        largest = max((node.cores, node.cpu_model) for node in nodes)
        return [node for node in nodes if (node.cores, node.cpu_model) == largest]
    matching = [
        node
        for node in nodes
        if node.gpu_model and device.casefold() in ("auto", node.gpu_model.casefold(), str(node.gpu_type).casefold())
    ]
    if len({node.gpu_model for node in matching}) != 1:
        models = sorted({node.gpu_model for node in nodes if node.gpu_model})
        raise InputError(f"on this cluster, device is one of {', '.join([*models, 'cpu'])}, and not '{device}'.")
    return matching


def resources_for(device: str, nodes: Sequence[Node]) -> dict[str, Any]:
    """A whole GPU with its share of the cores, or all the cores of a node."""
    chosen = nodes_for(device, nodes)
    where = {"label_selector": {_NODE_ID: f"in({','.join(node.id for node in chosen)})"}}
    if _means_the_cpu(device, nodes):
        return {"num_cpus": chosen[0].cores, **where}
    return {"num_gpus": 1, "num_cpus": min(max(1, int(node.cores // node.gpus)) for node in chosen), **where}


def _measure_on_node(order: Order, folder: Path | None) -> tuple[Ending, dict[str, bytes]]:
    """Nothing reaches the caller before the end, so a lost worker leaves no part of a cell behind."""
    with tempfile.TemporaryDirectory() as out:
        worker = Worker(
            order.changed(spec=order.spec.changed(out=out)), (), folder if folder and folder.is_dir() else None
        )
        return worker.follow(), {file.name: file.read_bytes() for file in Path(out).iterdir()}


class RayScheduler(Scheduler):
    def __init__(self, ray: Any, nodes: list[Node]) -> None:
        self._ray, self._nodes, self._remote = ray, nodes, ray.remote(_measure_on_node)

    def describe_device(self, spec: Spec) -> str:
        if spec.url and not spec.launch:
            raise InputError("on a cluster, another project's server needs --launch.")
        node, resources = nodes_for(spec.device, self._nodes)[0], resources_for(spec.device, self._nodes)
        return f"{node.gpu_model if 'num_gpus' in resources else node.cpu_model}, {resources['num_cpus']:g} cores"

    def submit(self, task: Task) -> None:
        spec = task.order.spec
        resources = resources_for(spec.device, self._nodes)
        if spec.url:
            # Launched servers would fight over their port, so each takes its node's cores too.
            resources["num_cpus"] = max(node.cores for node in nodes_for(spec.device, self._nodes))
        order = task.order.changed(spec=spec.changed(device="cuda:0" if "num_gpus" in resources else "cpu"))
        reference = self._remote.options(**resources, max_retries=_RETRIES, name=spec.name).remote(order, task.folder)
        reference.future().add_done_callback(lambda done: task.on_end(task, _collect(done, Path(str(spec.out)))))

    def close(self) -> None:
        """Leaving the cluster stops our tasks."""


def _collect(done: Future[tuple[Ending, dict[str, bytes]]], out: Path) -> Ending:
    if error := done.exception():
        return Ending(
            exit_code=PolicyError.exit_code,
            fault=as_message(f"Ray could not run it: {str(error).strip().splitlines()[-1]}"),
        )
    ending, files = done.result()
    problems = [keep(out / Path(name).name, content, "file")[1] for name, content in files.items()]
    return ending.changed(error=" ".join(filter(None, problems)) or ending.error)
