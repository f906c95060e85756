"""The speed-ups that are settings of the whole process."""

import ctypes
import os
import sys

from vlaprof.servers.speedups.subject import Effect, Subject, UnsuitableError

# The numbers of glibc's `mallopt`.
_TRIM_THRESHOLD = -1
_MMAP_MAX = -4
_LARGEST_INT = 2**31 - 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def set_threads(count: int | None) -> None:
    """Call it before loading, for libraries that read the variables, and after, in case the policy set its own."""
    if count is None:
        return
    for name in _THREAD_VARIABLES:
        os.environ[name] = str(count)
    torch = sys.modules.get("torch")
    if torch:
        torch.set_num_threads(count)


def keep_freed_memory(_: Subject) -> Effect:
    """glibc maps each large tensor anew and unmaps it after, so every request pays for touching fresh pages."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None or not mallopt(_MMAP_MAX, 0) or not mallopt(_TRIM_THRESHOLD, _LARGEST_INT):
        raise UnsuitableError("this system's C library has no such setting")
    return Effect()


def use_tf32(subject: Subject) -> Effect:
    import torch

    if not subject.has_weights_of(torch.float32):
        raise UnsuitableError("the policy has no fp32 weights")
    if torch.cuda.get_device_capability() < (8, 0):
        raise UnsuitableError("this GPU has no TF32")
    # From torch 2.9 the older switch must not be mixed with the newer.
    matmul = torch.backends.cuda.matmul
    if getattr(matmul, "fp32_precision", "none") != "none":
        was_on = matmul.fp32_precision == "tf32"
        matmul.fp32_precision = "tf32"
    else:
        was_on = matmul.allow_tf32
        matmul.allow_tf32 = True
    if was_on:
        raise UnsuitableError("the policy already uses it")
    return Effect()
