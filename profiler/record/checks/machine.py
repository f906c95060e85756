"""Checks on the device that the policy ran on, and on who else used the machine."""

from vlaprof.profiler.record.checks.outcome import Outcome, TimedLaunch, passed, skipped, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import all_of, because
from vlaprof.profiler.record.schema import Evidence

# NVML's clock event reasons. The power cap is left out, as it is ordinary under load.
_THROTTLING = {0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat (hardware)", 0x80: "the power brake"}
_DEBUG_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": Finding.KERNELS_BLOCK,
    "PYTORCH_NO_CUDA_MEMORY_CACHING": Finding.MEMORY_NOT_CACHED,
}
# The host is busy if other processes or virtual machines took both this many cores and this share of them.
_BUSY_HOST_CORES = 0.25
_BUSY_HOST_SHARE = 0.05


def device(evidence: Evidence) -> Outcome:
    if evidence.workload.reply_shape is None:
        return skipped()
    if not evidence.server.process_seen:
        return warn(Finding.PROCESS_UNKNOWN)
    if evidence.server.unused_gpu:
        return warn(Finding.GPU_UNUSED, gpu=evidence.server.unused_gpu)
    return passed(Finding.RAN_ON, device=evidence.device.uuid or evidence.device.kind)


def environment(evidence: Evidence) -> Outcome | None:
    if evidence.device.kind != "cuda":
        return None
    if evidence.workload.reply_shape is None or not evidence.server.process_seen:
        return skipped(Finding.ENVIRONMENT_NOT_SEEN)
    reasons = []
    for name, finding in _DEBUG_VARIABLES.items():
        if evidence.environment.get(name, "") not in ("", "0"):
            reasons.append(because(finding))
    if reasons:
        return Outcome("warn", all_of(reasons))
    return passed(Finding.NO_DEBUG_VARIABLE)


def gpu_sharing(evidence: Evidence) -> Outcome | None:
    if evidence.device.kind != "cuda":
        return None
    others = evidence.server.other_processes
    if others and others.busy_percent is not None:
        return warn(Finding.GPU_SHARED, percent=others.busy_percent)
    arrivals = max((launch.gpu_arrivals for launch in evidence.samples.launches), default=0)
    if arrivals == 1:
        return warn(Finding.ONE_GPU_ARRIVAL)
    if arrivals > 1:
        return warn(Finding.GPU_ARRIVALS, count=arrivals)
    if others is None:
        return skipped(Finding.GPU_USERS_NOT_SEEN)
    if others.held_bytes is None:
        return passed(Finding.GPU_WAS_QUIET)
    finding = Finding.IDLE_OTHERS_HOLD_MEMORY if others.has_sensor else Finding.OTHERS_HOLD_MEMORY
    return warn(finding, gib=others.held_bytes / 2**30)


def cpu_sharing(evidence: Evidence, launch: TimedLaunch) -> Outcome:
    taken_cores = _cores_taken_by_others(launch)
    if taken_cores is None:
        return skipped(Finding.CPU_USE_NOT_SEEN)
    if host_was_busy(evidence, launch):
        return warn(Finding.CPU_SHARED, taken=taken_cores, cores=evidence.host.usable_cores)
    return passed(Finding.CPU_WAS_QUIET)


def host_was_busy(evidence: Evidence, launch: TimedLaunch) -> bool:
    taken_cores = _cores_taken_by_others(launch) or 0
    return taken_cores >= max(_BUSY_HOST_CORES, _BUSY_HOST_SHARE * evidence.host.usable_cores)


def _cores_taken_by_others(launch: TimedLaunch) -> float | None:
    surroundings = launch.readings.surroundings
    return surroundings.others_cpu_cores if surroundings else None


def throttling(evidence: Evidence, launch: TimedLaunch) -> Outcome | None:
    surroundings = launch.readings.surroundings
    sensors = surroundings.sensors if surroundings else []
    masks = [reading.clock_event_reasons for reading in sensors if reading.clock_event_reasons is not None]
    if not masks:
        return skipped(Finding.CLOCK_REASONS_UNKNOWN) if evidence.device.kind == "cuda" else None
    throttled = [mask for mask in masks if any(mask & bit for bit in _THROTTLING)]
    if not throttled:
        return passed(Finding.NOT_THROTTLED)
    causes = [cause for bit, cause in _THROTTLING.items() if any(mask & bit for mask in throttled)]
    return warn(Finding.THROTTLED, causes=" and ".join(causes), count=len(throttled), readings=len(masks))
