"""Looks into the runtimes that the policy has imported. It imports none and starts none itself."""

import ctypes
import gc
import os
import platform
import random
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from vlaprof.protocols.control import AllocatorStats, JaxStats, Runtime
from vlaprof.protocols.variables import RECORDED_VARIABLES
from vlaprof.servers.packages import imported_versions
from vlaprof.servers.threads import busy_thread_names, policy_threads

_GPU_RUNTIMES = (
    "torch", "jax", "tensorflow", "onnxruntime", "tensorrt", "tensorrt_llm", "vllm", "cupy", "pycuda", "llama_cpp",
)  # fmt: skip
_VERSIONED = (*_GPU_RUNTIMES, "numpy", "transformers", "lerobot", "fastapi", "uvicorn", "httptools")


@dataclass(frozen=True)
class _GpuUse:
    """What one runtime says of its use of GPUs. The defaults are for a runtime that uses none."""

    name: str | None = None
    uuid: str | None = None
    gpus_used: int = 0
    counts_allocations: bool = True
    allocator: AllocatorStats | None = None
    jax: JaxStats | None = None
    offloaded_to: tuple[str, ...] = ()


def started_torch_cuda() -> Any | None:
    """Returns `torch.cuda` if the policy has started it."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda
    return None


def turn_gradients_off() -> None:
    # Inference mode would break a policy that turns gradients on again for guidance.
    torch = sys.modules.get("torch")
    if torch:
        torch.set_grad_enabled(False)


def release_cache() -> None:
    gc.collect()
    cuda = started_torch_cuda()
    if cuda:
        cuda.synchronize()
        cuda.empty_cache()
    # glibc keeps freed blocks too. Other C libraries have no such call.
    c_library = ctypes.CDLL(None)
    if hasattr(c_library, "malloc_trim"):
        c_library.malloc_trim(0)


def reset_peaks() -> None:
    cuda = started_torch_cuda()
    if cuda:
        cuda.reset_peak_memory_stats()


def seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number)
    torch = sys.modules.get("torch")
    if torch:
        torch.manual_seed(number)


def gpu_problem() -> str | None:
    """Why an imported runtime cannot use the GPU, if it cannot."""
    torch = sys.modules.get("torch")
    if torch and not torch.cuda.is_available():
        if torch.version.cuda is None:
            return f"torch {torch.__version__} was built without CUDA"
        return f"torch {torch.__version__} (CUDA {torch.version.cuda}) cannot use it with this driver"
    jax_device = _jax_device()
    if jax_device is not None and jax_device.platform == "cpu":
        return "JAX has no CUDA backend"
    return None


def inspect_runtime(*, given_gpu: bool) -> Runtime:
    jax_use = _jax_gpu_use()
    torch_use = _torch_gpu_use()
    return Runtime(
        versions=_versions(),
        settings={"gc_enabled": gc.isenabled(), **_torch_settings()},
        environment={name: os.environ[name] for name in RECORDED_VARIABLES if name in os.environ},
        has_helpers=bool(policy_threads()),
        busy_threads=busy_thread_names(),
        module_files=_module_files_outside_packages(),
        gpu_runtimes=tuple(name for name in _GPU_RUNTIMES if name in sys.modules),
        gpu_problem=gpu_problem() if given_gpu else None,
        gpu_name=torch_use.name or jax_use.name,
        gpu_uuid=torch_use.uuid,
        allocator=torch_use.allocator,
        jax=jax_use.jax,
        counts_allocations=torch_use.counts_allocations and jax_use.counts_allocations,
        gpus_used=max(torch_use.gpus_used, jax_use.gpus_used),
        offloaded_to=torch_use.offloaded_to,
    )


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), **imported_versions()}
    # These say more of themselves, such as the CUDA that they were built for, and are often run from a checkout.
    for name in _VERSIONED:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = str(version)
    return versions


def _module_files_outside_packages() -> tuple[str, ...]:
    files = []
    for module in list(sys.modules.values()):
        if type(module) is not ModuleType:
            continue
        # `getattr` would make a lazy module import its contents.
        file = str(vars(module).get("__file__") or "")
        if file and file.isprintable() and "-packages/" not in file:
            files.append(file)
    return tuple(files)


def _torch_settings() -> dict[str, str | int | bool]:
    torch = sys.modules.get("torch")
    if not torch:
        return {}
    settings = {"torch_threads": torch.get_num_threads()}
    if started_torch_cuda():
        settings["torch_cuda"] = str(torch.version.cuda)
        settings["cudnn_benchmark"] = bool(torch.backends.cudnn.benchmark)
        # From torch 2.9 the older getter raises once a policy has used the newer setter.
        settings["fp32_matmul"] = (
            getattr(torch.backends.cuda.matmul, "fp32_precision", None) or torch.get_float32_matmul_precision()
        )
    return settings


def _torch_gpu_use() -> _GpuUse:
    cuda = started_torch_cuda()
    if not cuda:
        return _GpuUse()
    properties = cuda.get_device_properties(cuda.current_device())
    uuid = getattr(properties, "uuid", None)
    allocator = AllocatorStats(
        reserved_bytes=cuda.memory_reserved(),
        reserved_peak_bytes=cuda.max_memory_reserved(),
        allocated_peak_bytes=cuda.max_memory_allocated(),
    )
    used_devices = [index for index in range(cuda.device_count()) if cuda.max_memory_reserved(index)]
    return _GpuUse(
        name=properties.name,
        uuid=str(uuid) if uuid else None,
        gpus_used=len(used_devices),
        counts_allocations="PYTORCH_NO_CUDA_MEMORY_CACHING" not in os.environ,
        allocator=allocator,
        offloaded_to=_offloaded_to(),
    )


def _offloaded_to() -> tuple[str, ...]:
    """Accelerate leaves a `device_map` on the model that it was applied to."""
    if "accelerate" not in sys.modules:
        return ()
    module_class = sys.modules["torch"].nn.Module
    places: set[str] = set()
    for candidate in gc.get_objects():
        # `isinstance` could run the code of a proxy object.
        if issubclass(type(candidate), module_class):
            device_map = vars(candidate).get("hf_device_map") or {}
            places.update(str(place) for place in device_map.values())
    return tuple(sorted(places & {"cpu", "disk"}))


def _jax_device() -> Any | None:
    # openpi imports JAX even for torch models, and asking an unstarted JAX for devices would start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not getattr(bridge, "_backends", None):
        return None
    return sys.modules["jax"].local_devices()[0]


def _jax_gpu_use() -> _GpuUse:
    device = _jax_device()
    if device is None or device.platform == "cpu":
        return _GpuUse()
    stats = device.memory_stats() or {}
    if "peak_bytes_in_use" not in stats:
        return _GpuUse(name=device.device_kind, counts_allocations=False)
    used_devices = [each for each in sys.modules["jax"].local_devices() if each.memory_stats()["peak_bytes_in_use"]]
    return _GpuUse(
        name=device.device_kind,
        gpus_used=len(used_devices),
        jax=JaxStats(peak_bytes=stats["peak_bytes_in_use"], pool_bytes=stats.get("pool_bytes")),
    )
