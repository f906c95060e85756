"""Runs a sweep: checks every cell, finds those that are measured already, and measures the rest."""

import os
import queue
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, timezone
from pathlib import Path

from vlaprof.common.messages import as_key
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.jobs import cluster
from vlaprof.profiler.jobs.device_slots import slots_in_use
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Scheduler, Task
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.store import RecordSlot
from vlaprof.profiler.report.phrases import count_of
from vlaprof.profiler.sweep.cells import Outcome, Sweep
from vlaprof.profiler.sweep.planning import PlannedCell, plan_cell
from vlaprof.profiler.sweep.reuse import EarlierRecords
from vlaprof.profiler.sweep.textfiles import check_textfiles

_PROGRESS_INTERVAL_S = 1


def run_sweep(
    sweep: Sweep, ray_address: str | None, progress: Progress, *, again: bool = False, keep_busy: bool = False
) -> list[Outcome]:
    """Returns an outcome for each cell, in the order of the cells. With `again`, no earlier record is reused."""
    progress.phase("Checking every cell")
    with _open_scheduler(sweep, ray_address) as scheduler, closing(scheduler):
        with _in_folder(sweep.folder):
            plans = [plan_cell(cell, scheduler) for cell in sweep.cells]
            check_textfiles(sweep)
            earlier = EarlierRecords(sweep, scheduler, keep_busy)
            marks = [earlier.mark_of(planned) for planned in plans]
            reused = {} if again else _reuse(earlier, plans, progress)
        # A folder that cannot be written to is refused now, and not once for each cell.
        RecordSlot.reserve(str(sweep.out), sweep.name, datetime.now(timezone.utc)).give_up()

        if reused:
            progress.note(f"{len(reused)} of {len(plans)} cells are measured already. To measure all, pass --again.")
        missing = {index: planned for index, planned in enumerate(plans) if index not in reused}
        outcomes = dict(reused)
        for index, outcome in _measure(sweep, missing, marks, scheduler, progress):
            outcomes[index] = outcome
            progress.note(f"{len(outcomes)} of {len(plans)}: {_describe(outcome)}")
            if outcome.saved_elsewhere:
                progress.note(outcome.saved_elsewhere.spelled(as_key))
    return [outcomes[index] for index in range(len(plans))]


@contextmanager
def _open_scheduler(sweep: Sweep, ray_address: str | None) -> Iterator[Scheduler]:
    if ray_address:
        with cluster.connect(ray_address) as scheduler:
            yield scheduler
        return
    devices = {cell.spec.device for cell in sweep.cells}
    with ExitStack() as stack:
        nvml = None if devices == {"cpu"} else stack.enter_context(open_nvml())
        yield LocalScheduler(slots_in_use(devices, nvml))


@contextmanager
def _in_folder(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _reuse(earlier: EarlierRecords, plans: Sequence[PlannedCell], progress: Progress) -> dict[int, Outcome]:
    """The outcomes of the cells that are measured already, by the cell's index."""
    outcomes = {}
    stale_cells = Counter[str]()
    for index, planned in enumerate(plans):
        found = earlier.find(planned)
        if found.record:
            outcomes[index] = Outcome(planned.cell, found.record, is_reused=True, record_name=planned.record_name)
        elif found.why_stale:
            stale_cells[found.why_stale] += 1
    for cause, count in stale_cells.items():
        progress.note(f"{count_of(count, 'cell is', 'cells are')} measured again, because {cause}.")
    return outcomes


def _measure(
    sweep: Sweep, plans: dict[int, PlannedCell], marks: Sequence[str], scheduler: Scheduler, progress: Progress
) -> Iterator[tuple[int, Outcome]]:
    """Gives each cell's index and outcome as soon as the cell ends."""
    endings: queue.SimpleQueue[tuple[Task, Ending]] = queue.SimpleQueue()

    def on_end(task: Task, ending: Ending) -> None:
        endings.put((task, ending))

    pending: dict[Task, int] = {}
    for index, planned in plans.items():
        # The sweep writes the metrics of all its cells together.
        spec = planned.cell.spec.changed(name=planned.record_name, out=str(sweep.out), prometheus_file=None)
        task = Task(Order(spec=spec, cell=marks[index]), sweep.folder, on_end)
        pending[task] = index
        scheduler.submit(task)

    while pending:
        try:
            task, ending = endings.get(timeout=_PROGRESS_INTERVAL_S)
        except queue.Empty:
            steps = [f"{plans[index].cell.label}: {task.step}" for task, index in pending.items() if task.step]
            progress.say("; ".join(steps) or f"{len(pending)} cells are running or waiting")
            continue
        index = pending.pop(task)
        planned = plans[index]
        outcome = Outcome(
            planned.cell, ending.record, ending.fault, record_name=planned.record_name, saved_elsewhere=ending.error
        )
        yield index, outcome


def _describe(outcome: Outcome) -> str:
    if outcome.fault or not outcome.record:
        return f"{outcome.cell.label} failed."
    summary = outcome.record.summary
    figures = [f"{headline.symbol} {headline.text(headline.value(summary))}" for headline in HEADLINES.values()]
    return f"{outcome.cell.label}: {', '.join(figures)}."
