"""Hands the stored jobs to the scheduler, and stores how they go. While the disk has no room, the queue waits."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_flag
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs.device_slots import DeviceSlot
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Task
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Step
from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.report import words
from vlaprof.profiler.report.comparison_words import title
from vlaprof.profiler.service.job_store import Job, JobRequest, JobStore, NoRoomError, State
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.spec.labels import respell
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec

_INTERRUPTED = "The service stopped while this job was running. Submit it again."
_TRIAL_BYTES = 2**17
_RETRY_INTERVAL_S = 1.0


class JobQueue:
    def __init__(self, store: JobStore, scheduler: LocalScheduler, policies: PolicyFolder, records: Path) -> None:
        self.store, self.scheduler, self.policies, self.records = store, scheduler, policies, records
        self._tasks: dict[str, Task] = {}
        self._rescued: list[Path] = []
        self._closing = threading.Event()
        scheduler.may_start = lambda: not self.disk_problem()

    def start(self) -> None:
        problem = self.disk_problem()
        for job in self.store.newest("running"):
            self.store.move(job.id, "running", "interrupted", error=f"{_INTERRUPTED} {problem or ''}".strip())
        for job in reversed(self.store.newest("queued")):
            try:
                self._schedule(job, self._order(job.request))
            # The folder or the devices may have changed since the job was queued.
            except InputError as error:
                self.store.move(job.id, "queued", "failed", error=str(error), exit_code=error.exit_code)
        threading.Thread(target=self._go_on_when_there_is_room, name="queue", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self.scheduler.close()

    def disk_problem(self) -> str | None:
        try:
            self.records.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.records) as trial:
                trial.write(bytes(_TRIAL_BYTES))
                trial.flush()
                self.store.hold_reserve()
        except OSError as error:
            return f"Cannot write to the records folder: {str(error.strerror).lower()}."
        return None if self.store.save() else "Cannot write to the job database."

    def submit(self, request: JobRequest, check: Callable[[Spec, bool], None] = lambda *_: None) -> Job:
        """`check` gets each side's spec, and whether there are two."""
        order = self._order(request)
        for side in filter(None, (order.baseline, order)):
            check(side.spec, order.baseline is not None)
        if problem := self.disk_problem():
            raise NoRoomError(f"{problem} The job was not queued.")
        job = self.store.add(request)
        self._schedule(job, order)
        return self.store.get(job.id) or job

    def cancel(self, job_id: str) -> None:
        if task := self._tasks.get(job_id):
            self.scheduler.cancel(task)
        self._tasks.pop(job_id, None)
        self.store.move(job_id, "queued", "cancelled")

    def shown(self, job: Job) -> Job:
        task = self._tasks.get(job.id)
        step = (task and task.step) or Step(kind="phase", text="Starting")
        public = job.without_secrets()
        return public.changed(step=step, progress=str(step)) if job.state == "running" else public

    def _go_on_when_there_is_room(self) -> None:
        while not self._closing.wait(_RETRY_INTERVAL_S):
            self.store.save()
            with suppress(OSError):
                while self._rescued:
                    write_atomically(self.records / self._rescued[0].name, self._rescued[0].read_bytes())
                    del self._rescued[0]
            self.scheduler.dispatch()

    def _order(self, request: JobRequest) -> Order:
        values = request.model_dump(exclude_defaults=True)
        if (new := values.pop("new", None)) is None:
            if unused := values.keys() & RULE_SETTINGS:
                raise InputError(f"{as_flag(min(unused))} is for comparing two policies, and this job has no NEW side.")
            return Order(spec=self._confined(read_spec(values)))
        allowed = {key for key, setting in SETTINGS.items() if setting.for_jobs and key != "device"}
        if refused := [key for key in new if key.partition(".")[0] not in allowed]:
            raise InputError(f"The NEW side of a job cannot set '{refused[0]}'.")
        before, after, rules = read_pair(values, {}, new)
        return Order(spec=self._confined(after), baseline=Order(spec=self._confined(before)), rules=rules)

    def _confined(self, spec: Spec) -> Spec:
        spec = self.policies.confine(spec)
        self.scheduler.describe_device(spec)
        return spec.changed(out=str(self.records))

    def _schedule(self, job: Job, order: Order) -> None:
        logs: list[str] = []

        def on_start(slot: DeviceSlot) -> None:
            self.store.move(job.id, "queued", "running", device=slot.device)

        def on_log(path: Path) -> None:
            logs.append(path.name)
            self.store.move(job.id, "running", "running", logs=list(logs))

        self._tasks[job.id] = task = Task(order, self.policies.folder, partial(self._on_end, job.id), on_start, on_log)
        self.scheduler.submit(task)

    def _on_end(self, job_id: str, task: Task, ending: Ending) -> None:
        self._tasks.pop(job_id, None)
        sides = [side for side in (ending.baseline, ending) if side and side.record_path]
        self._rescued += [
            side.record_path for side in sides if side.record_path and side.record_path.parent != self.records
        ]
        stopped_as: State = "interrupted" if self._closing.is_set() else "cancelled"
        # A job that finished as it was being cancelled has finished.
        state: State = "done" if not ending.fault else stopped_as if task.was_stopped else "failed"
        causes = [_INTERRUPTED if state == "interrupted" else ending.fault, ending.error]
        if state == "failed" and not (ending.record and ending.error):
            causes.append(self.disk_problem())
        error = None if state == "cancelled" else " ".join(dict.fromkeys(map(str, filter(None, causes))))
        record, old, comparison = ending.record, ending.baseline and ending.baseline.record, ending.comparison
        result = title(comparison) if comparison else words.verdict(record)[1] if record else None
        for expected in ("running", "queued"):
            self.store.move(
                job_id,
                expected,
                state,
                exit_code=ending.exit_code,
                record_id=record.id if record else None,
                old_record_id=old.id if old else None,
                verdict=comparison.verdict if comparison else None,
                result=result if state == "done" else None,
                error=respell(error, "key") if error else None,
            )
