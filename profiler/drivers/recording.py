"""One policy's record and log, from the reservation of their names to the sealing of what a driver measured."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from vlaprof.common.errors import CheckError, InputError, PolicyError, VlaprofError, printable
from vlaprof.common.messages import Message, as_flag, joined
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.ending import Ending, Fault
from vlaprof.profiler.drivers.time_limit import NoAnswerInTimeError
from vlaprof.profiler.measure.breakdown import at_the_timed_speed, completed
from vlaprof.profiler.measure.evidence import Heading, Measurement, gather_evidence
from vlaprof.profiler.measure.launch import LaunchResult, Subject
from vlaprof.profiler.measure.order import Order, Secrets, limits_of
from vlaprof.profiler.measure.policy_log import PolicyLog
from vlaprof.profiler.measure.processes.signals import signals_held
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.weights.inventory import Inventory
from vlaprof.profiler.record.analysis import analyse
from vlaprof.profiler.record.publishing import publishable
from vlaprof.profiler.record.record import Record, seal
from vlaprof.profiler.record.schema import Evidence
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.record.signing import sign_new_record
from vlaprof.profiler.record.store import RecordSlot, keep
from vlaprof.protocols.breakdown import Breakdown


def raise_if_a_refusal(error: BaseException, launches: Sequence[LaunchResult]) -> None:
    """Bad input leaves no record, unless it shows only after something has been timed."""
    is_bad_input = isinstance(error, InputError) and not isinstance(error, NoAnswerInTimeError)
    if is_bad_input and not any(launch.timed for launch in launches):
        raise error


@contextmanager
def open_recording(
    order: Order, deployment: Deployment, secrets: Secrets, progress: Progress, clock: Clock, label: str = ""
) -> Iterator["Recording"]:
    """If the run is refused, no log is left behind."""
    spec = order.spec
    redactor = secrets.redactor()
    heading = Heading(
        name=redactor.publish(spec.name or deployment.default_name),
        created=datetime.now(timezone.utc),
        scoring=load_scoring(Path(spec.scoring) if spec.scoring else None),
        command=_without_the_key(order.command) or spec.changed(out=None).to_arguments(),
        cell=order.cell,
    )
    inventory = Inventory(deployment.checkpoints, lambda _: progress.phase("Hashing the weights"))
    declared_weights = inventory.count()
    slot = RecordSlot.reserve(spec.out, heading.name, heading.created)
    progress.log(slot.log_path)
    log = PolicyLog(slot.log_path, secrets.options, secrets.texts)
    # The speed-ups leave a policy's noise as it is, and other steps may not.
    shares_noise = order.search is not None and not order.search.try_steps
    subject = Subject(spec, deployment, inventory, declared_weights, log.stream, redactor, clock, label, shares_noise)
    recording = Recording(subject, heading, slot, log)
    try:
        yield recording
    except BaseException as error:
        with signals_held():
            recording.abandon()
            if isinstance(error, InputError | KeyboardInterrupt) and not slot.record_path.exists():
                slot.give_up()
        raise


def _without_the_key(command: list[str]) -> list[str]:
    """Where a key is kept is nobody else's business, and the command measures the same without it."""
    flag = as_flag("sign_key")
    kept = []
    words = iter(command)
    for word in words:
        if word == flag:
            next(words, None)
        elif not word.startswith(f"{flag}="):
            kept.append(word)
    return kept


class Recording:
    def __init__(self, subject: Subject, heading: Heading, slot: RecordSlot, log: PolicyLog) -> None:
        self.subject = subject
        self._heading = heading
        self._slot = slot
        self._log = log

    @property
    def log_path(self) -> Path:
        return self._slot.log_path

    def abandon(self) -> None:
        """Keeps the log, and writes no record."""
        self._close_the_log(error=None)

    def draft(self, measured: Measurement) -> Record:
        """What the record would be if the run ended here, for a driver to decide by. Nothing is written."""
        return seal(gather_evidence(self._heading, self.subject, measured, fault=None), limits={})

    def conclude(self, measured: Measurement, error: BaseException | None) -> Ending:
        """Writes the record. `error` is what ended the run early, if anything did."""
        with signals_held():
            last_output = self._close_the_log(error)
            fault = self._fault_without_secrets(error) if error else None
            evidence = gather_evidence(self._heading, self.subject, measured, str(fault.message) if fault else None)
            evidence = evidence.changed(breakdown=self._keep_the_breakdown(measured.launches, evidence))
            record = seal(publishable(evidence, self.subject.redactor), limits_of(self.subject.spec))
            record_path, write_problem = self._write(record)
        return Ending(
            exit_code=_exit_code(record, fault, write_problem),
            fault=fault.message if fault else None,
            error=write_problem,
            last_output=last_output if isinstance(error, PolicyError) else (),
            record=record,
            record_path=record_path,
            log_path=self._slot.log_path,
        )

    def _write(self, record: Record) -> tuple[Path | None, Message | None]:
        """Returns where the record is, and what went wrong with keeping or signing it."""
        content = record.file_content()
        path, keeping_problem = keep(self._slot.record_path, content)
        signing_problem = None
        if path and self.subject.spec.sign_key:
            signing_problem = sign_new_record(path, content, self.subject.spec.sign_key)
        problems = [problem for problem in (keeping_problem, signing_problem) if problem]
        return path, joined(problems) if problems else None

    def _close_the_log(self, error: BaseException | None) -> tuple[str, ...]:
        self.subject.deployment.spares.stop()
        if error and not isinstance(error, VlaprofError | KeyboardInterrupt):
            with suppress(OSError):
                self._log.stream.write(printable("".join(traceback.format_exception(error))).encode())
        return tuple(self._log.close())

    def _fault_without_secrets(self, error: BaseException) -> Fault:
        fault = Fault.of(error)
        return Fault(fault.message.with_text(self.subject.redactor.hide).with_text(printable), fault.exit_code)

    def _keep_the_breakdown(self, launches: Sequence[LaunchResult], evidence: Evidence) -> Breakdown | None:
        if not launches or launches[0].breakdown is None:
            return None
        breakdown, trace = launches[0].breakdown, launches[0].trace
        if trace:
            path, problem = keep(self._slot.record_path.with_suffix(".trace.json.gz"), trace, "trace")
            breakdown = breakdown.changed(trace=path.name if path else None)
            if problem:
                breakdown = breakdown.changed(notes=[*breakdown.notes, problem])
        peak_gib = analyse(evidence).summary.peak_memory_gib
        return completed(
            at_the_timed_speed(breakdown, evidence.samples),
            peak_bytes=round(peak_gib * 2**30) if peak_gib else None,
            on_gpu=evidence.device.kind == "cuda",
        )


def _exit_code(record: Record, fault: Fault | None, write_problem: Message | None) -> int:
    if fault:
        return fault.exit_code
    if write_problem:
        return InputError.exit_code
    if not record.passed:
        return CheckError.exit_code
    return 0
