"""Puts the results of a policy's launches together as the evidence of a record."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from vlaprof import __version__
from vlaprof.profiler.measure.launch import LaunchResult, Setup, Subject
from vlaprof.profiler.measure.settings_fit import confirmation_warnings, device_warnings, weights_warnings
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.schema import (
    Evidence,
    OtherProcesses,
    Pairing,
    Policy,
    RobotSearch,
    ServerFacts,
    TimeUp,
    Training,
)
from vlaprof.profiler.record.scoring import Scoring

_NANOSECOND_DIGITS = 6


@dataclass(frozen=True)
class Heading:
    """What a record says of itself. It is known before anything is measured."""

    name: str
    created: datetime
    scoring: Scoring
    command: list[str]
    cell: str | None


@dataclass(frozen=True)
class Measurement:
    """What a driver has measured of one policy."""

    launches: Sequence[LaunchResult]
    other_processes: OtherProcesses | None = None
    pairing: Pairing | None = None
    robot_search: RobotSearch | None = None
    time_up: TimeUp | None = None


def gather_evidence(heading: Heading, subject: Subject, measured: Measurement, fault: str | None) -> Evidence:
    setup = _fullest_setup(subject, measured.launches)
    runtime = setup.runtime
    return Evidence(
        name=heading.name,
        created=heading.created,
        status="incomplete" if fault else "complete",
        fault=fault,
        protocol=setup.protocol,
        workload=setup.workload,
        policy=_with_settings_warnings(subject, setup),
        weights=setup.weights,
        training=Training(run=subject.spec.training_run, step=subject.spec.training_step),
        device=setup.device,
        host=setup.host,
        server=ServerFacts(
            process_seen=setup.process_seen,
            runtimes=runtime.gpu_runtimes,
            offloaded_to=runtime.offloaded_to,
            speedups=list(runtime.speedups),
            unused_gpu=subject.deployment.target.unused_gpu,
            other_processes=measured.other_processes,
        ),
        versions={"vlaprof": __version__, "client_python": platform.python_version(), **runtime.versions},
        runtime_settings=runtime.settings,
        environment=runtime.environment,
        scoring=heading.scoring,
        command=heading.command,
        cell=heading.cell,
        pairing=measured.pairing,
        robot_search=measured.robot_search,
        time_up=measured.time_up,
        samples=_samples(measured.launches, is_paced=setup.workload.rate_hz is not None),
    )


def _with_settings_warnings(subject: Subject, setup: Setup) -> Policy:
    origin = subject.spec.settings
    warnings = [
        *setup.policy.warnings,
        *confirmation_warnings(origin),
        *device_warnings(origin, setup.device, setup.host.usable_cores),
        *weights_warnings(origin, [file.sha256 for file in setup.weights.files]),
    ]
    return setup.policy.changed(warnings=warnings)


def _fullest_setup(subject: Subject, launches: Sequence[LaunchResult]) -> Setup:
    """A launch that was cut short before its timing knows less than those before it."""
    timed = [launch for launch in launches if launch.timed]
    if timed:
        return timed[-1].setup
    if launches:
        return launches[-1].setup
    return Setup.before_starting(subject)


def _samples(launches: Sequence[LaunchResult], is_paced: bool) -> Samples:
    timed = [sample for launch in launches for sample in launch.timed]
    round_trips = [sample.sent.sample for sample in timed]
    robots = [sample.sent.robot for sample in timed if sample.sent.robot is not None]
    places = [(sample.place.episode, sample.place.step) for sample in timed if sample.place is not None]
    return Samples(
        request_ms=_rounded([sample.request_ms for sample in round_trips]),
        stage_ms=_by_stage([sample.stage_ms for sample in round_trips]),
        cuda_stage_ms=_by_stage([sample.cuda_stage_ms for sample in round_trips]),
        late_ms=_rounded([sample.late_ms for sample in round_trips]) if is_paced else None,
        robot=robots or None,
        places=places or None,
        launches=[launch.readings for launch in launches],
        actions=launches[0].actions if launches else None,
    )


def _by_stage(requests: list[dict[str, float]]) -> dict[str, list[float]]:
    """Only the stages that every request has."""
    if not requests:
        return {}
    stages = [stage for stage in requests[0] if all(stage in request for request in requests)]
    return {stage: _rounded([request[stage] for request in requests]) for stage in stages}


def _rounded(times_ms: list[float]) -> list[float]:
    return [round(time_ms, _NANOSECOND_DIGITS) for time_ms in times_ms]
