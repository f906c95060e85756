"""Hands the stored jobs to the scheduler, and stores how they go. While the disk has no room, the queue waits."""

import difflib
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, as_message, joined, message, setting_name
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs.device_slots import DeviceSlot
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Task
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Step
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.service.errors import NoRoomError
from vlaprof.profiler.service.job import JobRequest, ShownJob, State, StoredJob
from vlaprof.profiler.service.job_rescue import copy_in, rescued_beside
from vlaprof.profiler.service.job_results import all_of, records_left_by, results_of
from vlaprof.profiler.service.job_secrets import redactor_of, without_secrets
from vlaprof.profiler.service.job_store import JobStore
from vlaprof.profiler.service.job_validation import require_storable
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.spec.labels import ALL_SETTINGS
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
        self._with_rescued_files: set[str] = set()
        self._closing = threading.Event()
        scheduler.may_start = lambda: not self.disk_problem()

    def start(self) -> None:
        interruption = all_of([_INTERRUPTED, self.disk_problem()])
        for job in self.store.newest("running"):
            self.store.move(job.id, "running", "interrupted", error=interruption)
        for job in self.store.newest("interrupted"):
            if job.end_is_unknown and not job.record_id:
                self.store.move(job.id, job.state, job.state, **records_left_by(job, self.records))
        self._with_rescued_files.update(job.id for job in self.store.with_rescued_files())
        self._copy_in_rescued_files()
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

    def submit(self, request: JobRequest, validate: Callable[[Order], None] = lambda _: None) -> StoredJob:
        """`validate` may raise InputError to refuse the job."""
        try:
            require_storable(request)
            order = self._order(request)
            validate(order)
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
            self._copy_in_rescued_files()
            self.scheduler.dispatch()

    def _copy_in_rescued_files(self) -> None:
        for job_id in list(self._with_rescued_files):
            job = self.store.get(job_id)
            assert job
            try:
                gone = copy_in([*rescued_beside(job.logs), *job.rescued_files], self.records)
            except OSError:
                continue
            outcome = "What was kept elsewhere has since been copied into the records folder."
            if gone:
                outcome = f"{', '.join(map(str, gone))} was gone before it could be copied into the records folder."
            error = joined([job.error, outcome]) if job.error else as_message(outcome)
            # Without an error or a loss, only a trace was rescued, and nothing needs saying.
            self.store.move(job.id, job.state, job.state, rescued_files=[], error=error if job.error or gone else None)
            self._with_rescued_files.discard(job_id)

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
            _require_a_setting_of_new(key)
        old_spec, new_spec, rules = read_pair(values, {}, request.new)
        return Order(spec=self._confined(new_spec), baseline=Order(spec=self._confined(old_spec)), rules=rules)

    def _confined(self, spec: Spec) -> Spec:
        spec = self.policies.confine(spec)
        # This raises InputError for a device that the service lacks.
        self.scheduler.describe_device(spec)
        # And this for a setting that needs a control rate, if there is none.
        protocol_of(spec)
        return spec.changed(out=str(self.records))

    def _require_still_confined(self, request: JobRequest) -> None:
        """A link may have been pointed out of the folder while the job waited. An InputError fails the job."""
        self._order(request)

    def _schedule(self, job: StoredJob, order: Order) -> None:
        logs: list[str] = []

        def on_start(slot: DeviceSlot) -> None:
            self._require_still_confined(job.request)
            self.store.move(job.id, "queued", "running", device=slot.device)

        def on_log(path: Path) -> None:
            logs.append(path.name)
            self.store.move(job.id, "running", "running", logs=list(logs))

        on_end = partial(self._on_end, job.id, logs)
        task = Task(order, self.policies.folder, on_end=on_end, on_start=on_start, on_log=on_log)
        self._tasks[job.id] = task
        self.scheduler.submit(task)

    def _on_end(self, job_id: str, logs: list[str], task: Task, ending: Ending) -> None:
        self._tasks.pop(job_id, None)
        rescued = rescued_beside(logs)
        state = self._final_state(task, ending)
        error = self._error_of(ending, state)
        results = results_of(ending, state, task.order.rules)
        # A job that could not be started ends while it is still queued.
        for expected in ("running", "queued"):
            self.store.move(job_id, expected, state, error=error, rescued_files=rescued, **results)
        if rescued:
            self._with_rescued_files.add(job_id)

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
            return all_of([_INTERRUPTED, ending.error])
        causes: list[str | Message | None] = [ending.fault, ending.error]
        says_where_the_record_went = ending.record is not None and ending.error is not None
        if state == "failed" and not says_where_the_record_went:
            causes.append(self.disk_problem())
        return all_of(causes)


def _require_a_setting_of_new(key: str) -> None:
    setting = key.partition(".")[0]
    if setting in _SETTINGS_OF_NEW:
        return
    refusal = f"The NEW side of a job cannot set '{key}'"
    if setting.replace("-", "_") in ALL_SETTINGS:
        raise InputError(f"{refusal}.")
    close = difflib.get_close_matches(setting, _SETTINGS_OF_NEW, n=1, cutoff=0.8)
    if close:
        refusal += f" (did you mean '{close[0]}'?)"
    raise InputError(f"{refusal}. For an option of the policy's own, write options.{key}.")


def _refuse_rules(values: dict[str, Any]) -> None:
    unused = values.keys() & RULE_SETTINGS
    if unused:
        raise InputError(
            message(
                "{setting} is for comparing two policies, and this job has no NEW side.",
                setting=setting_name(min(unused)),
            )
        )
