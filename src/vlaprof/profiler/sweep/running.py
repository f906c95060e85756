"""Runs a sweep."""

from contextlib import ExitStack
from datetime import datetime, timezone

from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.measure.processes.child_run import Ending
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.store import RecordSlot, read_record
from vlaprof.profiler.sweep import cluster
from vlaprof.profiler.sweep.cells import Cell
from vlaprof.profiler.sweep.local import LocalRunner
from vlaprof.profiler.sweep.planning import plan
from vlaprof.profiler.sweep.sweep_file import Sweep


def run_sweep(sweep: Sweep, ray_address: str | None, progress: Progress) -> None:
    """Leaves each cell with its record, its fault, or both."""
    with ExitStack() as stack:
        runner: cluster.ClusterRunner | LocalRunner
        if ray_address:
            runner = stack.enter_context(cluster.connect(ray_address))
        else:
            on_cpu = all(cell.settings.device == "cpu" for cell in sweep.cells)
            runner = LocalRunner(sweep.cells, None if on_cpu else stack.enter_context(open_nvml()))
        progress.phase("Checking every cell")
        plan(sweep, runner.describe_device)
        RecordSlot.reserve(sweep.out, sweep.name, datetime.now(timezone.utc)).give_up()
        known = set(sweep.out.glob("*.json"))
        missing = [cell for cell in sweep.cells if not cell.record]
        if reused := len(sweep.cells) - len(missing):
            progress.note(f"{reused} of {len(sweep.cells)} cells are measured already.")

        def on_end(cell: Cell, ending: Ending) -> None:
            cell.fault = ending.fault
            for path in set(sweep.out.glob("*.json")) - known if ending.record_id else ():
                if str(ending.record_id).encode() in path.read_bytes():
                    cell.record = read_record(path)
                    known.add(path)
            done = sum(bool(each.record or each.fault) for each in sweep.cells)
            progress.note(f"{done} of {len(sweep.cells)}: {cell.label} {'failed' if cell.fault else 'is measured'}.")

        runner.run(missing, sweep.folder, sweep.out, progress, on_end)
