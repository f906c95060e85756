"""The way of a measurement: from a spec, through one or more sessions, to a sealed record."""

import platform
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from vlaprof import __version__
from vlaprof.common.errors import CheckError, InputError, PolicyError
from vlaprof.common.model import Model
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.capacity import find_most_robots
from vlaprof.profiler.measure.breakdown import at_the_timed_speed, completed
from vlaprof.profiler.measure.devices.machine import describe_host
from vlaprof.profiler.measure.devices.selection import exclusive
from vlaprof.profiler.measure.devices.sensors import look_for_other_processes
from vlaprof.profiler.measure.foreign_server import DeviceChangedError, foreign_deployment
from vlaprof.profiler.measure.own_server import own_deployment
from vlaprof.profiler.measure.policy_log import PolicyLog
from vlaprof.profiler.measure.processes.file_watch import FileWatch, WatchInTheWayError
from vlaprof.profiler.measure.processes.signals import Terminated, signals_held
from vlaprof.profiler.measure.progress import Progress, duration
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.session import LEAST_LAUNCHES, Session, SessionPlan
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.record.checks import run_checks
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.publishing import publishable
from vlaprof.profiler.record.readings import Samples
from vlaprof.profiler.record.record import Record, seal, to_json
from vlaprof.profiler.record.schema import BudgetName, Evidence, OtherProcesses, Pairing, RobotSearch, ServerFacts
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS, load_scoring
from vlaprof.profiler.record.statistics import p95_interval, percentile
from vlaprof.profiler.record.store import RecordSlot, keep
from vlaprof.profiler.record.summary import summarise
from vlaprof.profiler.spec import Rules, Spec
from vlaprof.protocols.breakdown import Breakdown

DEFAULT_MAX_TIME_S = 45.0
_NARROW_SHARE = 0.05
_STOCK_REQUESTS = 500
"""In each launch, where only their number is given, or the server cannot be launched again."""


class Order(Model):
    """A spec, with what its starter adds."""

    spec: Spec
    command: list[str] = []
    """As the user typed it, if they did."""
    cell: str | None = None
    """Set by a sweep, so that it can know its records again."""
    pickled_policy: str | None = None
    """The file that holds a policy from the caller's own process."""
    baseline: "Order | None" = None
    """For an `ab`: OLD, with which this takes turns."""
    rules: Rules = Rules()


@dataclass(frozen=True)
class Outcome:
    record: Record
    exit_code: int
    record_path: Path | None
    log_path: Path | None
    write_error: str | None = None
    last_output: tuple[str, ...] = ()


def deploy(order: Order) -> AbstractContextManager[Deployment]:
    """Raises InputError for whatever can be found wrong without starting a server."""
    return foreign_deployment(order.spec) if order.spec.url else own_deployment(order.spec, order.pickled_policy)


def measure(order: Order, progress: Progress) -> Outcome:
    """Raises InputError, and leaves no record, for bad input. Any other ending gives one."""
    try:
        with deploy(order) as deployment:
            return run_launches(order, deployment, progress, Clock())
    except DeviceChangedError:
        progress.note("The server started its GPU only for the first request, so the measurement begins again.")
        with deploy(order) as deployment:
            return run_launches(order, deployment, progress, Clock())


def run_launches(order: Order, deployment: Deployment, progress: Progress, clock: Clock) -> Outcome:
    measurement, spec = Measurement(order, deployment, progress, clock), order.spec
    chooses_length = not spec.launches and not deployment.protocol.requests and bool(spec.policy or spec.launch)
    count, timer = spec.launches or 1, Timer(spec.max_time or DEFAULT_MAX_TIME_S, clock, progress)
    with measurement.keeping_faults(), measurement.holding_the_device():
        if spec.robots == "auto":
            find_most_robots(measurement, progress)
            chooses_length = False
        while not _is_enough(measurement, timer) if chooses_length else len(measurement.sessions) < count:
            number = len(measurement.sessions) + 1
            if chooses_length:
                timer.begin_round(f"Launch {number}")
            elif count > 1:
                progress.prefix = f"Launch {number} of {count}. "
            later_launches = max(0, (LEAST_LAUNCHES if chooses_length else count) - number)
            with measurement.session(None if chooses_length else _STOCK_REQUESTS, later_launches) as session:
                session.time(session.requests)
    return measurement.conclude()


def _is_enough(measurement: "Measurement", timer: "Timer") -> bool:
    samples = measurement.samples()
    if samples.launches and measurement.has_no_latency():
        return True
    if len(samples.launches) < LEAST_LAUNCHES or len(samples.request_ms) < LEAST_SCORED_REQUESTS:
        return False
    p95_ms, ends_ms = percentile(samples.request_ms, 95), p95_interval(samples.by_launch(samples.request_ms))
    is_narrow = all(end_ms and abs(end_ms - p95_ms) <= _NARROW_SHARE * p95_ms for end_ms in ends_ms)
    return is_narrow or not timer.allows_another_round()


class Timer:
    """Bounds a run that chooses its own length."""

    def __init__(self, max_time_s: float, clock: Clock, progress: Progress) -> None:
        self._clock, self._progress = clock, progress
        self._round_began_s = clock.now_s()
        self._deadline_s = self._round_began_s + max_time_s

    def begin_round(self, name: str) -> None:
        self._round_began_s = self._clock.now_s()
        left_s = self._deadline_s - self._round_began_s
        self._progress.prefix = f"{name}, with at most {duration(left_s)} left. " if left_s >= 1 else f"{name}. "

    def allows_another_round(self) -> bool:
        """One as long as the last."""
        return 2 * self._clock.now_s() - self._round_began_s <= self._deadline_s


class Measurement:
    """The sessions of one policy."""

    def __init__(self, order: Order, deployment: Deployment, progress: Progress, clock: Clock, label: str = "") -> None:
        self.label = label
        self.pairing: Pairing | None = None
        self.robot_search: RobotSearch | None = None
        self.spec, self._order, self._deployment = order.spec, order, deployment
        self._progress, self._clock = progress, clock
        self._scoring = load_scoring(Path(self.spec.scoring) if self.spec.scoring else None)
        self._redactor, self._created = self.spec.redactor(), datetime.now(timezone.utc)
        self._name = self._redactor.publish(self.spec.name or deployment.default_name)
        self._inventory = Inventory(deployment.checkpoints, lambda file: progress.phase(f"Hashing {file.name}"))
        self._declared_weights = self._inventory.count()
        self._slot = RecordSlot.reserve(self.spec.out, self._name, self._created)
        self.other_processes: OtherProcesses | None = None
        self._retired_watch: FileWatch | None = None
        self.sessions: list[Session] = []
        self.fault: str | None = None
        self.fault_code = 0

    @property
    def requests(self) -> int | None:
        """In each launch, once the first has settled it."""
        return self.sessions[0].resolved.protocol.requests if self.sessions else None

    def has_no_latency(self) -> bool:
        """Then more launches would add nothing."""
        return any("latency_p95_ms" in check.withholds for check in run_checks(self.evidence()))

    @contextmanager
    def keeping_faults(self) -> Iterator[None]:
        """A policy's failure or an interrupt ends the block, and goes into the record."""
        self._progress.log(self._slot.log_path)
        self._log = PolicyLog(self._slot.log_path, self.spec.options.items(), self.spec.texts_with_secrets())
        try:
            yield
        except PolicyError as error:
            self.fault, self.fault_code = self._redactor.hide(str(error)), error.exit_code
        except KeyboardInterrupt as interrupt:
            stop = signal.Signals(interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)
            self.fault = f"The run was interrupted ({stop.name}). Run it again for L95 and M."
            self.fault_code = 128 + stop
        except InputError as error:
            self._slot.give_up()
            raise type(error)(self._redactor.hide(str(error))) from error
        finally:
            with signals_held():
                self._last_output = tuple(self._log.close())

    @contextmanager
    def holding_the_device(self) -> Iterator[None]:
        target = self._deployment.target
        with exclusive(target, lambda: self._progress.phase("Waiting for another run to leave the GPU")):
            if target.gpu:
                self.other_processes = look_for_other_processes(
                    target.gpu, self.spec.shared_gpu, self._deployment.server_ids
                )
            yield

    @contextmanager
    def session(
        self, requests: int | None, later_launches: int = 0, in_turns: bool = False, robots: int | None = None
    ) -> Iterator[Session]:
        """`requests` counts where nobody has stated a number. Without it, the first session chooses one."""
        first = self.sessions[0] if self.sessions else None
        plan = SessionPlan(
            requests=self.requests or self._deployment.protocol.requests or requests,
            later_launches=later_launches,
            in_turns=in_turns,
            number=len(self.sessions),
            label=self.label,
            robots=robots,
            first=first,
        )
        with ExitStack() as stack:
            while True:
                session = Session(self.spec, self._deployment, self._inventory, self._progress, self._clock, plan)
                watch = self._retired_watch or FileWatch()
                self.sessions.append(session)
                try:
                    stack.enter_context(session.running(self._log.stream, watch))
                    break
                except WatchInTheWayError as reason:
                    self._progress.note(f"{reason} It is started again, unwatched.")
                    self._retired_watch = watch.retired()
                    self.sessions.pop()
            yield session
        if _identity(session) != _identity(self.sessions[0]):
            raise PolicyError(
                "The policy's settings, weights or reply shape changed between launches, so they cannot be pooled. "
                "Measure a checkpoint that is not being written to."
            )

    def conclude(self) -> Outcome:
        with signals_held():
            evidence = self.evidence()
            evidence = evidence.changed(breakdown=self._keep_breakdown(evidence))
            record = seal(publishable(evidence, self._redactor), limits_of(self.spec))
            path, problem = keep(self._slot.record_path, f"{to_json(record)}\n".encode())
            exit_code = InputError.exit_code if problem else 0 if record.passed else CheckError.exit_code
            last_output = self._last_output if self.fault_code == PolicyError.exit_code else ()
            return Outcome(record, self.fault_code or exit_code, path, self._slot.log_path, problem, last_output)

    def _keep_breakdown(self, evidence: Evidence) -> Breakdown | None:
        if not self.sessions or not (found := self.sessions[0].breakdown):
            return None
        if trace := self.sessions[0].trace:
            path, problem = keep(self._slot.record_path.with_suffix(".trace.json.gz"), trace, "trace")
            found = found.changed(trace=path and path.name, notes=[*found.notes, *filter(None, [problem])])
        peak_gib = summarise(evidence, run_checks(evidence)).peak_memory_gib
        return completed(
            at_the_timed_speed(found, evidence.samples),
            round(peak_gib * 2**30) if peak_gib else None,
            evidence.device.kind == "cuda",
        )

    def samples(self) -> Samples:
        timed = [sample for session in self.sessions for sample in session.timed]
        return Samples(
            request_ms=[round(sample.request_ms, 6) for sample in timed],
            stage_ms=_series([sample.stage_ms for sample in timed]),
            cuda_stage_ms=_series([sample.cuda_stage_ms for sample in timed]),
            late_ms=[round(sample.late_ms, 6) for sample in timed] if self.spec.rate or self.spec.robots else None,
            robot=[each.robot for session in self.sessions for each in session.robot_samples][: len(timed)] or None,
            places=[tuple(place) for session in self.sessions for place in session.places][: len(timed)] or None,
            launches=[session.launch for session in self.sessions],
            actions=next((session.actions for session in self.sessions), None),
        )

    def evidence(self) -> Evidence:
        started = [session for session in self.sessions if session.workload.reply_shape] or self.sessions
        last = (
            started[-1]
            if started
            else Session(self.spec, self._deployment, self._inventory, self._progress, self._clock, SessionPlan())
        )
        return Evidence(
            name=self._name,
            created=self._created,
            status="incomplete" if self.fault else "complete",
            fault=self.fault,
            protocol=last.resolved.protocol,
            workload=last.workload,
            policy=last.policy,
            weights=last.weights or self._declared_weights,
            device=last.device,
            host=describe_host(),
            server=ServerFacts(
                process_seen=last.process_seen,
                runtimes=last.runtime.gpu_runtimes,
                offloaded_to=last.runtime.offloaded_to,
                unused_gpu=self._deployment.target.unused_gpu,
                other_processes=self.other_processes,
            ),
            versions={"vlaprof": __version__, "client_python": platform.python_version(), **last.runtime.versions},
            runtime_settings=last.runtime.settings,
            environment=last.runtime.environment,
            scoring=self._scoring,
            command=self._order.command or self.spec.changed(out=None).to_arguments(),
            cell=self._order.cell,
            pairing=self.pairing,
            robot_search=self.robot_search,
            samples=self.samples(),
        )


def limits_of(spec: Spec) -> dict[BudgetName, float]:
    return {
        each.budget: limit
        for each in HEADLINES.values()
        if each.budget and (limit := getattr(spec, each.budget)) is not None
    }


def _identity(session: Session) -> tuple[object, ...]:
    return session.resolved, session.workload.reply_shape, session.weights and session.weights.files


def _series(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    """Rounded to the clock's nanosecond."""
    stages = [stage for stage in (rows[0] if rows else ()) if all(stage in row for row in rows)]
    return {stage: [round(row[stage], 6) for row in rows] for stage in stages}
