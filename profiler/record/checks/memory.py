"""Checks that the memory which was read is what the policy needs."""

import re
from dataclasses import dataclass

from vlaprof.profiler.record.checks.outcome import Outcome, TimedLaunch, fail, passed, skipped, warn
from vlaprof.profiler.record.checks.replies import ended_inside_an_episode
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import Evidence

# Memory has grown if it rose from each third of the run to the next, by over 1% and this much.
_GROWTH_FLOOR_BYTES = 8 * 2**20
_LEAST_READINGS_FOR_GROWTH = 3
# Beside its pool, a process holds a context and libraries.
_BESIDE_A_POOL_BYTES = 2 * 2**30
_JAX_POOL_SHARE = 0.75
_OTHER_POOL_SHARE = 0.9
_INDIRECT_METHODS = {
    "nvml_inferred_process": Finding.MEMORY_BY_INFERRED_PROCESS,
    "nvml_device_difference": Finding.MEMORY_BY_DEVICE_GROWTH,
    "nvmap_growth": Finding.MEMORY_BY_NVMAP_GROWTH,
}


@dataclass(frozen=True)
class _Pool:
    """Of a runtime that takes a share of the card when it starts."""

    share: float
    is_turned_off: bool
    advice: Finding


def episode_memory(_: Evidence, launch: TimedLaunch) -> Outcome | None:
    readings = launch.readings
    is_short_of_an_episode = readings.requests < (readings.episode_requests or 0)
    if is_short_of_an_episode and readings.memory and _keeps_growing(readings.memory):
        return ended_inside_an_episode(readings, change="memory grows")
    return None


def offloading(evidence: Evidence) -> Outcome | None:
    if not evidence.server.offloaded_to:
        return None
    return fail(Finding.LAYERS_OFFLOADED, places=" and ".join(evidence.server.offloaded_to))


def preallocation(evidence: Evidence, launch: TimedLaunch) -> Outcome | None:
    """A share of the card proves nothing alone: a runtime that takes that share must be loaded too."""
    memory = launch.readings.memory
    total_bytes = evidence.device.memory_bytes
    if evidence.device.kind != "cuda" or memory is None or not total_bytes:
        return None
    held_bytes = memory.peak_bytes()
    if not held_bytes:
        return None
    is_attached = evidence.policy.kind == "server"
    for pool in _pools(evidence, jax_may_run=is_attached or memory.jax is not None):
        beside_bytes = held_bytes - 0.98 * pool.share * total_bytes
        if beside_bytes < 0:
            continue
        # Another project's server may turn its pool on again from inside, which shows only in its size.
        looks_turned_on = is_attached and beside_bytes <= _BESIDE_A_POOL_BYTES
        if not pool.is_turned_off or looks_turned_on:
            return fail(Finding.MEMORY_POOL, gib=held_bytes / 2**30, advice=[because(pool.advice)])
    return None


def _pools(evidence: Evidence, jax_may_run: bool) -> list[_Pool]:
    variables = {name: value.lower() for name, value in evidence.environment.items()}
    runtimes = evidence.server.runtimes
    pools = []
    if "jax" in runtimes and jax_may_run:
        asked = variables.get("XLA_CLIENT_MEM_FRACTION") or variables.get("XLA_PYTHON_CLIENT_MEM_FRACTION", "")
        share = float(asked) if re.fullmatch(r"\d*\.?\d+", asked) else _JAX_POOL_SHARE
        is_turned_off = variables.get("XLA_PYTHON_CLIENT_PREALLOCATE") in ("false", "0")
        pools.append(_Pool(share, is_turned_off, Finding.TURN_OFF_THE_JAX_POOL))
    if "tensorflow" in runtimes:
        is_turned_off = variables.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true"
        pools.append(_Pool(_OTHER_POOL_SHARE, is_turned_off, Finding.TURN_OFF_THE_TENSORFLOW_POOL))
    if "vllm" in runtimes or "tensorrt_llm" in runtimes:
        pools.append(_Pool(_OTHER_POOL_SHARE, is_turned_off=False, advice=Finding.SHRINK_THE_ENGINE_CACHE))
    return pools


def memory_of_one_side(evidence: Evidence, launch: TimedLaunch) -> Outcome | None:
    """While two servers share a GPU, only the driver's own figure for a process is that of one of them."""
    readings = launch.readings
    took_turns = evidence.pairing is not None and evidence.pairing.together
    if (
        took_turns
        and not readings.memory_read_alone
        and readings.memory
        and readings.memory.method in _INDIRECT_METHODS
    ):
        return fail(Finding.MEMORY_OF_BOTH_SIDES)
    return None


def memory_basis(_: Evidence, launch: TimedLaunch) -> Outcome:
    memory = launch.readings.memory
    if memory is None or memory.peak_bytes() is None:
        return skipped(Finding.FIGURE_ABSENT, symbol="M")
    if launch.readings.memory_basis == "held":
        return warn(Finding.CACHE_HELD)
    return passed(Finding.CACHE_RELEASED)


def memory_method(_: Evidence, launch: TimedLaunch) -> Outcome:
    memory = launch.readings.memory
    if memory is None or memory.peak_bytes() is None:
        return skipped(Finding.FIGURE_ABSENT, symbol="M")
    if memory.method in _INDIRECT_METHODS:
        return warn(_INDIRECT_METHODS[memory.method])
    return passed(Finding.MEMORY_BY_PROCESS)


def memory_growth(_: Evidence, launch: TimedLaunch) -> Outcome:
    memory = launch.readings.memory
    if memory is None or memory.absent_reason or len(memory.held_bytes) < _LEAST_READINGS_FOR_GROWTH:
        return skipped(Finding.TOO_FEW_MEMORY_READINGS)
    if _keeps_growing(memory):
        return warn(Finding.MEMORY_GREW, mib=(memory.held_bytes[-1] - memory.held_bytes[0]) / 2**20)
    return passed(Finding.MEMORY_STEADY)


def _keeps_growing(memory: MemorySpan) -> bool:
    """Memory must grow from each third of the run to the next, so that neither one step nor a sawtooth counts."""
    held_bytes = memory.held_bytes
    if len(held_bytes) < _LEAST_READINGS_FOR_GROWTH:
        return False
    third = len(held_bytes) // 3
    first_bytes = min(held_bytes[:third])
    middle_bytes = min(held_bytes[third:-third])
    last_bytes = min(held_bytes[-third:])
    least_growth_bytes = min(middle_bytes - first_bytes, last_bytes - middle_bytes)
    return least_growth_bytes > max(_GROWTH_FLOOR_BYTES, first_bytes // 100)
