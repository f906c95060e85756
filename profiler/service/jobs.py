"""Hands the stored jobs to the scheduler, and stores how they go. While the disk has no room, the queue waits."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, joined, message, setting_name
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.jobs.device_slots import DeviceSlot
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Task
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Step
from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.report import optimization_words, words
from vlaprof.profiler.report.comparison_words import title
from vlaprof.profiler.service.errors import NoRoomError
from vlaprof.profiler.service.job import JobRequest, ShownJob, State, StoredJob
from vlaprof.profiler.service.job_secrets import redactor_of, without_secrets
from vlaprof.profiler.service.job_store import JobStore
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec
from vlaprof.profiler.spec.search import read_search

_INTERRUPTED = "The service stopped while this job was running. Submit it again."
_TRIAL_BYTES = 2**17
_RETRY_INTERVAL_S = 1.0
# Both sides run on the device that the scheduler gives the job.
_SETTINGS_OF_NEW = {key for key, setting in SETTINGS.items() if setting.for_jobs and key != "device"}


class JobQueue:
    def __init__(self, store: JobStore, scheduler: LocalScheduler, policies: PolicyFolder, records: Path) -> None:
        self.store = store
        self.scheduler = scheduler
        self.policies = policies
        self.records = records
        self._tasks: dict[str, Task] = {}
        self._rescued_records: list[Path] = []
        self._closing = threading.Event()
        scheduler.may_start = lambda: not self.disk_problem()

    def start(self) -> None:
        interruption = _all_of([_INTERRUPTED, self.disk_problem()])
        for job in self.store.newest("running"):
            self.store.move(job.id, "running", "interrupted", error=interruption)
        for job in reversed(self.store.newest("queued")):
            try:
                self._schedule(job, self._order(job.request))
            # The folder, the devices or the release may have changed since the job was queued.
            except InputError as error:
                self.store.move(job.id, "queued", "failed", error=error.message, exit_code=error.exit_code)
        threading.Thread(target=self._retry_until_closed, name="queue", daemon=True).start()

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
        if not self.store.save():
            return "Cannot write to the job database."
        return None

    def submit(self, request: JobRequest, validate: Callable[[Spec], None] = lambda _: None) -> StoredJob:
        """`validate` gets each side's spec, and may raise InputError to refuse the job."""
        try:
            order = self._order(request)
            if order.baseline:
                validate(order.baseline.spec)
            validate(order.spec)
        except InputError as error:
            raise InputError(error.message.with_text(redactor_of(request).hide)) from None
        problem = self.disk_problem()
        if problem:
            raise NoRoomError(f"{problem} The job was not queued.")
        job = self.store.add(request)
        self._schedule(job, order)
        return self.store.get(job.id) or job

    def cancel(self, job_id: str) -> None:
        task = self._tasks.get(job_id)
        if task:
            self.scheduler.cancel(task)
        self._tasks.pop(job_id, None)
        self.store.move(job_id, "queued", "cancelled")

    def shown(self, job: StoredJob) -> ShownJob:
        return ShownJob.model_construct(**dict(without_secrets(job)), step=self._step_of(job))

    def _step_of(self, job: StoredJob) -> Step | None:
        if job.state != "running":
            return None
        task = self._tasks.get(job.id)
        if task and task.step:
            return task.step
        return Step(kind="phase", text="Starting")

    def _retry_until_closed(self) -> None:
        """Does what a full disk has held up, once there is room."""
        while not self._closing.wait(_RETRY_INTERVAL_S):
            self.store.save()
            with suppress(OSError):
                self._copy_in_rescued_records()
            self.scheduler.dispatch()

    def _copy_in_rescued_records(self) -> None:
        while self._rescued_records:
            rescued = self._rescued_records[0]
            write_atomically(self.records / rescued.name, rescued.read_bytes())
            del self._rescued_records[0]

    def _order(self, request: JobRequest) -> Order:
        values = request.model_dump(exclude_defaults=True, exclude={"new", "optimize"})
        if request.optimize:
            if request.new is not None:
                raise InputError("A job either searches for faster settings or compares with a NEW side. Choose one.")
            spec, rules, search = read_search(values)
            return Order(spec=self._confined(spec), rules=rules, search=search)
        if request.try_steps:
            raise InputError(message("{--try-steps} is for a search for faster settings, which needs {--optimize}."))
        if request.new is None:
            _refuse_rules(values)
            return Order(spec=self._confined(read_spec(values)))
        for key in request.new:
            if key.partition(".")[0] not in _SETTINGS_OF_NEW:
                raise InputError(f"The NEW side of a job cannot set '{key}'.")
        old_spec, new_spec, rules = read_pair(values, {}, request.new)
        return Order(spec=self._confined(new_spec), baseline=Order(spec=self._confined(old_spec)), rules=rules)

    def _confined(self, spec: Spec) -> Spec:
        spec = self.policies.confine(spec)
        # This raises InputError for a device that the service lacks.
        self.scheduler.describe_device(spec)
        return spec.changed(out=str(self.records))

    def _schedule(self, job: StoredJob, order: Order) -> None:
        logs: list[str] = []

        def on_start(slot: DeviceSlot) -> None:
            self.store.move(job.id, "queued", "running", device=slot.device)

        def on_log(path: Path) -> None:
            logs.append(path.name)
            self.store.move(job.id, "running", "running", logs=list(logs))

        task = Task(order, self.policies.folder, on_end=partial(self._on_end, job.id), on_start=on_start, on_log=on_log)
        self._tasks[job.id] = task
        self.scheduler.submit(task)

    def _on_end(self, job_id: str, task: Task, ending: Ending) -> None:
        self._tasks.pop(job_id, None)
        for side in (ending.baseline, ending):
            if side and side.record_path and side.record_path.parent != self.records:
                self._rescued_records.append(side.record_path)
        state = self._final_state(task, ending)
        error = self._error_of(ending, state)
        results = _results_of(ending, state)
        # A job that could not be started ends while it is still queued.
        for expected in ("running", "queued"):
            self.store.move(job_id, expected, state, error=error, **results)

    def _final_state(self, task: Task, ending: Ending) -> State:
        # A job that finished as it was being cancelled has finished.
        was_cut_short = ending.fault or (ending.optimization and ending.optimization.interrupted)
        if not was_cut_short:
            return "done"
        if not task.was_stopped:
            return "failed"
        if self._closing.is_set():
            return "interrupted"
        return "cancelled"

    def _error_of(self, ending: Ending, state: State) -> Message | None:
        if state == "cancelled":
            return None
        if state == "interrupted":
            return _all_of([_INTERRUPTED, ending.error])
        causes: list[str | Message | None] = [ending.fault, ending.error]
        says_where_the_record_went = ending.record is not None and ending.error is not None
        if state == "failed" and not says_where_the_record_went:
            causes.append(self.disk_problem())
        return _all_of(causes)


def _refuse_rules(values: dict[str, Any]) -> None:
    unused = values.keys() & RULE_SETTINGS
    if unused:
        raise InputError(
            message(
                "{setting} is for comparing two policies, and this job has no NEW side.",
                setting=setting_name(min(unused)),
            )
        )


def _all_of(causes: list[str | Message | None]) -> Message | None:
    present = [cause for cause in causes if cause]
    return joined(present) if present else None


def _with_bare_file_names(result: Optimization) -> Optimization:
    return result.changed(**{key: Path(value.name) for key, value in result if isinstance(value, Path)})


def _results_of(ending: Ending, state: State) -> dict[str, object]:
    """The fields of a StoredJob that say what it found."""
    results: dict[str, object] = {"exit_code": ending.exit_code}
    if ending.record:
        results["record_id"] = ending.record.id
    if ending.baseline and ending.baseline.record:
        results["old_record_id"] = ending.baseline.record.id
    if ending.comparison:
        results["verdict"] = ending.comparison.verdict
    if ending.optimization:
        # Even a search that was cancelled has its best so far.
        results["optimization"] = _with_bare_file_names(ending.optimization)
        results["result"] = optimization_words.title(ending.optimization)
        results["has_warnings"] = not ending.optimization.confirmed
        return results
    if state != "done":
        return results
    if ending.comparison:
        results["result"] = title(ending.comparison)
    elif ending.record:
        status, result = words.verdict(ending.record)
        results["result"] = result
        results["has_warnings"] = status == "warn"
    return results
