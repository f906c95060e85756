"""Runs orders in workers: side by side on different devices, and never two on one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_message
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs.device_slots import DeviceSlot, slots_for
from vlaprof.profiler.jobs.worker import Worker
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Step
from vlaprof.profiler.spec.run import Spec


@dataclass(eq=False)
class Task:
    order: Order
    folder: Path | None
    """What the order's paths are relative to."""
    on_end: Callable[["Task", Ending], None]
    on_start: Callable[[DeviceSlot], None] = lambda _: None
    on_log: Callable[[Path], None] = lambda _: None
    step: Step | None = None
    """The latest."""
    was_stopped: bool = False
    ended: threading.Event = field(default_factory=threading.Event)


class Scheduler(ABC):
    """On this machine, or on a Ray cluster. Callbacks come from other threads."""

    @abstractmethod
    def describe_device(self, spec: Spec) -> str:
        """The same for any two devices that give the same figures. Raises InputError if there is none for the spec."""

    @abstractmethod
    def submit(self, task: Task) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Stops what is running, and starts nothing more."""


class LocalScheduler(Scheduler):
    def __init__(self, slots: Sequence[DeviceSlot]) -> None:
        self.slots = slots
        self._lock = threading.RLock()
        self._waiting: list[Task] = []
        self._running: dict[Task, tuple[DeviceSlot, Worker]] = {}
        self._closed = False
        self.may_start: Callable[[], bool] = lambda: True
        """While it says no, tasks wait for a later `dispatch`."""

    def describe_device(self, spec: Spec) -> str:
        slot = slots_for(spec.device, self.slots)[0]
        return f"{slot.model}, {len(slot.cores)} cores"

    def submit(self, task: Task) -> None:
        with self._lock:
            self._waiting.append(task)
        self.dispatch()

    def cancel(self, task: Task) -> None:
        """A waiting task is dropped. A running one ends with what it has measured, before this returns."""
        with self._lock:
            task.was_stopped, running = True, self._running.get(task)
            if task in self._waiting:
                self._waiting.remove(task)
        if running:
            running[1].stop()
            task.ended.wait()

    def close(self) -> None:
        with self._lock:
            self._closed, running = True, list(self._running)
        for task in running:
            self.cancel(task)

    def is_busy(self, slot: DeviceSlot) -> bool:
        return any(taken == slot for taken, _ in list(self._running.values()))

    def dispatch(self) -> None:
        with self._lock:
            for task in [] if self._closed else list(self._waiting):
                try:
                    if (slot := self._free_slot(task.order.spec)) and self.may_start():
                        self._start(task, slot)
                except (InputError, OSError) as error:
                    self._waiting.remove(task)
                    task.on_end(task, Ending(exit_code=InputError.exit_code, fault=as_message(str(error))))

    def _free_slot(self, spec: Spec) -> DeviceSlot | None:
        # Servers that are launched for one URL would fight over its port.
        if spec.url and any(other.order.spec.url == spec.url for other in self._running):
            return None
        taken = {core for slot, _ in self._running.values() for core in slot.cores}
        return next((slot for slot in slots_for(spec.device, self.slots) if not slot.cores & taken), None)

    def _start(self, task: Task, slot: DeviceSlot) -> None:
        spec = task.order.spec
        task.on_start(slot)
        # A server that is running already has its device.
        order = task.order.changed(spec=spec.changed(device=slot.device)) if spec.policy or spec.launch else task.order
        if order.baseline:
            order = order.changed(baseline=order.baseline.changed(spec=order.baseline.spec.changed(device=slot.device)))
        worker = Worker(order, slot.cores, task.folder)
        self._waiting.remove(task)
        self._running[task] = slot, worker
        threading.Thread(target=self._follow, args=(task, worker), name="worker", daemon=True).start()

    def _follow(self, task: Task, worker: Worker) -> None:
        def listen(step: Step) -> None:
            if step.kind == "log":
                task.on_log(Path(step.text))
            else:
                task.step = step

        try:
            task.on_end(task, worker.follow(listen))
        finally:
            with self._lock:
                del self._running[task]
            task.ended.set()
            self.dispatch()
