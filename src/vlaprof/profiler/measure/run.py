"""The main job: from a policy's name to a record on disk."""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from vlaprof.profiler.measure import request_checks, runtime_checks
from vlaprof.profiler.measure.devices.lock import exclusive
from vlaprof.profiler.measure.devices.selection import Target, open_target
from vlaprof.profiler.measure.devices.tenants import check_tenants
from vlaprof.profiler.measure.interpreter import find_interpreter
from vlaprof.profiler.measure.launch import LaunchMeasurement, Timeouts
from vlaprof.profiler.measure.memory.gpu import GpuProbe
from vlaprof.profiler.measure.memory.probe import MemoryProbe
from vlaprof.profiler.measure.memory.resident import ResidentProbe
from vlaprof.profiler.measure.notebook import LaunchNotes, Notebook
from vlaprof.profiler.measure.policy_source import NamedPolicy, find_policy
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import ServerPlan, listen, start_server
from vlaprof.profiler.measure.signals import Terminated, signals_held
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.record.schema import BudgetName, Record
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.record.sealing import seal
from vlaprof.profiler.record.store import RecordSlot
from vlaprof.protocols.errors import CheckError, InputError, PolicyError
from vlaprof.protocols.frames import cameras_in
from vlaprof.protocols.inputs import FixedInputs
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import DEFAULT_PRESET, load_protocol
from vlaprof.protocols.resolve import Resolved


@dataclass(frozen=True)
class RunSettings:
    policy: str
    protocol: Protocol = field(default_factory=Protocol)
    checkpoints: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    device: str = "auto"
    python: str | None = None
    timeouts: Timeouts = field(default_factory=lambda: Timeouts(request_s=120.0, startup_s=600.0))
    rate_hz: float | None = None
    launches: int = 1
    shared_gpu: bool = False
    name: str | None = None
    out: Path = Path("records")
    scoring: Path | None = None
    limits: Mapping[BudgetName, float] = field(default_factory=dict)
    command: Sequence[str] = ()


@dataclass(frozen=True)
class Outcome:
    record: Record
    slot: RecordSlot
    exit_code: int
    write_error: str | None = None


def plan_server(settings: RunSettings) -> tuple[NamedPolicy, ServerPlan]:
    if sys.platform == "win32":
        raise InputError("vlaprof does not run on Windows itself. Run it in WSL.")
    default_inputs, protocol = load_protocol(DEFAULT_PRESET), settings.protocol
    if protocol.frames:
        default_inputs = load_protocol(DEFAULT_PRESET, cameras=cameras_in(Path(protocol.frames)))
        # Reads every frame, so that a bad one is found before a long load.
        FixedInputs(protocol.with_values(cameras=protocol.cameras or default_inputs.cameras))
    policy = find_policy(settings.policy, settings.checkpoints, dict(settings.options))
    python = find_interpreter(settings.python, policy.source.kind)
    return policy, ServerPlan(python, policy.source, protocol, default_inputs)


def run(settings: RunSettings, progress: Progress) -> Outcome:
    """Raises InputError, and leaves no record, for bad input. Any other ending leaves one."""
    scoring = load_scoring(settings.scoring)
    created = datetime.now(timezone.utc).replace(microsecond=0)
    with open_target(settings.device) as target:
        policy, plan = plan_server(settings)
        name = settings.name or policy.default_name
        slot = RecordSlot.reserve(settings.out, name, created)
        try:
            inventory = Inventory([Path(path) for path in plan.source.checkpoints], progress.hashing)
            notebook = Notebook(
                name=name,
                created=created,
                command=list(settings.command),
                scoring=scoring,
                policy=policy.describe(),
                device=target.device,
                resolved=Resolved(protocol=plan.protocol, sources={}),
                weights=inventory.count()[0],
                rate_hz=settings.rate_hz,
                shared_gpu=settings.shared_gpu and target.is_gpu,
            )
            fault, exit_code = _Job(settings, plan, target, inventory, notebook, slot, progress).measure()
        except (InputError, KeyboardInterrupt):
            slot.give_up()
            raise
    with signals_held():
        return _conclude(seal(notebook.to_evidence(fault), settings.limits), slot, exit_code)


@dataclass(frozen=True)
class _Job:
    settings: RunSettings
    plan: ServerPlan
    target: Target
    inventory: Inventory
    notebook: Notebook
    slot: RecordSlot
    progress: Progress

    def measure(self) -> tuple[str | None, int]:
        """The fault that ended the run, if one did, and its exit code."""
        book, count = self.notebook, self.settings.launches
        try:
            with exclusive(self.target, lambda: self.progress.phase("Waiting for another run to leave the GPU")):
                if self.target.gpu:
                    book.note([check_tenants(self.target.gpu, self.settings.shared_gpu)])
                for number in range(1, count + 1):
                    self.progress.launch(number, count)
                    self._launch(launches_left=count - number)
        except PolicyError as error:
            return str(error), error.exit_code
        except KeyboardInterrupt as interrupt:
            stop = signal.Signals(interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)
            return f"The run was interrupted ({stop.name}). Run it again for L95 and M.", 128 + stop
        samples = book.samples()
        book.note([request_checks.check_sample_count(len(samples.request_ms))])
        book.note(request_checks.check_rate(samples, book.rate_hz))
        return None, 0

    def _launch(self, launches_left: int) -> None:
        target, book, timeouts, notes = self.target, self.notebook, self.settings.timeouts, LaunchNotes()
        earlier = (book.resolved, book.reply_shape, book.weights) if book.launches else None
        book.launches.append(notes)
        probe: MemoryProbe = GpuProbe(target.gpu) if target.is_gpu else ResidentProbe()
        with (
            closing(probe),
            self.slot.log_path.open("ab") as log,
            start_server(self.plan, target, listen("127.0.0.1", 0), log, timeouts.request_s) as server,
        ):
            probe.watch(server.pid)
            LaunchMeasurement(
                self.plan, target, server, probe, self.inventory, timeouts, book, notes, self.progress, launches_left
            ).measure()
        if earlier not in (None, (book.resolved, book.reply_shape, book.weights)):
            raise PolicyError(
                "The policy's settings, weights or reply shape changed between launches, so they cannot be pooled. "
                "Measure a checkpoint that is not being written to."
            )
        assert notes.memory and notes.load_memory
        notes.memory, notes.load_memory = probe.recheck(notes.memory), probe.recheck(notes.load_memory)
        book.note(runtime_checks.check_memory(target, book.runtime, notes.memory))


def _conclude(record: Record, slot: RecordSlot, exit_code: int) -> Outcome:
    failed = any(check.status == "fail" for check in record.checks) or not all(b.met for b in record.budgets)
    try:
        slot.write(record)
    except OSError as error:
        message = f"Cannot write {slot.record_path}: {error.strerror}. The figures are shown and not saved."
        return Outcome(record, slot, exit_code or InputError.exit_code, message)
    return Outcome(record, slot, exit_code or (CheckError.exit_code if failed else 0))
