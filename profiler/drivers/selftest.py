"""Holds the instrument against known truth, by real runs of a policy whose time and memory are known."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np

import vlaprof
from vlaprof.common.model import Model
from vlaprof.profiler.drivers.dispatch import measure
from vlaprof.profiler.measure.devices.selection import Target, open_target
from vlaprof.profiler.measure.memory.probe import PeakPoller
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.processes.interpreter import find_interpreter
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.figures import L95, M, W
from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Device
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.run import Spec

_POLICY = Path(vlaprof.__file__).parent / "servers" / "policies" / "known.py"
_BLOCK_MIB = 512
_MEMORY_TOLERANCE_MIB = 16
# The round trip is the policy's time plus the transport's.
_TRANSPORT_MS = 4.0
_EXTRA_POLLERS = 4
_SHARING_CHECKS = ("gpu_sharing", "cpu_sharing")
_GPU_CASES = ("known_kernel", "asynchronous_work", "nvml_polling", "own_pauses", "breakdown_busy", "breakdown_kernels")


class Case(Model):
    name: str
    status: Literal["pass", "fail", "skipped"]
    truth: float | None = None
    measured: float | None = None
    unit: str
    detail: str


class SelfTest(Model):
    device: Device
    cases: list[Case]


@dataclass(frozen=True)
class _Run:
    record: Record
    own_ms: list[float]
    """What the policy itself clocked for the timed requests."""

    def figure(self, key: str, factor: float = 1) -> float | None:
        value: float | None = getattr(self.record.summary, key)
        return None if value is None else value * factor

    def median_ms(self) -> float | None:
        request_ms = self.record.samples.request_ms
        return median(request_ms) if request_ms else None

    def own_percentile_ms(self, percent: int) -> float | None:
        return percentile(self.own_ms, percent) if self.own_ms else None


@dataclass(frozen=True)
class _Tolerance:
    """The least and the most by which a measured value may exceed the truth."""

    least: float
    most: float
    unit: str

    def allows(self, error: float) -> bool:
        return self.least <= error <= self.most


def selftest(device: str, python: str | None, out: Path | None, progress: Progress) -> SelfTest:
    """With `out`, the records stay there. They hold the driver's raw readings."""
    if python:
        python = find_interpreter(python, "file")
    with open_target(device) as target, tempfile.TemporaryDirectory() as scratch:
        cases = _Cases(target, device, python, Path(scratch), out or Path(scratch), progress)
        result = SelfTest(device=target.device, cases=[*cases.on_any_device(), *cases.on_a_gpu()])
    if out:
        write_atomically(out / "selftest.json", result.model_dump_json(indent=1).encode())
    return result


@dataclass(frozen=True)
class _Cases:
    target: Target
    device: str
    python: str | None
    scratch: Path
    out: Path
    progress: Progress

    def on_any_device(self) -> Iterator[Case]:
        checkpoint = self.scratch / "checkpoint"
        checkpoint.mkdir()
        for name in ("loaded", "never_loaded"):
            np.save(checkpoint / name, np.zeros(500_000, np.float32))
        plain = self._run("known_time", requests=200, checkpoint=checkpoint, sleep_ms=20)
        yield _latency_case("known_time", "L95 of a policy that takes 20 ms", plain)
        tail = self._run("known_tail", requests=200, sleep_ms=5, tail_ms=40)
        yield _latency_case("known_tail", "L95 of a policy that takes 5 ms, and 40 ms in one request of 10", tail)
        yield _judge(
            "known_weights",
            "W of a folder of which one half is loaded",
            truth=(checkpoint / "loaded.npy").stat().st_size / 1e6,
            measured=plain.figure(W.key, factor=1e3),
            tolerance=_Tolerance(-1e-9, 1e-9, "MB"),
            runs=[plain],
            figure=W.key,
        )
        yield from self._memory_cases(plain)

    def _memory_cases(self, plain: _Run) -> Iterator[Case]:
        loaded = self._run("known_allocation", requests=60, held_mib=_BLOCK_MIB, load_mib=2 * _BLOCK_MIB)
        what = "What M gains from a block that is kept, while a larger one is freed after loading"
        yield _memory_case("known_allocation", what, _BLOCK_MIB, loaded, plain)
        what = "What the load peak gains from both"
        yield _memory_case("load_peak", what, 3 * _BLOCK_MIB, loaded, plain, figure="load_peak_gib")
        spiked = self._run("brief_spike", requests=60, spike_mib=_BLOCK_MIB)
        what = "What M gains from a block that lives for a part of one request"
        yield _memory_case("brief_spike", what, _BLOCK_MIB, spiked, plain)

    def on_a_gpu(self) -> Iterator[Case]:
        if not self.target.is_gpu:
            for name in _GPU_CASES:
                yield Case(name=name, status="skipped", unit="ms", detail="It needs a GPU.")
            return
        yield self._kernel_case()
        side_stream = self._run("asynchronous_work", requests=100, kernel_ms=20, side_stream=1)
        yield _latency_case("asynchronous_work", "L95 of a policy that returns while another stream works", side_stream)
        # `launches` is the policy's own option, and counts the kernels that it launches in each request.
        many_kernels = self._run("nvml_polling", requests=200, launches=2000)
        yield self._polling_case(many_kernels)
        yield _pauses_case(many_kernels)
        yield from self._breakdown_cases()

    def _kernel_case(self) -> Case:
        run = self._run("known_kernel", requests=100, kernel_ms=20)
        events_ms = run.record.samples.cuda_stage_ms.get("model")
        return _judge(
            "known_kernel",
            "The model stage's median between CUDA events, for a kernel of about 20 ms",
            truth=run.own_percentile_ms(50),
            measured=median(events_ms) if events_ms else None,
            tolerance=_Tolerance(-0.5, 1.0, "ms"),
            runs=[run],
        )

    def _polling_case(self, once: _Run) -> Case:
        gpu = self.target.gpu
        if gpu is None or gpu.used_bytes() is None:
            return Case(name="nvml_polling", status="skipped", unit="ms", detail="NVML is not polled on this device.")
        with ExitStack() as stack:
            for _ in range(_EXTRA_POLLERS):
                stack.callback(PeakPoller(gpu.used_bytes).stop)
            fivefold = self._run("nvml_polling_fivefold", requests=200, launches=2000)
        once_ms = once.median_ms()
        fivefold_ms = fivefold.median_ms()
        unpolled_ms = None
        tolerance_ms = 0.3
        if once_ms and fivefold_ms and not once.record.fault and not fivefold.record.fault:
            unpolled_ms = once_ms - (fivefold_ms - once_ms) / _EXTRA_POLLERS
            tolerance_ms = max(tolerance_ms, 0.03 * once_ms)
        return _judge(
            "nvml_polling",
            "The median of 2,000 kernel launches; the truth, without polling, is extrapolated from five times as much",
            truth=unpolled_ms,
            measured=once_ms,
            tolerance=_Tolerance(-tolerance_ms, tolerance_ms, "ms"),
            runs=[once, fivefold],
        )

    def _breakdown_cases(self) -> Iterator[Case]:
        run = self._run("breakdown", requests=20, breakdown=True, kernel_ms=20)
        gpu = run.record.breakdown.gpu if run.record.breakdown else None
        yield _judge(
            "breakdown_busy",
            "The GPU's busy time in the breakdown, for a kernel of about 20 ms",
            truth=run.own_percentile_ms(50),
            measured=gpu.busy_ms if gpu else None,
            tolerance=_Tolerance(-2, 2, "ms"),
            runs=[run],
        )
        yield _judge(
            "breakdown_kernels",
            "The kernels that the breakdown counts, for a policy that launches one",
            truth=1,
            measured=gpu.kernels if gpu else None,
            tolerance=_Tolerance(0, 0, "kernels"),
            runs=[run],
        )

    def _run(
        self, name: str, *, requests: int, checkpoint: Path | None = None, breakdown: bool = False, **options: float
    ) -> _Run:
        self.progress.phase(f"Running the case {name}")
        times = self.scratch / f"{name}.txt"
        times.touch()
        spec = Spec(
            policy=str(_POLICY),
            python=self.python,
            device=self.device,
            requests=requests,
            warmup=2,
            breakdown=breakdown,
            checkpoint=[str(checkpoint)] if checkpoint else [],
            options={"times": str(times), **{key: str(value) for key, value in options.items()}},
            name=name,
            out=str(self.out),
        )
        order = Order(spec=spec, command=["vlaprof", "selftest", "--device", self.device])
        record = measure(order, Progress()).record
        assert record
        # The policy clocks every request, and the first one and the warm-up come before the timed ones.
        all_ms = [float(line) for line in times.read_text().split()]
        untimed = sum(1 + len(launch.warmup_ms) for launch in record.samples.launches)
        return _Run(record, all_ms[untimed : untimed + requests])


def _latency_case(name: str, what: str, run: _Run) -> Case:
    return _judge(
        name,
        what,
        truth=run.own_percentile_ms(95),
        measured=run.figure(L95.key),
        tolerance=_Tolerance(-0.5, _TRANSPORT_MS, "ms"),
        runs=[run],
    )


def _pauses_case(run: _Run) -> Case:
    samples = run.record.samples
    memory = samples.launches[0].memory if samples.launches else None
    after_a_reading = set(memory.after_requests) if memory else set()
    others_ms = [ms for index, ms in enumerate(samples.request_ms) if index not in after_a_reading]
    # If it is unknown when the readings were taken, the truth would be L95 itself and the case could not fail.
    truth_ms = percentile(others_ms, 95) if after_a_reading and others_ms else None
    tolerance_ms = max(0.3, 0.03 * (truth_ms or 0))
    return _judge(
        "own_pauses",
        "L95 of 2,000 kernel launches; the truth leaves out the requests that followed a reading of the sensors",
        truth=truth_ms,
        measured=run.figure(L95.key),
        tolerance=_Tolerance(-tolerance_ms, tolerance_ms, "ms"),
        runs=[run],
    )


def _memory_case(name: str, what: str, truth_mib: float, run: _Run, plain: _Run, figure: str = M.key) -> Case:
    """What is measured is how far the run's figure exceeds the plain run's M."""
    total_mib = run.figure(figure, factor=1024)
    plain_mib = plain.figure(M.key, factor=1024)
    added_mib = None
    if total_mib is not None and plain_mib is not None:
        added_mib = total_mib - plain_mib
    return _judge(
        name,
        what,
        truth=truth_mib,
        measured=added_mib,
        tolerance=_Tolerance(-_MEMORY_TOLERANCE_MIB, _MEMORY_TOLERANCE_MIB, "MiB"),
        runs=[run, plain],
        figure=M.key,
    )


def _judge(
    name: str,
    what: str,
    *,
    truth: float | None,
    measured: float | None,
    tolerance: _Tolerance,
    runs: Sequence[_Run],
    figure: str = L95.key,
) -> Case:
    """If a value is absent, the case gives the reason for which the runs' `figure` is."""
    case = Case(name=name, status="fail", truth=truth, measured=measured, unit=tolerance.unit, detail=f"{what}.")
    if truth is None or measured is None:
        return case.changed(detail=f"{what}. {_why_absent(figure, runs)}")
    if tolerance.allows(measured - truth):
        return case.changed(status="pass")
    detail = f"{what}. The error may be from {tolerance.least:+g} to {tolerance.most:+g} {tolerance.unit}."
    warning = _warning_of_a_busy_machine(runs)
    if warning:
        detail += f" {warning}"
    return case.changed(detail=detail)


def _why_absent(figure: str, runs: Sequence[_Run]) -> str:
    for run in runs:
        if run.record.fault:
            return run.record.fault
        if figure in run.record.summary.missing:
            return run.record.summary.missing[figure]
    return "The figure is absent."


def _warning_of_a_busy_machine(runs: Sequence[_Run]) -> str | None:
    for run in runs:
        for check in run.record.checks:
            if check.name in _SHARING_CHECKS and check.status == "warn":
                return check.detail
    return None
