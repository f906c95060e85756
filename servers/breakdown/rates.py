"""Measures what the device can do at best, under the policy's own settings for TF32 and threads."""

import time
from collections.abc import Callable
from functools import partial

import torch

# This is larger than any cache.
_STREAMED_BYTES = 256 * 2**20
_ALL_TRIALS_S = 0.2
# Waiting for a GPU costs some microseconds, which must be a small share of a trial.
_LEAST_TRIAL_S = 0.01
# A CPU that is slower than this emulates the dtype, and would need minutes for a larger matrix.
_EMULATED_FLOPS_PER_S = 5e9


def product_flops_per_s(device: torch.device, dtype: torch.dtype) -> float:
    sides = (4096,) if device.type == "cuda" else (256, 1024)
    rates = []
    for side in sides:
        matrix = torch.full((side, side), 0.5, dtype=dtype, device=device)
        rate = 2 * side**3 / _fastest_s(device, partial(torch.matmul, matrix, matrix))
        rates.append(rate)
        if rate < _EMULATED_FLOPS_PER_S:
            break
    return max(rates)


def fp32_convolution_flops_per_s(device: torch.device) -> float:
    """cuDNN uses TF32 by default where matrix products do not, and a CPU may use another library for each."""
    count, channels, side = (8, 512, 64) if device.type == "cuda" else (1, 256, 32)
    full = partial(torch.full, fill_value=0.5, dtype=torch.float32, device=device)
    images = full((count, channels, side, side)).contiguous(memory_format=torch.channels_last)
    filters = full((channels, channels, 3, 3)).contiguous(memory_format=torch.channels_last)
    flops = 2 * count * side**2 * filters.numel()
    return flops / _fastest_s(device, partial(torch.conv2d, images, filters, padding=1))


def bytes_per_s(device: torch.device) -> float:
    values = torch.ones(_STREAMED_BYTES // 4, dtype=torch.float32, device=device)
    return _STREAMED_BYTES / _fastest_s(device, values.sum)


def launch_s(device: torch.device) -> float:
    layer = torch.nn.Linear(8, 8, device=device)
    return _fastest_s(device, partial(layer, torch.ones(1, 8, device=device)))


def _fastest_s(device: torch.device, call: Callable[[], object]) -> float:
    """Returns the time of one call, in the fastest of several trials."""
    calls_per_trial = 1
    total_s = 0.0
    per_call_s: list[float] = []
    while len(per_call_s) < 3 or total_s < _ALL_TRIALS_S:
        _wait_for(device)
        started_s = time.perf_counter()
        for _ in range(calls_per_trial):
            call()
        _wait_for(device)
        trial_s = time.perf_counter() - started_s
        per_call_s.append(trial_s / calls_per_trial)
        if trial_s < _LEAST_TRIAL_S:
            calls_per_trial *= 2
        else:
            # A first call that loads a library must not use up the time.
            total_s += min(trial_s, _ALL_TRIALS_S / 8) if len(per_call_s) == 1 else trial_s
    return min(per_call_s)


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()
