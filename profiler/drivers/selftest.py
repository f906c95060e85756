"""Holds the instrument against known truth, by real runs of a policy whose time and memory are known."""

import tempfile
from collections.abc import Iterator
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
from vlaprof.profiler.record.files import write_atomically
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Device
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.run import Spec

_POLICY = Path(vlaprof.__file__).parent / "servers" / "policies" / "known.py"
_BLOCK_MIB, _MEMORY_TOLERANCE_MIB = 512, 16
# The round trip is the policy's time plus the transport's.
_TRANSPORT_MS = 4.0
_EXTRA_POLLERS = 4
_GPU_CASES = ("known_kernel", "asynchronous_work", "nvml_polling", "breakdown_busy", "breakdown_kernels")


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

    def own_percentile_ms(self, percent: int) -> float | None:
        return percentile(self.own_ms, percent) if self.own_ms else None


def selftest(device: str, python: str | None, out: Path | None, progress: Progress) -> SelfTest:
    """With `out`, the records stay there. They hold the driver's raw readings."""
    python = find_interpreter(python, "file") if python else None
    with open_target(device) as target, tempfile.TemporaryDirectory() as scratch:
        cases = _Cases(target, device, python, Path(scratch), out or Path(scratch), progress)
        result = SelfTest(device=target.device, cases=[*cases.on_any_device(), *cases.on_a_gpu()])
    if out:
        write_atomically(out / "selftest.json", result.model_dump_json(indent=1).encode())
    return result


@dataclass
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
        plain = self._run("known_time", 200, checkpoint, sleep_ms=20)
        yield _latency_case("known_time", plain, "L95 of a policy that takes 20 ms")
        tail = self._run("known_tail", 200, sleep_ms=5, tail_ms=40)
        yield _latency_case("known_tail", tail, "L95 of a policy that takes 5 ms, and 40 ms in one request of 10")
        size_mb, what = (checkpoint / "loaded.npy").stat().st_size / 1e6, "W of a folder of which one half is loaded"
        yield _case("known_weights", size_mb, plain.figure("weights_gb", 1e3), "MB", (-1e-9, 1e-9), what, plain)

        def memory_case(name: str, key: str, truth_mib: float, of: _Run, what: str) -> Case:
            more_mib, base_mib = of.figure(key, 1024), plain.figure("peak_memory_gib", 1024)
            added_mib = None if more_mib is None or base_mib is None else more_mib - base_mib
            return _case(
                name, truth_mib, added_mib, "MiB", (-_MEMORY_TOLERANCE_MIB, _MEMORY_TOLERANCE_MIB), what, of, plain
            )

        loaded = self._run("known_allocation", 60, held_mib=_BLOCK_MIB, load_mib=2 * _BLOCK_MIB)
        what = "What M gains from a block that is kept, while a larger one is freed after loading"
        yield memory_case("known_allocation", "peak_memory_gib", _BLOCK_MIB, loaded, what)
        yield memory_case("load_peak", "load_peak_gib", 3 * _BLOCK_MIB, loaded, "What the load peak gains from both")
        spiked = self._run("brief_spike", 60, spike_mib=_BLOCK_MIB)
        what = "What M gains from a block that lives for a part of one request"
        yield memory_case("brief_spike", "peak_memory_gib", _BLOCK_MIB, spiked, what)

    def on_a_gpu(self) -> Iterator[Case]:
        if not self.target.is_gpu:
            yield from (Case(name=name, status="skipped", unit="ms", detail="It needs a GPU.") for name in _GPU_CASES)
            return
        kernel = self._run("known_kernel", 100, kernel_ms=20)
        events_ms = kernel.record.samples.cuda_stage_ms.get("model")
        what = "The model stage's median between CUDA events, for a kernel of about 20 ms"
        measured_ms = median(events_ms) if events_ms else None
        yield _case("known_kernel", kernel.own_percentile_ms(50), measured_ms, "ms", (-0.5, 1.0), what, kernel)
        behind = self._run("asynchronous_work", 100, kernel_ms=20, side_stream=1)
        yield _latency_case("asynchronous_work", behind, "L95 of a policy that returns while another stream works")
        yield self._polling_case()
        examined = self._run("breakdown", 20, breakdown=True, kernel_ms=20)
        gpu = examined.record.breakdown.gpu if examined.record.breakdown else None
        busy_ms, kernels = (gpu.busy_ms, gpu.kernels) if gpu else (None, None)
        what = "The GPU's busy time in the breakdown, for a kernel of about 20 ms"
        yield _case("breakdown_busy", examined.own_percentile_ms(50), busy_ms, "ms", (-2, 2), what, examined)
        what = "The kernels that the breakdown counts, for a policy that launches one"
        yield _case("breakdown_kernels", 1, kernels, "kernels", (0, 0), what, examined)

    def _polling_case(self) -> Case:
        if not (gpu := self.target.gpu) or gpu.used_bytes() is None:
            return Case(name="nvml_polling", status="skipped", unit="ms", detail="NVML is not polled on this device.")
        runs = [self._run("nvml_polling", 200, launches=2000)]
        with ExitStack() as stack:
            for _ in range(_EXTRA_POLLERS):
                stack.callback(PeakPoller(gpu.used_bytes).stop)
            runs.append(self._run("nvml_polling_fivefold", 200, launches=2000))
        once_ms, fivefold_ms = (median(each.record.samples.request_ms or [0]) for each in runs)
        unpolled_ms = (
            None if any(each.record.fault for each in runs) else once_ms - (fivefold_ms - once_ms) / _EXTRA_POLLERS
        )
        tolerance_ms = max(0.3, 0.03 * once_ms)
        what = (
            "The median of 2,000 kernel launches; the truth, without polling, is extrapolated from five times as much"
        )
        return _case("nvml_polling", unpolled_ms, once_ms, "ms", (-tolerance_ms, tolerance_ms), what, *runs)

    def _run(
        self, name: str, requests: int, checkpoint: Path | None = None, breakdown: bool = False, **options: float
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
        record = measure(Order(spec=spec, command=["vlaprof", "selftest", "--device", self.device]), Progress()).record
        assert record
        untimed = sum(1 + len(launch.warmup_ms) for launch in record.samples.launches)
        return _Run(record, [float(line) for line in times.read_text().split()][untimed : untimed + requests])


def _latency_case(name: str, of: _Run, what: str) -> Case:
    return _case(name, of.own_percentile_ms(95), of.figure("latency_p95_ms"), "ms", (-0.5, _TRANSPORT_MS), what, of)


def _case(
    name: str,
    truth: float | None,
    measured: float | None,
    unit: str,
    errors: tuple[float, float],
    what: str,
    *runs: _Run,
) -> Case:
    """`errors` are the least and the most by which the measured value may exceed the truth."""
    records = [each.record for each in runs]
    passed = truth is not None and measured is not None and errors[0] <= measured - truth <= errors[1]
    detail = f"{what}."
    if truth is None or measured is None:
        key = {"MB": "weights_gb", "MiB": "peak_memory_gib"}.get(unit, "latency_p95_ms")
        reasons = (record.fault or record.summary.missing.get(key) for record in records)
        detail += f" {next(filter(None, reasons), 'The figure is absent.')}"
    elif not passed:
        busy = (
            each.detail
            for record in records
            for each in record.checks
            if each.name.endswith("_sharing") and each.status == "warn"
        )
        detail += f" The error may be from {errors[0]:+g} to {errors[1]:+g} {unit}. {next(busy, '')}".rstrip()
    return Case(
        name=name, status="pass" if passed else "fail", truth=truth, measured=measured, unit=unit, detail=detail
    )
