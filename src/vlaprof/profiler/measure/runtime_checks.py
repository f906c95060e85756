"""Checks on where and how the policy's runtime really runs."""

from collections.abc import Iterator

from vlaprof.profiler.measure.devices.selection import Target, bare_uuid
from vlaprof.profiler.record.readings import MemoryBasis, MemorySpan
from vlaprof.profiler.record.schema import Check
from vlaprof.protocols.control import Runtime
from vlaprof.protocols.errors import PolicyError

# torch aside, and those that are often imported and left unused: openpi's JAX and OpenVLA's TensorFlow.
_OWN_ALLOCATORS = ("onnxruntime", "tensorrt", "tensorrt_llm", "vllm", "cupy", "pycuda", "llama_cpp")
_DEBUG_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": "makes the CPU wait for every kernel",
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "makes torch ask the driver for every tensor",
}


def require_device(target: Target, runtime: Runtime, driver_shows_use: bool | None) -> None:
    """Stops a run whose figures would be those of another device than the one named."""
    if not target.is_gpu:
        if runtime.gpu_name:
            raise PolicyError(
                f"The policy was given the CPU and uses {runtime.gpu_name}: it changes CUDA_VISIBLE_DEVICES. "
                "Remove that, and use settings.device."
            )
        return
    _require_pinned_gpu(target, runtime)
    if runtime.jax_peak_bytes or (runtime.allocator and runtime.allocator.allocated_peak_bytes):
        return
    bare_context = runtime.allocator is not None or runtime.gpu_name is not None
    others = set(runtime.gpu_runtimes) & {*_OWN_ALLOCATORS, "tensorflow"}
    if driver_shows_use is False or (not others and (bare_context or (runtime.gpu_problem and not driver_shows_use))):
        cause = f"{runtime.gpu_problem}. Install a CUDA build" if runtime.gpu_problem else ""
        raise PolicyError(
            f"The policy was given {target.device.model} and put nothing on it"
            f"{f': {cause}' if cause else '. Move the model to settings.device'}, or pass --device cpu."
        )


def _require_pinned_gpu(target: Target, runtime: Runtime) -> None:
    gpu, pinned = target.gpu, target.environment()["CUDA_VISIBLE_DEVICES"]
    if gpu and target.device.uuid and runtime.gpu_uuid:
        # Under MIG, a runtime may give the slice's UUID or the card's.
        strayed = bare_uuid(runtime.gpu_uuid) not in (bare_uuid(gpu.uuid), bare_uuid((gpu.card or gpu).uuid))
        found = runtime.gpu_uuid
    else:
        found = runtime.environment.get("CUDA_VISIBLE_DEVICES", "any GPU")
        strayed = found != pinned
    if strayed:
        raise PolicyError(
            f"The policy was pinned to {pinned} and runs on {found or 'no GPU'}. "
            "Do not set CUDA_VISIBLE_DEVICES in the policy; choose with --device."
        )


def memory_basis(target: Target, runtime: Runtime) -> MemoryBasis:
    if not target.is_gpu:
        return "released"
    only_torch = runtime.jax_peak_bytes is None and not set(runtime.gpu_runtimes) & set(_OWN_ALLOCATORS)
    return "released" if runtime.allocator and only_torch else "held"


def check_device(target: Target) -> Check:
    if target.unused_gpu:
        detail = f"Measured on the CPU. This machine also has {target.unused_gpu}."
        return Check(name="device", status="warn", detail=detail)
    return Check(name="device", status="pass", detail=f"The policy ran on {target.device.uuid or target.device.kind}.")


def check_environment(target: Target, runtime: Runtime) -> Check:
    found = [
        f"{name} is set, which {effect}."
        for name, effect in _DEBUG_VARIABLES.items()
        if target.is_gpu and runtime.environment.get(name, "0") not in ("", "0")
    ]
    if found:
        return Check(name="environment", status="warn", detail=" ".join([*found, "Unset it, as a robot would."]))
    return Check(name="environment", status="pass", detail="No debugging variable slows the runtime.")


def check_memory(target: Target, runtime: Runtime, span: MemorySpan) -> Iterator[Check]:
    if (peak_bytes := span.peak_bytes()) is None:
        return
    if target.is_gpu and (advice := _preallocation(runtime, peak_bytes, target.device.memory_bytes)):
        detail = (
            f"The policy holds {peak_bytes / 2**30:.1f} GiB as a preallocated pool, which is not its need. {advice}"
        )
        yield Check(name="preallocation", status="fail", detail=detail, withholds=("peak_memory_gib",))
    if memory_basis(target, runtime) == "held":
        detail = "This runtime's cache cannot be released, so M includes whatever loading left in it."
        yield Check(name="memory_basis", status="warn", detail=detail)
    else:
        yield Check(name="memory_basis", status="pass", detail="The cache was released before measuring.")
    doubt = {
        "process_tree": "The policy has several processes. M adds their peaks, which may not have coincided.",
        "nvml_inferred_process": "The driver lists foreign IDs. M is of the one process that came and went with ours.",
        "nvml_device_difference": "The driver gives no figure by process. M is the growth of the whole device's use.",
        "nvmap_growth": "M is the growth of NvMapMemUsed, which covers the whole system.",
    }.get(span.method or "")
    yield Check(name="memory_method", status="warn" if doubt else "pass", detail=doubt or "The server's own figure.")


def _preallocation(runtime: Runtime, held_bytes: int, total_bytes: int | None) -> str | None:
    """How to turn the pool off, if a runtime that preallocates is loaded and holds its share of the card."""
    variables, pools = runtime.environment, []
    if runtime.jax_peak_bytes is not None and variables.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() not in (
        "false",
        "0",
    ):
        share = variables.get("XLA_CLIENT_MEM_FRACTION") or variables.get("XLA_PYTHON_CLIENT_MEM_FRACTION") or 0.75
        pools.append((float(share), "Leave XLA_PYTHON_CLIENT_PREALLOCATE=false in place."))
    if "tensorflow" in runtime.gpu_runtimes and variables.get("TF_FORCE_GPU_ALLOW_GROWTH") != "true":
        pools.append((0.9, "Leave TF_FORCE_GPU_ALLOW_GROWTH=true in place."))
    if {"vllm", "tensorrt_llm"} & set(runtime.gpu_runtimes):
        pools.append((0.9, "Size the engine's cache for one request."))
    return next((advice for share, advice in pools if total_bytes and held_bytes >= 0.95 * share * total_bytes), None)
