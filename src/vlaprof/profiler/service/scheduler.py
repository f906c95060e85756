"""Runs queued jobs: each as `vlaprof run` in a process of its own, one at a time on a lane."""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from vlaprof.profiler.measure.process_group import GuardedProcess
from vlaprof.profiler.measure.progress import PROGRESS_INTERVAL_VARIABLE
from vlaprof.profiler.service.job_request import JobRequest, PolicyFolder
from vlaprof.profiler.service.jobs import Job, JobStore, State
from vlaprof.profiler.service.lanes import Lane, lanes_for
from vlaprof.protocols.errors import InputError

_INTERRUPTED = "The service stopped while this job was running. Submit it again."
_CANCEL_WAIT_S = 10.0


@dataclass
class _Running:
    lane: Lane
    child: GuardedProcess
    output: IO[bytes]
    progress: str = "Starting"
    stopped_as: State | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    def __init__(self, store: JobStore, lanes: Sequence[Lane], policies: PolicyFolder, records: Path) -> None:
        self.store, self.lanes, self.policies, self._records = store, lanes, policies, records
        self._lock = threading.RLock()
        self._running: dict[str, _Running] = {}
        self._stopping = False

    def start(self) -> None:
        for job in self.store.newest("running"):
            self.store.move(job.id, "running", "interrupted", error=_INTERRUPTED)
        self._dispatch()

    def stop(self) -> None:
        with self._lock:
            self._stopping, running = True, list(self._running.values())
        for each in running:
            self._end(each, "interrupted")

    def submit(self, request: JobRequest) -> Job:
        self.policies.arguments(request)
        lanes_for(request.device, self.lanes)
        job = self.store.add(request)
        self._dispatch()
        return self.store.get(job.id) or job

    def cancel(self, job_id: str) -> None:
        with self._lock:
            self.store.move(job_id, "queued", "cancelled")
            running = self._running.get(job_id)
        if running:
            self._end(running, "cancelled")

    def progress_of(self, job_id: str) -> str | None:
        running = self._running.get(job_id)
        return running.progress if running else None

    def is_busy(self, lane: Lane) -> bool:
        return any(running.lane == lane for running in list(self._running.values()))

    def _end(self, running: _Running, state: State) -> None:
        """Asks first, so that the run can write what it has measured."""
        running.stopped_as = running.stopped_as or state
        running.child.process.terminate()
        if not running.ended.wait(_CANCEL_WAIT_S):
            running.child.process.kill()
            running.ended.wait(_CANCEL_WAIT_S)

    def _dispatch(self) -> None:
        with self._lock:
            for job in [] if self._stopping else reversed(self.store.newest("queued")):
                taken = {core for running in self._running.values() for core in running.lane.cores}
                try:
                    if free := [lane for lane in lanes_for(job.request.device, self.lanes) if not lane.cores & taken]:
                        self._start(job, free[0])
                # The folder or the devices may have changed since the job was queued.
                except (InputError, OSError) as error:
                    for state in ("queued", "running"):
                        self.store.move(job.id, state, "failed", error=str(error), exit_code=InputError.exit_code)

    def _start(self, job: Job, lane: Lane) -> None:
        arguments = [*self.policies.arguments(job.request), f"--device={lane.device}", f"--out={self._records}"]
        self.store.move(job.id, "queued", "running", device=lane.device)
        output = tempfile.TemporaryFile()  # noqa: SIM115
        child = GuardedProcess(
            # Unlike `-m`, this keeps the policies folder off the import path.
            [sys.executable, "-c", "import sys; del sys.path[0]; import vlaprof.__main__", "run", *arguments, "--json"],
            {PROGRESS_INTERVAL_VARIABLE: "1", "FORCE_COLOR": "", "TTY_COMPATIBLE": "0"},
            cores=lane.cores,
            cwd=self.policies.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
        )
        self._running[job.id] = running = _Running(lane, child, output)
        threading.Thread(target=self._follow, args=(job.id, running), name=f"job {job.id}", daemon=True).start()

    def _follow(self, job_id: str, running: _Running) -> None:
        process = running.child.process
        assert process.stderr
        try:
            with process.stderr, running.output:
                for line in process.stderr:
                    running.progress = line.decode(errors="replace").strip()[:500]
                process.wait()
                running.child.stop()
                running.output.seek(0)
                self._record_ending(job_id, running, _printed_document(running.output))
        finally:
            with self._lock:
                del self._running[job_id]
            running.ended.set()
            self._dispatch()

    def _record_ending(self, job_id: str, running: _Running, printed: dict[str, Any]) -> None:
        code = running.child.process.returncode
        # A job that finished as it was being cancelled has finished.
        state: State = (
            "done" if printed.get("status") == "complete" and code in (0, 1) else running.stopped_as or "failed"
        )
        cause = printed.get("fault") or printed.get("error") or f"The run ended with code {code}. {running.progress}"
        error = {"failed": cause, "interrupted": _INTERRUPTED}.get(state)
        self.store.move(job_id, "running", state, exit_code=code, record_id=printed.get("id"), error=error)


def _printed_document(output: IO[bytes]) -> dict[str, Any]:
    try:
        return dict(json.load(output))
    except ValueError:
        return {}
