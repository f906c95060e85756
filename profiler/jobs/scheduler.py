"""Runs orders in workers: side by side on different devices, and never two on one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, as_message
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs.device_slots import DeviceSlot, slots_for
from vlaprof.profiler.jobs.environment import Facts, Interpreter, read_environment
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
    """The latest step that its worker reported."""
    was_stopped: bool = False
    ended: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class _Running:
    slot: DeviceSlot
    worker: Worker


class Scheduler(ABC):
    """Runs tasks on this machine or on a Ray cluster. It calls a task's callbacks from other threads."""

    @abstractmethod
    def describe_device(self, spec: Spec) -> str:
        """The same for any two devices that give the same figures. Raises InputError if there is none for the spec."""

    @abstractmethod
    def describe_environment(self, device: str, interpreter: Interpreter, folder: Path) -> Facts | None:
        """What a server for that device would start in. None if that cannot be seen."""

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
        self._running: dict[Task, _Running] = {}
        self._closed = False
        self.may_start: Callable[[], bool] = lambda: True
        """While this returns False, tasks wait for a later `dispatch`."""

    def describe_device(self, spec: Spec) -> str:
        slot = slots_for(spec.device, self.slots)[0]
        return f"{slot.model}, {len(slot.cores)} cores"

    def describe_environment(self, device: str, interpreter: Interpreter, folder: Path) -> Facts | None:
        return read_environment(interpreter, folder)

    def submit(self, task: Task) -> None:
        with self._lock:
            self._waiting.append(task)
        self.dispatch()

    def cancel(self, task: Task) -> None:
        """A waiting task is dropped. A running one ends with what it has measured, before this returns."""
        with self._lock:
            task.was_stopped = True
            running = self._running.get(task)
            if task in self._waiting:
                self._waiting.remove(task)
        if running:
            running.worker.stop()
            task.ended.wait()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            tasks = list(self._running)
        for task in tasks:
            self.cancel(task)

    def is_busy(self, slot: DeviceSlot) -> bool:
        # A copy, since other threads change the table, and a reader should not wait for the lock.
        return any(running.slot == slot for running in list(self._running.values()))

    def dispatch(self) -> None:
        """Starts each waiting task whose device is free."""
        with self._lock:
            if self._closed:
                return
            for task in list(self._waiting):
                try:
                    slot = self._free_slot(task.order.spec)
                    if slot and self.may_start():
                        self._start(task, slot)
                except InputError as error:
                    self._refuse(task, error.message)
                except OSError as error:
                    self._refuse(task, as_message(str(error)))

    def _refuse(self, task: Task, cause: Message) -> None:
        self._waiting.remove(task)
        task.on_end(task, Ending(exit_code=InputError.exit_code, fault=cause))

    def _free_slot(self, spec: Spec) -> DeviceSlot | None:
        # Two servers that are launched for one URL would need the same port.
        if spec.url and any(other.order.spec.url == spec.url for other in self._running):
            return None
        busy_cores: set[int] = set()
        for running in self._running.values():
            busy_cores |= running.slot.cores
        for slot in slots_for(spec.device, self.slots):
            if slot.cores.isdisjoint(busy_cores):
                return slot
        return None

    def _start(self, task: Task, slot: DeviceSlot) -> None:
        task.on_start(slot)
        worker = Worker(_on_device(task.order, slot.device), slot.cores, task.folder)
        self._waiting.remove(task)
        self._running[task] = _Running(slot, worker)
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


def _on_device(order: Order, device: str) -> Order:
    # A server that is running already has its device.
    if order.spec.starts_its_server:
        order = order.changed(spec=order.spec.changed(device=device))
    if order.baseline:
        order = order.changed(baseline=_on_device(order.baseline, device))
    return order
