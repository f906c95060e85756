"""Runs queued jobs: each as `vlaprof run` in a process of its own, one at a time on a lane."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.profiler.measure.devices.lanes import Lane, lanes_for
from vlaprof.profiler.measure.processes.child_run import ChildRun
from vlaprof.profiler.service.job_request import JobRequest, PolicyFolder
from vlaprof.profiler.service.jobs import Job, JobStore, State
from vlaprof.protocols.errors import InputError

_INTERRUPTED = "The service stopped while this job was running. Submit it again."
_CANCEL_WAIT_S = 10.0


@dataclass
class _Running:
    lane: Lane
    child: ChildRun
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
        return running.child.progress if running else None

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
        self._running[job.id] = running = _Running(
            lane, ChildRun(["run", *arguments], lane.cores, self.policies.folder)
        )
        threading.Thread(target=self._follow, args=(job.id, running), name=f"job {job.id}", daemon=True).start()

    def _follow(self, job_id: str, running: _Running) -> None:
        try:
            ending = running.child.follow()
            # A job that finished as it was being cancelled has finished.
            state: State = (running.stopped_as or "failed") if ending.fault else "done"
            error = {"failed": ending.fault, "interrupted": _INTERRUPTED}.get(state)
            self.store.move(
                job_id, "running", state, exit_code=ending.exit_code, record_id=ending.record_id, error=error
            )
        finally:
            with self._lock:
                del self._running[job_id]
            running.ended.set()
            self._dispatch()
