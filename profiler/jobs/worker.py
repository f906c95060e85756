"""A worker: a process that takes one order as JSON on its standard input, and sends events as JSON lines.

It keeps a measurement away from its starter's threads, and a policy's options out of `ps`.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vlaprof.common.errors import InputError, PolicyError, VlaprofError, printable
from vlaprof.common.model import Model
from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.drivers.turns import measure_in_turns
from vlaprof.profiler.measure.measurement import Order, Outcome, measure
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.processes.signals import Terminated, interrupt_on_termination
from vlaprof.profiler.measure.progress import Listener, Progress, Step
from vlaprof.profiler.metrics import check_textfile, write_textfile
from vlaprof.profiler.record.record import Record

# Unlike `-m`, this keeps the working folder off the import path.
_START = "import sys; del sys.path[0]; from vlaprof.profiler.jobs.worker import main; main()"
_ADVANCE_INTERVAL_S = 0.5
_STOP_WAIT_S = 10.0


class Ending(Model):
    exit_code: int
    error: str | None = None
    """Why there is no record, or why it is not in the folder that was asked for."""
    last_output: tuple[str, ...] = ()
    """Of a policy that failed."""
    record: Record | None = None
    record_path: Path | None = None
    log_path: Path | None = None
    baseline: "Ending | None" = None
    """For an `ab`, OLD's ending."""
    comparison: Comparison | None = None

    @classmethod
    def of(cls, outcome: Outcome) -> "Ending":
        return cls(
            exit_code=outcome.exit_code,
            error=outcome.write_error,
            last_output=outcome.last_output,
            record=outcome.record,
            record_path=outcome.record_path,
            log_path=outcome.log_path,
        )

    @property
    def fault(self) -> str | None:
        """None if there is a complete record."""
        return self.record.fault if self.record else self.error


def carry_out(order: Order, listener: Listener) -> Ending:
    """In this process, which should have no other work. Raises InputError for bad input."""
    if order.baseline:
        pair = measure_in_turns(order.baseline, order, order.rules, Progress(listener))
        new = Ending.of(pair.new).changed(baseline=Ending.of(pair.old), comparison=pair.comparison)
        return new.changed(exit_code=pair.exit_code, error=pair.problem or new.error)
    prometheus_file = Path(order.spec.prometheus_file).expanduser() if order.spec.prometheus_file else None
    if prometheus_file:
        check_textfile(prometheus_file)
    outcome = measure(order, Progress(listener))
    ending = Ending.of(outcome)
    try:
        if prometheus_file:
            write_textfile(prometheus_file, outcome.record)
    except OSError as error:
        problem = f"{ending.error or ''} Cannot write {prometheus_file}: {error.strerror}.".strip()
        return ending.changed(error=problem, exit_code=InputError.exit_code)
    return ending


class Worker:
    """The starter's side."""

    def __init__(self, order: Order, cores: Collection[int] = (), folder: Path | None = None) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._child = GuardedProcess([sys.executable, "-c", _START], {}, cores, None, cwd=folder, **pipes)
        assert self._child.process.stdin
        with suppress(BrokenPipeError), self._child.process.stdin as stdin:
            stdin.write(json.dumps(order.model_dump()).encode())

    def follow(self, listener: Listener = lambda _: None) -> Ending:
        """Until it ends. If this is interrupted, the worker and its server end too."""
        process, ending = self._child.process, None
        assert process.stdout and process.stderr
        # Read as it comes, and not from a file, which a full disk would refuse.
        errors = deque[bytes](maxlen=1)
        reader = threading.Thread(target=errors.extend, args=(process.stderr,), daemon=True)
        reader.start()
        with process.stdout, process.stderr:
            try:
                for event in (json.loads(line) for line in process.stdout if line.endswith(b"\n")):
                    if "step" in event:
                        listener(Step.model_validate(event["step"]))
                    else:
                        ending = Ending.model_validate(event["ending"])
                process.wait()
            finally:
                self._child.stop()
                reader.join()
        last_line = b"".join(errors).decode(errors="replace").strip()
        cause = f"The measuring process ended with code {process.returncode}. {last_line[:500]}".strip()
        return ending or Ending(exit_code=PolicyError.exit_code, error=cause)

    def stop(self) -> None:
        """Asks first, so that it can keep what it has measured."""
        self._child.process.terminate()
        try:
            self._child.process.wait(_STOP_WAIT_S)
        except subprocess.TimeoutExpired:
            self._child.process.kill()


def main() -> None:
    interrupt_on_termination()
    # A library that prints must not break into the events.
    events, sent_s = os.fdopen(os.dup(1), "w", buffering=1), 0.0
    os.dup2(2, 1)

    def send(kind: str, body: Model) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps({kind: body.model_dump(mode="json")}), file=events)

    def listen(step: Step) -> None:
        nonlocal sent_s
        if step.kind != "advance" or time.monotonic() - sent_s >= _ADVANCE_INTERVAL_S:
            send("step", step.changed(text=printable(step.text)))
            sent_s = time.monotonic()

    try:
        ending = carry_out(Order.model_validate(json.load(sys.stdin)), listen)
    except VlaprofError as error:
        ending = Ending(exit_code=error.exit_code, error=printable(str(error)))
    except Terminated as termination:
        ending = Ending(exit_code=128 + termination.number, error="The run was stopped before it had begun.")
    send("ending", ending)
