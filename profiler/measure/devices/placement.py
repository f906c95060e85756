"""Stops a run of our own server whose policy is not on the device that it was given."""

from vlaprof.common.errors import PolicyError
from vlaprof.common.messages import message
from vlaprof.profiler.measure.devices.selection import Target
from vlaprof.profiler.measure.devices.visibility import bare_uuid
from vlaprof.protocols.control import OWN_ALLOCATORS, Runtime


def require_the_device(target: Target, runtime: Runtime, driver_shows_use: bool | None) -> None:
    if not target.is_gpu:
        if runtime.gpu_name:
            raise PolicyError(
                f"The policy was given the CPU and uses {runtime.gpu_name}: it changes CUDA_VISIBLE_DEVICES. "
                "Remove that, and use settings.device."
            )
        return
    _require_the_pinned_gpu(target, runtime)
    if not _put_nothing_on_the_gpu(runtime, driver_shows_use):
        return
    advice = ". Move the model to settings.device"
    if runtime.gpu_problem:
        advice = f": {runtime.gpu_problem}. Install a CUDA build"
    raise PolicyError(
        message(
            "The policy was given {gpu} and put nothing on it{advice}, or pass {--device} cpu.",
            gpu=target.device.model,
            advice=advice,
        )
    )


def _put_nothing_on_the_gpu(runtime: Runtime, driver_shows_use: bool | None) -> bool:
    if runtime.jax and runtime.jax.peak_bytes:
        return False
    if runtime.allocator and runtime.allocator.allocated_peak_bytes:
        return False
    if driver_shows_use is False:
        return True
    # These keep no figures that we can read, so what the driver shows may be theirs.
    if set(runtime.gpu_runtimes) & {*OWN_ALLOCATORS, "tensorflow"}:
        return False
    has_started_cuda = runtime.allocator is not None or runtime.gpu_name is not None
    if has_started_cuda and runtime.counts_allocations:
        return True
    return bool(runtime.gpu_problem) and not driver_shows_use


def _require_the_pinned_gpu(target: Target, runtime: Runtime) -> None:
    gpu = target.gpu
    pinned = target.environment()["CUDA_VISIBLE_DEVICES"]
    if gpu and target.device.uuid and runtime.gpu_uuid:
        found = runtime.gpu_uuid
        # Under MIG, a runtime may give the slice's UUID or the card's.
        card = gpu.card or gpu
        is_pinned = bare_uuid(found) in (bare_uuid(gpu.uuid), bare_uuid(card.uuid))
    else:
        found = runtime.environment.get("CUDA_VISIBLE_DEVICES", "any GPU")
        is_pinned = found == pinned
    if not is_pinned:
        raise PolicyError(
            message(
                "The policy was pinned to {pinned} and runs on {found}. "
                "Do not set CUDA_VISIBLE_DEVICES in the policy; choose with {--device}.",
                pinned=target.device.uuid or pinned,
                found=found or "no GPU",
            )
        )
