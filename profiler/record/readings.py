"""The raw readings in a record, from which its summary is computed."""

from collections.abc import Sized
from typing import Literal, TypeVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from vlaprof.common.model import Model
from vlaprof.profiler.record.may_be_absent import MayBeAbsent
from vlaprof.profiler.record.replies import Replies
from vlaprof.protocols.control import AllocatorStats, JaxStats

MemoryMethod = Literal[
    "resident_peak",
    "process_tree",
    "nvml_process",
    "nvml_inferred_process",
    "nvml_device_difference",
    "nvmap_growth",
]
MemoryBasis = Literal["released", "held"]
Value = TypeVar("Value")


class Snapshot(Model):
    """What the driver said of a GPU's memory at one moment."""

    device_bytes: int | None
    process_bytes: dict[int, int | None]
    nvmap_bytes: int | None
    own_ids: list[int] = []
    """The listed IDs that are the server's processes or their threads, which some drivers list in their place."""


class DriverReadings(Model):
    baseline: Snapshot
    """From before the server started."""
    snapshots: list[Snapshot]
    polled_peak_bytes: int | None
    """Of the whole device."""


class MemorySpan(MayBeAbsent):
    """The server's memory over one phase of a launch."""

    method: MemoryMethod | None = None
    held_bytes: list[NonNegativeInt] = []
    """Read between requests. The last reading ends the span."""
    after_requests: list[NonNegativeInt] = []
    """For each reading, the number of timed requests before it."""
    high_water_bytes: NonNegativeInt | None = None
    """The peak between readings: the kernel's own mark, or the most that polling the device saw."""
    allocator: AllocatorStats | None = None
    """torch's figures at the end of the span. Its reserved peak is a lower bound on M."""
    jax: JaxStats | None = None
    """JAX's figures at the end of the span. The part of its pool that it never used does not count."""
    sources: dict[str, int] = {}
    """The largest figure from each source, used or not, in bytes."""
    driver: DriverReadings | None = None
    """On a GPU, the raw readings that `held_bytes` and `high_water_bytes` were drawn from."""
    poll_interval_ms: float | None = None
    poll_count: int | None = None

    def peak_bytes(self) -> int | None:
        if self.absent_reason or not self.held_bytes:
            return None
        peaks_bytes = [*self.held_bytes, self.high_water_bytes or 0]
        if self.allocator:
            given_back_bytes = self.allocator.reserved_peak_bytes - self.allocator.reserved_bytes
            peaks_bytes.append(self.held_bytes[-1] + given_back_bytes)
        never_used_bytes = 0
        if self.jax and self.jax.pool_bytes:
            never_used_bytes = max(0, self.jax.pool_bytes - self.jax.peak_bytes)
        return max(peaks_bytes) - never_used_bytes

    def needed_bytes(self) -> int | None:
        """The peak without the cached blocks that torch gives back when a device is full."""
        peak_bytes = self.peak_bytes()
        if peak_bytes is None or self.allocator is None:
            return peak_bytes
        return peak_bytes - (self.allocator.reserved_peak_bytes - self.allocator.allocated_peak_bytes)


class SensorReading(Model):
    """Of the GPU, just after a reply. A sensor that the driver does not offer is null."""

    after_requests: NonNegativeInt
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    temperature_c: int | None
    power_w: float | None
    power_limit_w: float | None
    clock_event_reasons: int | None
    """NVML's bit mask."""


class Surroundings(Model):
    """Over the timed requests, pauses included."""

    span_s: float
    sensors: list[SensorReading]
    energy_j: float | None
    """Of the whole GPU."""
    others_cpu_cores: float | None
    """What other processes and virtual machines took of the usable cores."""
    server_cpu_s: NonNegativeFloat | None = None
    """The CPU time of all the server's threads and processes."""
    untimed_requests: NonNegativeInt | None = None
    """Several robots send some before and after the timed ones, inside this span. Null if they were not counted."""


class Shortened(Model):
    """A time limit left a launch fewer requests than it would have had."""

    wanted: PositiveInt
    whole: PositiveInt
    """The fewest that stand for the workload: its frames, its instructions, an episode, or a backlog of its robots."""
    is_in_rounds: bool = False
    """Whether only a multiple of `whole` does. What is left over would give a round's start more than its share."""

    def leaves_a_part(self, requests: int) -> bool:
        return requests < self.whole or (self.is_in_rounds and requests % self.whole != 0)


class Launch(Model):
    """One server process."""

    requests: NonNegativeInt = 0
    """How many of the timed requests are this launch's. Launches follow each other in `request_ms`."""
    load_s: float | None = None
    first_request_ms: float | None = None
    warmup_ms: list[float] = []
    """Every untimed request after the first."""
    load_memory: MemorySpan | None = None
    """From the start of the process until the cache was released."""
    memory: MemorySpan | None = None
    """Over the timed requests."""
    memory_basis: MemoryBasis | None = None
    memory_read_alone: bool = False
    """In an `ab` on a GPU: the other side was not on the device while this one's memory was read."""
    surroundings: Surroundings | None = None
    steady_after_warmup: bool = False
    warmup_ran_out_of_time: bool = False
    """A time limit ended the warm-up before latency was shown to be steady."""
    shortened: Shortened | None = None
    gpu_arrivals: NonNegativeInt = 0
    """Other processes that came onto the GPU during the timed requests."""
    replies: Replies | None = None
    episode_requests: int | None = None
    """The number of requests between resets, for a policy that is reset once an episode."""
    own_delay_ms: float | None = None
    """With several robots: the p95 of how long the load generator took to send a request that could go."""
    ends_unlike_whole_episodes: bool = False
    """The timed requests end inside an episode, and latency was shown to depend on the place in it."""


class ActionSample(MayBeAbsent):
    """The actions for some fixed observations, each sent untimed after a reset, with the random generators seeded."""

    seeded: list[list[list[float]]] = []
    """By observation, action and dimension."""
    reseeded: list[list[list[float]]] = []
    """The same under another seed. It ends after the first few unless noise may have to be allowed for."""
    repeats: bool = False
    """Whether the first seed, used again, gave the same actions."""
    observation_seed: int | None = None
    """The protocol's seed, which chose the observations. Null for the few that earlier releases used."""
    recorded_observations: NonNegativeInt = 0
    """How many of the observations show the user's own episodes or frames. The others were generated."""

    @model_validator(mode="after")
    def _check_shape(self) -> "ActionSample":
        chunks = [*self.seeded, *self.reseeded]
        horizons = {len(chunk) for chunk in chunks}
        widths = {len(action) for chunk in chunks for action in chunk}
        is_one_shape = len(horizons) <= 1 and len(widths) <= 1 and 0 not in horizons | widths
        has_both_passes = min(1, len(self.seeded)) <= len(self.reseeded) <= len(self.seeded)
        if not is_one_shape or not has_both_passes:
            raise ValueError("the actions are not all of one shape")
        return self


class Samples(Model):
    request_ms: list[PositiveFloat]
    """The client's round trip of every timed request, in order."""
    stage_ms: dict[str, list[float]]
    """The server's stages of the same requests, on the wall clock."""
    cuda_stage_ms: dict[str, list[float]]
    """The same stages between CUDA events. These spans include any time that the GPU waited for the CPU."""
    late_ms: list[NonNegativeFloat] | None
    """How long after it was due each was sent. Null for requests sent back to back."""
    robot: list[int] | None = None
    """Which one sent each, if there were several."""
    places: list[tuple[NonNegativeInt, NonNegativeInt]] | None = None
    """The recorded episode and the step of each."""
    launches: list[Launch]
    actions: ActionSample | None = None

    @model_validator(mode="after")
    def _check_counts(self) -> "Samples":
        beside: list[Sized | None] = [
            *self.stage_ms.values(),
            *self.cuda_stage_ms.values(),
            self.late_ms,
            self.robot,
            self.places,
        ]
        counts = {len(series) for series in beside if series is not None}
        counts.add(sum(launch.requests for launch in self.launches))
        if counts != {len(self.request_ms)}:
            raise ValueError("the launches and stages do not have as many requests as request_ms")
        return self

    def by_launch(self, values: list[Value]) -> list[list[Value]]:
        series, start = [], 0
        for launch in self.launches:
            series.append(values[start : start + launch.requests])
            start += launch.requests
        return series
