"""Who else uses the GPU before a run starts."""

import time
from collections.abc import Callable

from vlaprof.profiler.measure.devices.nvml import Gpu
from vlaprof.profiler.record.schema import Check
from vlaprof.protocols.errors import InputError

# Utilisation is an average over up to a second, so the last run's own use takes that long to fade.
_SAMPLES = 12
_SAMPLE_INTERVAL_S = 0.25
_SUSTAINED_SAMPLES = 8
_BUSY_PERCENT = 10
# A desktop on an idling card shows up to about half.
_BUSY_DISPLAY_PERCENT = 70
_EMPTY_CARD_BYTES = 64 * 2**20


def check_tenants(
    gpu: Gpu,
    sharing_is_meant: bool,
    server_ids: frozenset[int] | None = frozenset(),
    sleep: Callable[[float], None] = time.sleep,
) -> Check:
    """Refuses a GPU that others keep busy: latency there is not the policy's."""
    listed = {pid: size for pid, size in gpu.process_bytes().items() if pid not in (server_ids or ())}
    computing = gpu.computing_pids() & listed.keys()
    # The device's figure says nothing of others while it includes the driver's reservation or the server.
    used_bytes = 0 if gpu.counts_reservation or server_ids else gpu.used_bytes() or 0
    # A container's list leaves out other containers' processes, but their memory shows.
    occupied = bool(listed) or used_bytes > _EMPTY_CARD_BYTES
    threshold = _BUSY_DISPLAY_PERCENT if listed and not computing else _BUSY_PERCENT
    busy_percent = _sustained_percent(gpu, threshold, sleep) if occupied or gpu.busy_percent() else None
    if busy_percent is not None and not sharing_is_meant:
        who = f"PID {', '.join(map(str, sorted(computing or listed)))}" if listed else "processes not visible from here"
        raise InputError(
            f"Others keep {gpu.name} about {busy_percent}% busy ({who}), so latency there would not be the "
            "policy's own. Wait, choose another --device, or pass --shared-gpu if sharing is meant."
        )
    if busy_percent is not None:
        detail = f"Others kept the GPU about {busy_percent}% busy, as --shared-gpu allows."
    elif occupied and server_ids is not None:
        held_gib = max(used_bytes, sum(size or 0 for size in listed.values())) / 2**30
        doing = "mostly idle" if gpu.busy_percent() is not None else "and the driver does not say how busy"
        detail = f"Other processes, such as a display, hold {held_gib:.2f} GiB of the GPU, {doing}."
    else:
        return Check(name="gpu_sharing", status="pass", detail="Nothing else kept the GPU busy.")
    return Check(name="gpu_sharing", status="warn", detail=detail)


def _sustained_percent(gpu: Gpu, threshold: int, sleep: Callable[[float], None]) -> int | None:
    busy = []
    for taken in range(1, _SAMPLES + 1):
        if (percent := gpu.busy_percent() or 0) >= threshold:
            busy.append(percent)
        if taken - len(busy) > _SAMPLES - _SUSTAINED_SAMPLES:
            return None
        sleep(_SAMPLE_INTERVAL_S)
    return round(sum(busy) / len(busy))
