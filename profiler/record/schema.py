"""The shape of a record: its evidence, and the results of analysing that."""

from collections.abc import Mapping
from enum import Enum
from typing import Literal

from pydantic import AwareDatetime, Field, JsonValue, model_validator

from vlaprof.common.messages import Message, as_message
from vlaprof.common.model import Model
from vlaprof.loadgen.link_settings import Link
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import MemoryBasis, MemoryMethod, Samples
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.profiler.record.scoring import Figure, Scoring
from vlaprof.profiler.record.weights import MOST_TRAINING_STEPS, Weights
from vlaprof.protocols.breakdown import Breakdown
from vlaprof.protocols.control import Source
from vlaprof.protocols.protocol import Protocol, ResetMode
from vlaprof.protocols.speedups import AppliedSpeedup

SCHEMA_VERSION: Literal[3] = 3
ROUND_TRIP = (
    "The client's round trip, from an observation in memory to the actions in memory: encoding, transport, "
    "preprocessing, copies to and from the device, the model and decoding. L95 is rank ceil(0.95 n)."
)

Interval = tuple[float | None, float | None]
CheckStatus = Literal["pass", "warn", "fail", "skipped"]
BudgetName = Literal["max_p95_ms", "max_memory_gib", "min_d", "must_keep_up"]
ClientKind = Literal["blocking", "asynchronous"]
Limits = Mapping[BudgetName, float | ClientKind]


class Check(Model):
    name: str
    status: CheckStatus
    """`skipped` if it had nothing to go on."""
    detail: str
    reason: Reason | None = None
    """The same as `detail`, as a code with its values. Formats 1 and 2 have only the words."""
    withholds: tuple[Figure, ...] = ()
    """The figures that this check's failure makes wrong."""

    @model_validator(mode="after")
    def _check_withholding(self) -> "Check":
        if self.withholds and self.status != "fail":
            raise ValueError("only a check that failed can withhold a figure")
        return self

    def cause(self) -> Reason:
        return self.reason or because(Absence.AS_WRITTEN, text=self.detail)

    def message(self) -> Message:
        return self.cause().message(otherwise=self.detail)


class Budget(Model):
    name: BudgetName
    limit: float | ClientKind
    met: bool

    @model_validator(mode="after")
    def _check_the_kind_of_limit(self) -> "Budget":
        if isinstance(self.limit, str) != (self.name == "must_keep_up"):
            raise ValueError(f"the budget {self.name} cannot have the limit {self.limit}")
        return self


class KeepsUp(Model):
    """Whether a client of each kind keeps up at the control rate. Null where the requests cannot tell."""

    control_hz: float
    blocking: bool | None
    asynchronous: bool | None

    @property
    def neither(self) -> bool:
        return self.blocking is False and self.asynchronous is False


class Pacing(Model):
    achieved_hz: float
    late_p95_ms: float
    from_schedule_p95_ms: float
    """From when a request was due until its reply."""
    kept: bool


class Cadence(Model):
    """What a robot at the protocol's control rate would meet. The nulls need a horizon."""

    latency_ms: float
    """The slowest plausible L95. It includes the wait to be sent, if requests fell behind the robot's own rate."""
    delay_ticks: int
    executed: int | None = None
    predicted: int | None = None
    still_share: float | None = None
    """Of the time, for a robot that waits for each chunk."""
    blocking: bool | None = None
    """Whether a reply comes within one control period. Like the next, it is null if the requests cannot tell."""
    asynchronous: bool | None = None
    """Whether the next chunk can be computed while this one runs: with the stated horizon, or else with some."""
    highest_asynchronous_hz: float | None = None
    execution_horizons: tuple[int, int] | None = None
    """The least and the most that work for an asynchronous client. Null if none does."""
    request_with_actions_left: int | None = None
    """Such a client must ask again while it has at least so many."""


class Summary(Model):
    """A figure is right, or null with its reason in `missing`."""

    weights_gb: float | None
    main_weights_gb: float | None
    peak_memory_gib: float | None
    load_peak_gib: float | None
    memory_needed_gib: float | None = None
    """What must fit: the larger of M and what loading needs. A memory budget is held against it."""
    memory_method: MemoryMethod | None
    memory_basis: MemoryBasis | None
    latency_p95_ms: float | None
    latency_p95_interval_ms: Interval
    """At 95% confidence. An end that the samples cannot bound is null."""
    interval_scope: Literal["launch", "launches"] | None = None
    """The interval of a single launch describes that launch only, and the next may lie outside it."""
    timed_requests: int
    robots: int | None = None
    """How many sent at once. After a search, the most that were served, which may be 0."""
    d_score: float | None
    d_interval: Interval
    """From the interval of L95."""
    d_parts: dict[Figure, float | None]
    d_coverage: float
    energy_j_per_request: float | None
    """Of the whole GPU, pauses included."""
    pacing: Pacing | None
    cadence: Cadence | None
    missing: dict[str, str]
    reasons: dict[str, Reason] = {}
    """The same as `missing`, as codes with their values. Formats 1 and 2 have only the words."""

    def why_missing(self, key: str) -> Message:
        """For a key that is in `missing`."""
        if key in self.reasons:
            return self.reasons[key].message(otherwise=self.missing[key])
        return as_message(self.missing[key])


class Replay(Model):
    episodes: int
    """In the dataset."""
    names: list[str]
    """Of those that were replayed."""
    observations: int
    """The different ones that each launch sent."""
    all_requests: int | None = None
    """What it takes to send every episode once. Null in a record that replayed from the first episode on."""
    least_episodes: int = 1
    """The fewest that could stand for the dataset: one for each task up to 30, and two if it has several."""
    resized: list[str] = []
    """The cameras that were recorded at another size."""


class Limit(Enum):
    """What kept a number of robots from being served."""

    LOAD_GENERATOR = "load_generator"
    RATE = "rate"
    LATENCY_BUDGET = "latency_budget"
    CADENCE = "cadence"


class RobotTrial(Model):
    robots: int
    latency_p50_ms: float
    latency_p95_ms: float
    limited_by: Limit | None = None
    """Null if they were served."""
    problem: str | None
    """The same in words."""


class RobotSearch(Model):
    trials: list[RobotTrial]
    """From the fewest robots to the most."""
    finished: bool = True
    """False if a fault or a failed check ended the search early. Its trials then do not show the most robots."""

    def most_served(self) -> int:
        return max((trial.robots for trial in self.trials if trial.limited_by is None), default=0)

    def first_unserved(self) -> RobotTrial | None:
        for trial in self.trials:
            if trial.limited_by is not None:
                return trial
        return None


class TimeUp(Model):
    """The time limit ended a run that would have had more launches."""

    limit_s: float
    unfinished_ms: list[float] = []
    """The timed requests of a launch that was cut. They are not among the samples."""
    cut_request_ms: float | None = None
    """How long the request that was then under way had waited."""


class Workload(Model):
    api: str
    """`vlaprof` for our own server."""
    sources: dict[str, Source] = {}
    """Who stated each of the protocol's inputs and settings."""
    inputs_sha256: str | None = None
    inputs_version: int = 2
    """How observations were made from the protocol. Hashes of different versions cannot be compared."""
    request_bytes: int | None = None
    reply_shape: tuple[int, int] | None = None
    reset: ResetMode | None = None
    """Resets are untimed."""
    rate_hz: float | None = None
    """Of each robot. Null for requests sent back to back."""
    robots: int = Field(default=1, ge=1)
    link: Link | None = None
    replay: Replay | None = None
    shared_gpu: bool = False
    """The user said that sharing the GPU is meant."""
    threads: int | None = None
    """Null if the policy chose its own."""
    speedups: list[str] = []
    own_frames: int = 0
    """How many frames the user gave for a camera."""
    episode_requests: int | None = None
    """With generated observations and several instructions: the number of requests for which each lasts."""
    latency_is: str = ROUND_TRIP


class SourceFile(Model):
    path: str
    sha256: str | None
    """Null if the file changed while the server ran."""


class Policy(Model):
    kind: str
    source: str
    file_sha256: str | None
    options: dict[str, str]
    details: dict[str, JsonValue]
    """The rest of what its describe() returned."""
    warnings: list[str] = []
    source_files: list[SourceFile] = []
    """Its own code and the config files that it read, without installed packages."""


class Device(Model):
    kind: Literal["cpu", "cuda", "unknown"]
    model: str
    uuid: str | None = None
    driver: str | None = None
    memory_bytes: int | None = None
    unified_memory: bool = False


class OtherProcesses(Model):
    """Those on the GPU before the server started."""

    busy_percent: int | None = None
    """Null unless they kept it busy."""
    held_bytes: int | None = None
    """Null if there were none, or they cannot be told from the server."""
    has_sensor: bool = True


class ServerFacts(Model):
    process_seen: bool = False
    runtimes: tuple[str, ...] = ()
    """Loaded libraries that can allocate on a GPU."""
    offloaded_to: tuple[str, ...] = ()
    unused_gpu: str | None = None
    speedups: list[AppliedSpeedup] = []
    """What each of the workload's speed-ups changed."""
    other_processes: OtherProcesses | None = None


class Host(Model):
    system: str
    cpu: str
    usable_cores: int
    cpu_quota_cores: float | None = None
    """The CPU time that a container may use, as a number of cores. Null if there is no limit, or none was read."""
    memory_bytes: int

    def cores_within_the_quota(self) -> int:
        return min(self.usable_cores, max(1, round(self.cpu_quota_cores or self.usable_cores)))


class Pairing(Model):
    """Two records with the same one were measured in turns, launch by launch."""

    id: str
    together: bool
    """False if they did not fit the device at once, so that only whole launches took turns."""


class Training(Model):
    """What the user stated about the checkpoint. Records may differ in it, and still be compared."""

    run: str | None = None
    step: int | None = Field(default=None, ge=0, le=MOST_TRAINING_STEPS)


class Evidence(Model):
    """Everything that was observed. The rest of a record follows from it."""

    name: str
    created: AwareDatetime
    status: Literal["complete", "incomplete"]
    fault: str | None
    """What ended an incomplete run."""
    protocol: Protocol
    workload: Workload
    policy: Policy
    weights: Weights
    training: Training = Training()
    device: Device
    host: Host
    server: ServerFacts = ServerFacts()
    versions: dict[str, str]
    runtime_settings: dict[str, str | int | bool]
    environment: dict[str, str]
    """The server's variables, from a fixed list."""
    scoring: Scoring
    command: list[str]
    cell: str | None = None
    """For a sweep's record: a hash of its cell's settings and device, then a dot and a hash of its environment."""
    pairing: Pairing | None = None
    breakdown: Breakdown | None = None
    robot_search: RobotSearch | None = None
    time_up: TimeUp | None = None
    samples: Samples

    def cpu_share(self) -> float:
        """Of the round trips' time, how much the server is known to have computed on the CPU."""
        if self.device.kind != "cpu":
            # CUDA spins while it waits, so the CPU time says nothing of the work.
            return 0.0
        cpu_s = 0.0
        for launch in self.samples.launches:
            if launch.surroundings:
                cpu_s += launch.surroundings.server_cpu_s or 0
        return min(1.0, cpu_s * 1e3 / sum(self.samples.request_ms))

    @model_validator(mode="after")
    def _check_the_parts_fit(self) -> "Evidence":
        samples = self.samples
        if (self.status == "incomplete") != bool(self.fault):
            raise ValueError("its status does not agree with its fault")
        counts = {launch.requests for launch in samples.launches}
        if self.status == "complete" and counts != {self.protocol.requests}:
            raise ValueError(f"its protocol has {self.protocol.requests} requests a launch, and its samples do not")
        if self.workload.rate_hz and samples.late_ms is None:
            raise ValueError("it has a rate, and its samples do not say how late each was sent")
        if self.robot_search and self.robot_search.trials and not self.workload.rate_hz:
            raise ValueError("it has a search for robots, and no rate")
        replayed = len(self.workload.replay.names) if self.workload.replay else 0
        if any(episode >= replayed for episode, _ in samples.places or []):
            raise ValueError("its samples name an episode that was not replayed")
        return self
