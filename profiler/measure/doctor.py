"""What can be measured on this machine, and why not the rest."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from os import getpid

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.devices.nvml import Gpu, open_nvml
from vlaprof.profiler.measure.devices.selection import open_target, visible_gpus
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.processes.interpreter import describe_torch, find_interpreter
from vlaprof.protocols.control import PolicyKind, Runtime

_POLICIES: dict[PolicyKind, str] = {"file": "Policy files", "demo": "The demo", "lerobot": "LeRobot"}


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def examine(python: str | None) -> list[Finding]:
    return [_cpu(), *_gpus(), *_default_device(python), *_policies(python)]


def _cpu() -> Finding:
    host, probe = machine.describe_host(), ResidentProbe()
    probe.watch(getpid())
    probe.start_span()
    probe.sample(0)
    absent = probe.end_span(Runtime()).absent
    size = f"{host.cpu}, {host.usable_cores} cores, {host.memory_bytes / 2**30:.0f} GiB."
    return Finding("cpu", not absent, f"{size} {absent or 'M is the peak of resident memory.'}")


def _gpus() -> Iterator[Finding]:
    try:
        with open_nvml() as nvml:
            if nvml is None:
                yield _without_nvml()
                return
            yield Finding("NVIDIA driver", True, f"{nvml.driver or 'Unknown version'}, with {len(nvml.gpus)} devices.")
            visible = visible_gpus(nvml)
            for gpu in nvml.gpus:
                if gpu in visible:
                    yield Finding(f"cuda:{visible.index(gpu)}", True, _describe(gpu))
                else:
                    yield Finding(f"GPU {gpu.index}", False, f"{gpu.name} is hidden by CUDA_VISIBLE_DEVICES.")
            for index, problem in nvml.problems.items():
                yield Finding(f"GPU {index}", False, f"{problem}.")
    except InputError as error:
        yield Finding("NVIDIA driver", False, str(error))


def _without_nvml() -> Finding:
    if machine.nvmap_used_bytes() is not None:
        return Finding("cuda:0", True, "A Jetson without NVML. M is the growth of NvMapMemUsed.")
    if machine.has_nvidia_device():
        return Finding("cuda:0", False, "No NVML, so M is absent. A container needs the `utility` capability.")
    other = machine.unsupported_gpu()
    return Finding("GPU", False, f"This machine has {other}." if other else "No NVIDIA driver was found.")


def _describe(gpu: Gpu) -> str:
    used_bytes, listed = gpu.used_bytes(), gpu.process_bytes()
    if used_bytes is None or gpu.total_bytes is None:
        memory = "It gives no device-wide memory figure, so M needs its process list or NvMapMemUsed."
    else:
        reservation = ", the driver's reservation included" if gpu.counts_reservation else ""
        memory = f"{used_bytes / 2**30:.1f} of {gpu.total_bytes / 2**30:.1f} GiB in use{reservation}."
    unsized = " It lists no memory for them, so M is a device difference." if None in listed.values() else ""
    return f"{gpu.name}, {gpu.uuid}. {memory} Processes listed: {len(listed)}.{unsized}"


def _default_device(python: str | None) -> Iterator[Finding]:
    try:
        with open_target("auto") as target:
            yield Finding("--device auto", True, f"Takes {target.device.uuid or target.device.kind}.")
            interpreter = find_interpreter(python, "demo")
            version, built_for, sees_gpu = describe_torch(interpreter, target.environment())
    except InputError as error:
        yield Finding("A default run", False, str(error))
        return
    if not target.is_gpu or sees_gpu:
        yield Finding("torch", True, f"{version}{', which can use the GPU' if sees_gpu else ''}.")
        return
    with open_nvml() as nvml:
        major, minor = divmod((nvml and nvml.cuda_version) or 0, 1000)
    problem = "cannot use the GPU" if built_for else "was built without CUDA"
    if built_for and major and int(built_for.partition(".")[0]) > major:
        problem = (
            f"is built for CUDA {built_for}, and needs a newer driver than this one, which supports CUDA "
            f"{major}.{minor // 10}"
        )
    install = f"uv pip install --python {shlex.quote(interpreter)} --reinstall-package torch --torch-backend auto torch"
    yield Finding("torch", False, f"{version} {problem}. To get a build that suits the driver, run: {install}")


def _policies(python: str | None) -> Iterator[Finding]:
    for kind, subject in _POLICIES.items():
        try:
            yield Finding(subject, True, f"Can run in {find_interpreter(python, kind)}.")
        except InputError as error:
            yield Finding(subject, False, str(error))
