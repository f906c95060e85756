"""With a stand-in for Ray. The tests among the peers use a real cluster."""

import sys
from concurrent.futures import Future
from pathlib import Path

import pytest

from tests.support import write_policy
from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_key
from vlaprof.profiler.jobs.cluster import Node, RayScheduler, resources_for
from vlaprof.profiler.jobs.environment import Interpreter
from vlaprof.profiler.jobs.scheduler import Task
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.spec.run import Spec


class InlineRay:
    """Runs a remote function at once in this process, or fails with the given error."""

    def __init__(self, error=None):
        self.error = error

    def remote(self, function):
        return RemoteFunction(function, self.error)

    def get(self, calls):
        return [call.done.result() for call in calls]


class RemoteFunction:
    def __init__(self, function, error):
        self.function = function
        self.error = error
        self.done = Future()

    def options(self, **options):
        return RemoteFunction(self.function, self.error)

    def remote(self, *arguments):
        if self.error is None:
            self.done.set_result(self.function(*arguments))
        else:
            self.done.set_exception(self.error)
        return self

    def future(self):
        return self.done


def run_on(ray, out="records"):
    endings = []
    spec = Spec(policy=write_policy(), requests=3, warmup=0, out=out)
    task = Task(Order(spec=spec), Path.cwd(), lambda _, ending: endings.append(ending))
    RayScheduler(ray, [Node("a", 2, "Xeon")]).submit(task)
    (ending,) = endings
    return ending


def test_the_environment_is_that_of_the_nodes_however_many_are_alike():
    def environment(names, python=sys.executable):
        scheduler = RayScheduler(InlineRay(), [Node(name, 2, "Xeon") for name in names])
        return scheduler.describe_environment("cpu", Interpreter(python), Path.cwd())

    of_one_node = environment("a")
    assert "the package numpy" in of_one_node and environment("ab") == of_one_node
    assert environment("a", python="missing/python") is None


def test_what_a_cell_asks_of_a_cluster():
    nodes = [
        Node("a", 64, "EPYC", 8, "NVIDIA A100-SXM4-40GB", "A100"),
        Node("b", 64, "Xeon", 4, "NVIDIA A100-SXM4-80GB", "A100"),
        Node("c", 16, "Xeon", 1, "NVIDIA L4", "L4"),
        Node("d", 24, "Xeon", 2, "NVIDIA L4", "L4"),
        Node("mixed", 24, "Xeon", 2, None, "L4"),
    ]

    def asked(device, nodes):
        resources = resources_for(device, nodes)
        return resources.get("num_gpus"), resources["num_cpus"], *resources["label_selector"].values()

    assert asked("l4", nodes) == asked("auto", nodes[2:]) == (1, 12, "in(c,d)")
    assert asked("NVIDIA A100-SXM4-40GB", nodes) == (1, 8, "in(a)")
    assert asked("cpu", nodes) == (None, 64, "in(b)")
    for device in ("auto", "A100"):
        with pytest.raises(InputError, match="one of NVIDIA A100-SXM4-40GB, NVIDIA A100-SXM4-80GB, NVIDIA L4, cpu"):
            resources_for(device, nodes)


@pytest.mark.parametrize(
    ("error", "cause"), [(RuntimeError("A trace\nThe node died."), "The node died."), (TimeoutError(), "TimeoutError")]
)
def test_a_task_that_ray_loses_ends_with_a_fault(error, cause):
    ending = run_on(InlineRay(error))
    assert (ending.exit_code, ending.record, ending.error) == (3, None, None)
    assert str(ending.fault) == f"Ray could not run it: {cause}"


@pytest.mark.slow
def test_the_files_of_a_node_are_written_here():
    ending = run_on(InlineRay())
    assert (ending.record.status, ending.fault, ending.error) == ("complete", None, None)
    assert sorted(file.suffix for file in Path("records").iterdir()) == [".json", ".log"]


@pytest.mark.slow
def test_files_that_cannot_be_written_here_are_kept_elsewhere():
    Path("records").touch()
    ending = run_on(InlineRay())
    assert ending.record and ending.fault is None
    assert "is kept at" in ending.error.spelled(as_key)
