"""The values that a driver gives a session, and those that it gets back."""

from dataclasses import dataclass
from typing import IO

from vlaprof.common.privacy import Redactor
from vlaprof.loadgen.link_settings import Link
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.measure.allowance import Allowance
from vlaprof.profiler.measure.devices.machine import describe_host
from vlaprof.profiler.measure.origins import Origins
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.sources.source import TimedSample
from vlaprof.profiler.measure.sources.traffic import Robots
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.record.readings import ActionSample, Launch
from vlaprof.profiler.record.schema import Device, Host, Policy, Workload
from vlaprof.profiler.record.weights import Weights
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.breakdown import Breakdown
from vlaprof.protocols.control import Runtime
from vlaprof.protocols.protocol import Protocol


@dataclass(frozen=True)
class Subject:
    """One policy, with all that its launches share."""

    spec: Spec
    deployment: Deployment
    inventory: Inventory
    declared_weights: Weights
    log: IO[bytes]
    redactor: Redactor
    clock: Clock
    label: str = ""
    """Names the side of an `ab` in its faults."""
    expects_shared_noise: bool = False
    """Whether what it is compared with should draw the same noise from one seed."""


@dataclass(frozen=True)
class Setup:
    """What is known of the policy and of what it is sent. Each step of a session gives a fuller one."""

    policy: Policy
    device: Device
    host: Host
    protocol: Protocol
    workload: Workload
    weights: Weights
    runtime: Runtime
    process_seen: bool = False

    @classmethod
    def before_starting(cls, subject: Subject) -> "Setup":
        spec, deployment = subject.spec, subject.deployment
        workload = Workload(
            api=deployment.api,
            rate_hz=spec.rate,
            link=Link.parse(spec.link) if spec.link else None,
            shared_gpu=spec.shared_gpu and deployment.target.is_gpu,
            threads=spec.threads,
            speedups=spec.speedups,
        )
        return cls(
            policy=deployment.policy,
            device=deployment.target.device,
            host=describe_host(),
            protocol=deployment.protocol,
            workload=workload,
            weights=subject.declared_weights,
            runtime=Runtime(),
        )


@dataclass(frozen=True)
class Plan:
    """What preparing found out and settled. The server is warm, and nothing has been timed."""

    setup: Setup
    requests: int
    request_s: float
    """What a request has lately taken, with its wait for the schedule."""
    load_bytes: int | None
    """The memory that loading needed."""
    episode_ends: tuple[int, ...] | None
    """The numbers of timed requests after which another episode begins. None if their order does not matter."""
    origins: Origins
    watch: FileWatch
    """Of the files that the server opened."""
    startup_s: float = 0.0


@dataclass(frozen=True)
class LaunchResult:
    """All that one session saw, however it ended."""

    setup: Setup
    readings: Launch
    timed: tuple[TimedSample, ...]
    plan: Plan | None
    actions: ActionSample | None = None
    breakdown: Breakdown | None = None
    trace: bytes | None = None
    error: BaseException | None = None
    """What cut it short."""
    cut_request_ms: float | None = None
    """How long the timed request that was then under way had waited."""
    once_s: float = 0.0
    """The time that it spent on what a later launch will not repeat."""

    def raise_if_cut_short(self) -> None:
        if self.error:
            raise self.error


@dataclass(frozen=True)
class LaunchRequest:
    progress: Progress
    first: LaunchResult | None = None
    """The same policy's first launch. This one is as long, and does not look again for what that one found out."""
    origins: Origins | None = None
    """What the probes found for the same policy under other settings, so that they are not sent again."""
    requests: int | None = None
    """For a first launch whose protocol gives no number. With None, the session chooses."""
    may_round_up: bool = False
    """Whether `requests` is raised, if need be, until every instruction or episode has its share."""
    robots: Robots = None
    must_show_a_backlog: bool = False
    """Whether the launch is lengthened, if need be, to tell whether its robots are served."""
    number: int = 0
    """From 0. It seeds the robots' phases."""
    launches_to_come: int = 0
    """Of this length, for the estimate of the time that is left."""
    sides: int = 1
    """How many launches are measured in the same round, for that estimate too."""
    allowance: Allowance | None = None
    """Only under a time limit that the user gave."""
    other_side: LaunchResult | None = None
    """In a pair, the side that was prepared first. If a time limit shortened that one, this one is as short."""
