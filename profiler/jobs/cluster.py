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
from vlaprof.common.messages import Message, as_message, joined, message
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs.environment import Facts, Interpreter, read_environment
from vlaprof.profiler.jobs.scheduler import Scheduler, Task
from vlaprof.profiler.jobs.worker import Worker
from vlaprof.profiler.measure.devices.machine import cpu_model
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.record.store import keep
from vlaprof.profiler.spec.run import Spec

# Ray runs a lost worker's cell again, whole, up to this many times.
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


@dataclass(frozen=True)
class _NodeResult:
    ending: Ending
    files: dict[str, bytes]
    """The record, the log and any trace, by their names."""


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
            raise InputError(f"Cannot join the Ray cluster at {address}: {_lines_of(error)[0]}") from error
        try:
            yield RayScheduler(ray, _survey(ray))
        finally:
            ray.shutdown()


def _lines_of(error: BaseException) -> list[str]:
    return str(error).strip().splitlines() or [type(error).__name__]


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Ray writes to standard output, from C++ too, and we keep standard output for the result."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _survey(ray: Any) -> list[Node]:
    read_models = ray.remote(_read_models)
    nodes = []
    for node in ray.nodes():
        resources = node["Resources"]
        if not node["Alive"] or not resources.get("CPU"):
            continue
        gpus = resources.get("GPU", 0)
        on_this_node = read_models.options(num_cpus=0, label_selector={_NODE_ID: node["NodeID"]})
        model_of_cpu, model_of_gpus = ray.get(on_this_node.remote(has_gpus=gpus > 0))
        nodes.append(Node(node["NodeID"], resources["CPU"], model_of_cpu, gpus, model_of_gpus, _gpu_type(resources)))
    return nodes


def _gpu_type(resources: dict[str, float]) -> str | None:
    for key in resources:
        if key.startswith(_TYPE_PREFIX):
            return key.removeprefix(_TYPE_PREFIX)
    return None


def _read_models(has_gpus: bool) -> tuple[str, str | None]:
    """Runs on a node. Returns its CPU's model, and its GPUs' model if they all have the same."""
    if not has_gpus:
        return cpu_model(), None
    with open_nvml() as nvml:
        models = {gpu.name for gpu in nvml.gpus} if nvml else set()
    if len(models) != 1:
        return cpu_model(), None
    return cpu_model(), models.pop()


def _means_the_cpu(device: str, nodes: Sequence[Node]) -> bool:
    if device == "auto":
        return not any(node.gpus for node in nodes)
    return device == "cpu"


def _has_gpu_named(node: Node, device: str) -> bool:
    if not node.gpu_model:
        return False
    names = ["auto", node.gpu_model.casefold()]
    if node.gpu_type:
        names.append(node.gpu_type.casefold())
    return device.casefold() in names


def nodes_for(device: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes on which a cell gets the same figures.

    For a GPU, they are those with that model. For the CPU, they are those with the most cores, of one model.
    """
    if not nodes:
        raise InputError("no node of the cluster offers a CPU.")
    if _means_the_cpu(device, nodes):
        largest = max((node.cores, node.cpu_model) for node in nodes)
        return [node for node in nodes if (node.cores, node.cpu_model) == largest]
    matching = [node for node in nodes if _has_gpu_named(node, device)]
    if len({node.gpu_model for node in matching}) != 1:
        models = sorted({node.gpu_model for node in nodes if node.gpu_model})
        raise InputError(
            message(
                "on this cluster, {--device} is one of {choices}, and not '{device}'.",
                choices=", ".join([*models, "cpu"]),
                device=device,
            )
        )
    return matching


def resources_for(device: str, nodes: Sequence[Node]) -> dict[str, Any]:
    """Ray's options for a whole GPU with its share of the cores, or for all the cores of a node."""
    chosen = nodes_for(device, nodes)
    selector = {_NODE_ID: f"in({','.join(node.id for node in chosen)})"}
    if _means_the_cpu(device, nodes):
        return {"num_cpus": chosen[0].cores, "label_selector": selector}
    cores_per_gpu = min(int(node.cores // node.gpus) for node in chosen)
    return {"num_gpus": 1, "num_cpus": max(1, cores_per_gpu), "label_selector": selector}


def _measure_on_node(order: Order, folder: Path | None) -> _NodeResult:
    """Nothing reaches the caller before the end, so a lost worker leaves no part of a cell behind."""
    if folder and not folder.is_dir():
        folder = None
    with tempfile.TemporaryDirectory() as out:
        ending = Worker(order.changed(spec=order.spec.changed(out=out)), folder=folder).follow()
        return _NodeResult(ending, {file.name: file.read_bytes() for file in Path(out).iterdir()})


class RayScheduler(Scheduler):
    def __init__(self, ray: Any, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._ray = ray
        self._measure = ray.remote(_measure_on_node)

    def describe_device(self, spec: Spec) -> str:
        if not spec.starts_its_server:
            raise InputError(message("on a cluster, another project's server needs {--launch}."))
        node = nodes_for(spec.device, self._nodes)[0]
        model = node.cpu_model if _means_the_cpu(spec.device, self._nodes) else node.gpu_model
        cores = resources_for(spec.device, self._nodes)["num_cpus"]
        return f"{model}, {cores:g} cores"

    def describe_environment(self, device: str, interpreter: Interpreter, folder: Path) -> Facts | None:
        """Of all the nodes that may get the cell. One more node that is like the others changes nothing."""
        read = self._ray.remote(read_environment)
        answers = [
            read.options(num_cpus=0, label_selector={_NODE_ID: node.id}).remote(interpreter, folder)
            for node in nodes_for(device, self._nodes)
        ]
        try:
            of_each_node = self._ray.get(answers)
        except self._ray.exceptions.RayError:
            return None
        if None in of_each_node:
            return None
        texts: dict[str, set[str]] = {}
        for facts in of_each_node:
            for name, text in facts.items():
                texts.setdefault(name, set()).add(text)
        return {name: "\n".join(sorted(distinct)) for name, distinct in texts.items()}

    def submit(self, task: Task) -> None:
        spec = task.order.spec
        resources = resources_for(spec.device, self._nodes)
        if spec.url:
            # Two launched servers on one node would need the same port, so each takes all of its node's cores.
            resources["num_cpus"] = max(node.cores for node in nodes_for(spec.device, self._nodes))
        # Ray shows a task only the GPU that it was given.
        device = "cpu" if _means_the_cpu(spec.device, self._nodes) else "cuda:0"
        order = task.order.changed(spec=spec.changed(device=device))

        def on_done(done: Future[_NodeResult]) -> None:
            task.on_end(task, _collect(done, Path(str(spec.out))))

        measure = self._measure.options(**resources, max_retries=_RETRIES, name=spec.name)
        measure.remote(order, task.folder).future().add_done_callback(on_done)

    def close(self) -> None:
        """Leaving the cluster stops our tasks."""


def _collect(done: Future[_NodeResult], out: Path) -> Ending:
    """Writes the node's files into `out`."""
    error = done.exception()
    if error is not None:
        cause = as_message(f"Ray could not run it: {_lines_of(error)[-1]}")
        return Ending(exit_code=PolicyError.exit_code, fault=cause)
    result = done.result()
    problems: list[str | Message] = []
    if result.ending.error:
        problems.append(result.ending.error)
    for name, content in result.files.items():
        _, problem = keep(out / Path(name).name, content, "file")
        if problem:
            problems.append(problem)
    if not problems:
        return result.ending
    return result.ending.changed(error=joined(problems))
