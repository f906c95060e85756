"""Where a request's time and memory go. Every count and time is for one request."""

from typing import Literal

from vlaprof.common.model import Model

Look = Literal["nothing", "calls", "times", "operators", "synchronisations", "work"]
"""What the server watches in the requests that follow."""


class ModuleTime(Model):
    path: str
    """Its attribute's name. `*` stands for repeated layers, which are folded."""
    kind: Literal["module", "method", "span"] = "module"
    calls: int | float
    ms: float
    """Of all its calls, with whatever is under it."""
    parameter_bytes: int = 0
    copies: int = 1
    """How many layers are folded into it."""


class Part(Model):
    """A main part. These do not overlap."""

    path: str
    calls: int | float
    ms: float
    flops: float | None = None
    fp32_share: float | None = None
    """Of its FLOPs."""
    bytes: float | None = None
    """Read and written by its matrix products, convolutions and attention."""
    operators: int | None = None
    bound: Literal["compute", "memory", "launch", "other"] | None = None
    """`other` where none of the three explains a twentieth of its time."""
    lower_bound_ms: float | None = None
    """An estimate, from the device's limits."""


class DeviceLimits(Model):
    """As measured in the server, just after the requests."""

    flops_per_s: dict[str, float]
    """Of a large matrix product, by dtype. `fp32 convolutions` have their own, because they may use TF32."""
    bytes_per_s: float
    launch_us: float
    """What it costs to start the smallest layer."""


class MemoryShare(Model):
    kind: Literal[
        "runtime", "parameters", "buffers", "other_tensors", "activations", "graph_activations", "slack", "rest"
    ]
    bytes: int
    part: str | None = None
    dtype: str | None = None


class Operator(Model):
    name: str
    calls: int
    ms: float
    """Without the operators that it calls."""


class Synchronisation(Model):
    place: str
    calls: int


class GpuActivity(Model):
    kernels: int
    graph_launches: int
    busy_ms: float
    idle_share: float
    """Of a request without the profiler, in which no kernel or copy runs."""
    top_kernels: list[Operator]
    copies: list[Operator]
    waits: int
    """How often the CPU waited for the GPU."""
    synchronisations: list[Synchronisation] = []


class Breakdown(Model):
    request_ms: float | None = None
    """The parts add up to it, with `between_parts_ms`. They are scaled so that it is `unprofiled_ms`."""
    unprofiled_ms: float | None = None
    """The server's median time for a timed request."""
    overhead_share: float | None = None
    """How much timing the parts slowed a request, against requests that took turns with the watched ones."""
    scale: float = 1
    """What the parts' times were multiplied by, for that overhead and for any change in the host's speed."""
    traced_ms: float | None = None
    """The request in the trace. If it took longer than `unprofiled_ms`, the operators' times are scaled down."""
    modules: list[ModuleTime] = []
    outside_modules_ms: float | None = None
    parts: list[Part] = []
    between_parts_ms: float | None = None
    limits: DeviceLimits | None = None
    lower_bound_ms: float | None = None
    memory: list[MemoryShare] = []
    """These add up to M."""
    operators: list[Operator] = []
    gpu: GpuActivity | None = None
    next_steps: list[str] = []
    trace: str | None = None
    """The name of a file beside the record, for Perfetto."""
    notes: list[str] = []
    """Why anything is absent."""

    def with_parts_at_the_median(self) -> "Breakdown":
        """Scales the parts to add up to `unprofiled_ms`. An older record has them as they were watched."""
        median_ms = self.unprofiled_ms
        if not self.request_ms or not median_ms:
            return self
        scale = median_ms / self.request_ms
        parts = []
        # The server held the bounds against the first launch's median, and that of all launches may be lower.
        excess_bound_ms = 0.0
        for part in self.parts:
            scaled = part.changed(ms=part.ms * scale)
            if part.lower_bound_ms and part.lower_bound_ms > scaled.ms:
                excess_bound_ms += part.lower_bound_ms - scaled.ms
                scaled = scaled.changed(lower_bound_ms=scaled.ms)
            parts.append(scaled)
        lower_bound_ms = self.lower_bound_ms
        if lower_bound_ms:
            lower_bound_ms = min(lower_bound_ms - excess_bound_ms, median_ms)
        return self.changed(
            request_ms=median_ms,
            scale=self.scale * scale,
            parts=parts,
            between_parts_ms=(self.between_parts_ms or 0) * scale,
            modules=[row.changed(ms=round(row.ms * scale, 4)) for row in self.modules],
            outside_modules_ms=(self.outside_modules_ms or 0) * scale,
            lower_bound_ms=lower_bound_ms,
        )
