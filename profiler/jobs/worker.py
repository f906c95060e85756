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
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from vlaprof.common.errors import InputError, PolicyError, VlaprofError, printable
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import as_message, joined
from vlaprof.common.model import Model
from vlaprof.profiler.drivers.dispatch import measure
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.measure.processes.signals import Terminated, interrupt_on_termination, signals_held
from vlaprof.profiler.measure.progress import Listener, Progress, Step
from vlaprof.profiler.metrics import check_textfile, write_textfile
from vlaprof.profiler.report.html import render_optimization, write_page

# Unlike `-m`, this keeps the working folder off the import path.
_START = (
    "import sys; del sys.path[0]; from vlaprof.common.start import note_the_start; note_the_start(); "
    "from vlaprof.profiler.jobs.worker import main; main()"
)
_ADVANCE_INTERVAL_S = 0.5
_STOP_WAIT_S = 10.0


def run(order: Order, listener: Listener) -> Ending:
    """In this process, which should have no other work. Raises InputError for bad input."""
    if order.search:
        return _with_its_report(measure(order, Progress(listener)))
    if order.spec.prometheus_file is None:
        return measure(order, Progress(listener))
    prometheus_file = expand_home(order.spec.prometheus_file)
    check_textfile(prometheus_file)
    ending = measure(order, Progress(listener))
    assert ending.record
    try:
        write_textfile(prometheus_file, [ending.record])
    except OSError as error:
        problem = as_message(f"Cannot write {prometheus_file}: {error.strerror}.")
        if ending.error:
            problem = joined([ending.error, problem])
        return ending.changed(error=problem, exit_code=InputError.exit_code)
    return ending


def _with_its_report(ending: Ending) -> Ending:
    result = ending.optimization
    if result is None:
        return ending
    assert ending.record
    records = [side.record for side in (ending.baseline, ending) if side and side.record]
    report_file = (ending.record_path or result.log_file).with_suffix(".html")
    try:
        with signals_held():
            write_page(report_file, lambda: render_optimization(result, records))
    except InputError as error:
        problem = joined([ending.error, error.message]) if ending.error else error.message
        return ending.changed(error=problem, exit_code=error.exit_code)
    return ending.changed(optimization=result.changed(report_file=report_file))


class Worker:
    """The starter's side."""

    def __init__(self, order: Order, cores: Collection[int] = (), folder: Path | None = None) -> None:
        self._is_a_search = order.search is not None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._child = GuardedProcess([sys.executable, "-c", _START], {}, cores, watch=None, cwd=folder, **pipes)
        assert self._child.process.stdin
        with suppress(BrokenPipeError), self._child.process.stdin as stdin:
            stdin.write(json.dumps(order.model_dump()).encode())

    def follow(self, listener: Listener = lambda _: None) -> Ending:
        """Until it ends. If this is interrupted, the worker and its server end too.

        An `optimize` that is interrupted is asked to stop, and still gives the best that it has found.
        """
        process = self._child.process
        assert process.stdout and process.stderr
        # Read as it comes, and not from a file, which a full disk would refuse.
        last_error_line = deque[bytes](maxlen=1)
        reader = threading.Thread(target=last_error_line.extend, args=(process.stderr,), daemon=True)
        reader.start()
        with process.stdout, process.stderr:
            try:
                ending = self._read_to_the_end(process.stdout, listener)
                process.wait()
            finally:
                self._child.stop()
                reader.join()
        if ending:
            return ending
        last_line = b"".join(last_error_line).decode(errors="replace").strip()
        cause = f"The measuring process ended with code {process.returncode}. {last_line[:500]}".strip()
        return Ending(exit_code=PolicyError.exit_code, fault=as_message(cause))

    def _read_to_the_end(self, lines: Iterable[bytes], listener: Listener) -> Ending | None:
        try:
            return _read_events(lines, listener)
        except KeyboardInterrupt as interrupt:
            if not self._is_a_search or isinstance(interrupt, Terminated):
                raise
            self._child.process.terminate()
            ending = _read_events(lines, listener)
            if ending is None or ending.optimization is None:
                raise
            return ending

    def stop(self) -> None:
        """Asks first, so that it can keep what it has measured."""
        self._child.process.terminate()
        try:
            self._child.process.wait(_STOP_WAIT_S)
        except subprocess.TimeoutExpired:
            self._child.process.kill()


def _read_events(lines: Iterable[bytes], listener: Listener) -> Ending | None:
    ending = None
    for line in lines:
        # A worker that is killed may leave half a line.
        if not line.endswith(b"\n"):
            break
        event = json.loads(line)
        if "step" in event:
            listener(Step.model_validate(event["step"]))
        else:
            ending = Ending.model_validate(event["ending"])
    return ending


def main() -> None:
    interrupt_on_termination()
    # A library that prints must not break into the events.
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sent_s = 0.0

    def send(kind: str, body: Model) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps({kind: body.model_dump(mode="json")}), file=events)

    def listen(step: Step) -> None:
        nonlocal sent_s
        if step.kind != "advance" or time.monotonic() - sent_s >= _ADVANCE_INTERVAL_S:
            send("step", step.changed(text=printable(step.text)))
            sent_s = time.monotonic()

    try:
        ending = run(Order.model_validate(json.load(sys.stdin)), listen)
    except VlaprofError as error:
        ending = Ending(exit_code=error.exit_code, fault=error.message.with_text(printable))
    except Terminated as termination:
        ending = Ending(
            exit_code=128 + termination.number, fault=as_message("The run was stopped before it had begun.")
        )
    send("ending", ending)
