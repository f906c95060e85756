"""What can be measured on this machine, and why not the rest."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from os import getpid

from vlaprof.common.errors import InputError
from vlaprof.profiler.measure.devices import machine
from vlaprof.profiler.measure.devices.nvml import Gpu, Nvml, open_nvml
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.devices.visibility import visible_gpus
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.processes.interpreter import TorchBuild, describe_torch, find_interpreter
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
    host = machine.describe_host()
    size = f"{host.cpu}, {host.usable_cores} cores, {host.memory_bytes / 2**30:.0f} GiB."
    probe = ResidentProbe()
    probe.watch(getpid())
    probe.start_span()
    probe.sample(after_requests=0)
    absent_reason = probe.end_span(Runtime()).absent_reason
    if absent_reason:
        return Finding("cpu", ok=False, detail=f"{size} {absent_reason}")
    return Finding("cpu", ok=True, detail=f"{size} M is the peak of resident memory.")


def _gpus() -> list[Finding]:
    try:
        with open_nvml() as nvml:
            if nvml is None:
                return [_without_nvml()]
            return list(_driver_and_its_gpus(nvml))
    except InputError as error:
        return [Finding("NVIDIA driver", ok=False, detail=str(error))]


def _driver_and_its_gpus(nvml: Nvml) -> Iterator[Finding]:
    version = nvml.driver or "Unknown version"
    yield Finding("NVIDIA driver", ok=True, detail=f"{version}, with {len(nvml.gpus)} devices.")
    visible = visible_gpus(nvml)
    for gpu in nvml.gpus:
        if gpu in visible:
            yield Finding(f"cuda:{visible.index(gpu)}", ok=True, detail=_describe_gpu(gpu))
        else:
            yield Finding(f"GPU {gpu.index}", ok=False, detail=f"{gpu.name} is hidden by CUDA_VISIBLE_DEVICES.")
    for index, problem in nvml.problems.items():
        yield Finding(f"GPU {index}", ok=False, detail=f"{problem}.")


def _without_nvml() -> Finding:
    if machine.nvmap_used_bytes() is not None:
        return Finding("cuda:0", ok=True, detail="A Jetson without NVML. M is the growth of NvMapMemUsed.")
    if machine.has_nvidia_device():
        detail = "No NVML, so M is absent. A container needs the `utility` capability."
        return Finding("cuda:0", ok=False, detail=detail)
    unsupported_gpu = machine.unsupported_gpu()
    if unsupported_gpu:
        return Finding("GPU", ok=False, detail=f"This machine has {unsupported_gpu}.")
    return Finding("GPU", ok=False, detail="No NVIDIA driver was found.")


def _describe_gpu(gpu: Gpu) -> str:
    listed = gpu.process_bytes()
    description = f"{gpu.name}, {gpu.uuid}. {_describe_memory(gpu)} Processes listed: {len(listed)}."
    if None in listed.values():
        description += " It lists no memory for them, so M is a device difference."
    return description


def _describe_memory(gpu: Gpu) -> str:
    used_bytes = gpu.used_bytes()
    if used_bytes is None or gpu.total_bytes is None:
        return "It gives no device-wide memory figure, so M needs its process list or NvMapMemUsed."
    in_use = f"{used_bytes / 2**30:.1f} of {gpu.total_bytes / 2**30:.1f} GiB in use"
    if gpu.counts_reservation:
        return f"{in_use}, the driver's reservation included."
    return f"{in_use}."


def _default_device(python: str | None) -> Iterator[Finding]:
    try:
        with open_target("auto") as target:
            yield Finding("--device auto", ok=True, detail=f"Takes {target.device.uuid or target.device.kind}.")
            interpreter = find_interpreter(python, "demo")
            torch = describe_torch(interpreter, target.environment())
    except InputError as error:
        yield Finding("A default run", ok=False, detail=str(error))
        return
    if torch.can_use_gpu:
        yield Finding("torch", ok=True, detail=f"{torch.version}, which can use the GPU.")
    elif target.is_gpu:
        yield _torch_without_the_gpu(torch, interpreter)
    else:
        yield Finding("torch", ok=True, detail=f"{torch.version}.")


def _torch_without_the_gpu(torch: TorchBuild, interpreter: str) -> Finding:
    install = f"uv pip install --python {shlex.quote(interpreter)} --reinstall-package torch --torch-backend auto torch"
    detail = f"{torch.version} {_torch_problem(torch)}. To get a build that suits the driver, run: {install}"
    return Finding("torch", ok=False, detail=detail)


def _torch_problem(torch: TorchBuild) -> str:
    if torch.cuda_version is None:
        return "was built without CUDA"
    with open_nvml() as nvml:
        driver_cuda_version = nvml.cuda_version if nvml else None
    if driver_cuda_version:
        driver_major = driver_cuda_version // 1000
        driver_minor = driver_cuda_version % 1000 // 10
        torch_major = int(torch.cuda_version.partition(".")[0])
        if torch_major > driver_major:
            return (
                f"is built for CUDA {torch.cuda_version}, and needs a newer driver than this one, which supports "
                f"CUDA {driver_major}.{driver_minor}"
            )
    return "cannot use the GPU"


def _policies(python: str | None) -> Iterator[Finding]:
    for kind, subject in _POLICIES.items():
        try:
            yield Finding(subject, ok=True, detail=f"Can run in {find_interpreter(python, kind)}.")
        except InputError as error:
            yield Finding(subject, ok=False, detail=str(error))
