"""The one module that calls NVML. A reading that the driver refuses is None, never 0."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.profiler.record.readings import SensorReading

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")
# Other packages install a module called pynvml too, and theirs lack some of these.
_NEWER_NAMES = (
    "NVMLLibraryMismatchError",
    "nvmlMemory_v2",
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetMPSComputeRunningProcesses_v2",
    "nvmlDeviceGetMPSComputeRunningProcesses_v3",
)


def _read(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, or None if the driver refuses it."""
    # For some functions that a driver lacks, the binding raises a mismatch error, which is no NVMLError.
    with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return function(*arguments)


def _thousandth(value: int | None) -> float | None:
    return None if value is None else value / 1e3


class Gpu:
    """A card, or a MIG slice of one."""

    def __init__(self, handle: Any, index: int, card: "Gpu | None" = None) -> None:
        self._handle = handle
        self.index = index
        self.card = card
        """For a slice, the card that it is a part of."""
        self.uuid: str = pynvml.nvmlDeviceGetUUID(handle)
        self.name: str = _read(pynvml.nvmlDeviceGetName, handle) or "unnamed NVIDIA GPU"
        # An old driver has only version 1 of the query, which counts the driver's own reservation as used.
        self.counts_reservation = _read(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2) is None
        memory = self._memory()
        self.total_bytes: int | None = memory.total if memory else None

    def _memory(self) -> Any:
        """None if the driver refuses the query or answers with zeros, as it may where memory is the host's."""
        version = None if self.counts_reservation else pynvml.nvmlMemory_v2
        memory = _read(pynvml.nvmlDeviceGetMemoryInfo, self._handle, version)
        if memory is None or memory.total == 0:
            return None
        return memory

    def used_bytes(self) -> int | None:
        memory = self._memory()
        return memory.used if memory else None

    def process_bytes(self) -> dict[int, int | None]:
        """The memory of each ID that the driver lists, which is None where it gives no size.

        This takes milliseconds under a lock of the driver's, so it must not be called during a timed request.
        """
        listed: dict[int, int | None] = {}
        for kind in _PROCESS_LISTS:
            for process in self._processes(kind):
                largest_bytes = max(listed.get(process.pid) or 0, process.usedGpuMemory or 0)
                listed[process.pid] = largest_bytes if largest_bytes > 0 else None
        return listed

    def computing_pids(self) -> set[int]:
        """The processes that have a CUDA context, or share that of the Multi-Process Service (MPS)."""
        return {process.pid for process in self._processes("Compute") + self._processes("MPSCompute")}

    def drawing_pids(self) -> set[int]:
        return {process.pid for process in self._processes("Graphics")}

    def _processes(self, kind: str) -> list[Any]:
        # Drivers before 510 have only the second version.
        for version in (3, 2):
            processes = _read(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{version}"), self._handle)
            if processes is not None:
                return list(processes)
        return []

    def busy_percent(self) -> int | None:
        rates = _read(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return rates.gpu if rates else None

    def energy_j(self) -> float | None:
        """The energy used since the driver was loaded. None for a slice, since its card's includes other slices."""
        return _thousandth(_read(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle))

    def sensors(self, after_requests: int) -> SensorReading | None:
        handle = (self.card or self)._handle
        reasons = _read(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
        if reasons is None:
            reasons = _read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
        readings = {
            "clock_event_reasons": reasons,
            "sm_clock_mhz": _read(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
            "memory_clock_mhz": _read(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
            "temperature_c": _read(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
            "power_w": _thousandth(_read(pynvml.nvmlDeviceGetPowerUsage, handle)),
            "power_limit_w": _thousandth(_read(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)),
        }
        if all(reading is None for reading in readings.values()):
            return None
        return SensorReading(after_requests=after_requests, **readings)

    def slices(self) -> list["Gpu"] | None:
        """None unless MIG is on."""
        mode = _read(pynvml.nvmlDeviceGetMigMode, self._handle)
        if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
        most_slices = _read(pynvml.nvmlDeviceGetMaxMigDeviceCount, self._handle) or 0
        slices = []
        for place in range(most_slices):
            handle = _read(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, place)
            if handle is not None:
                slices.append(Gpu(handle, self.index, card=self))
        return slices


class Nvml:
    def __init__(self) -> None:
        self.driver: str | None = _read(pynvml.nvmlSystemGetDriverVersion)
        self.cuda_version: int | None = _read(pynvml.nvmlSystemGetCudaDriverVersion)
        """The newest that the driver supports, such as 12040 for 12.4."""
        self.gpus: list[Gpu] = []
        """In nvidia-smi's order, with a card's MIG slices in its place."""
        self.problems: dict[int, str] = {}
        """Why a card cannot be used, by its index."""
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                card = Gpu(pynvml.nvmlDeviceGetHandleByIndex(index), index)
                slices = card.slices()
            except pynvml.NVMLError as error:
                self.problems[index] = str(error)
                continue
            if slices is None:
                self.gpus.append(card)
            elif slices:
                self.gpus += slices
            else:
                self.problems[index] = "MIG is on, and it has no slice"


class BrokenDriverError(InputError):
    """An NVIDIA driver is installed, and it does not answer."""


@contextmanager
def open_nvml() -> Iterator[Nvml | None]:
    """Yields None on a machine that has no NVIDIA driver."""
    if not _start_nvml():
        yield None
        return
    try:
        yield Nvml()
    finally:
        _read(pynvml.nvmlShutdown)


def _start_nvml() -> bool:
    """Returns whether there is a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in _NO_DRIVER:
            return False
        raise BrokenDriverError(
            message(
                "The NVIDIA driver does not answer ({cause}). Check `nvidia-smi`; after a driver update, reboot. "
                "To measure on the CPU, pass {--device} cpu.",
                cause=str(error),
            )
        ) from error
    _require_a_recent_binding()
    return True


def _require_a_recent_binding() -> None:
    if all(hasattr(pynvml, name) for name in _NEWER_NAMES):
        return
    with suppress(pynvml.NVMLError):
        pynvml.nvmlShutdown()
    raise InputError(
        message(
            "The GPU cannot be read, because an old pynvml module ({file}) has taken the place of nvidia-ml-py's. "
            "Run `pip uninstall pynvml nvidia-ml-py3`, and then `pip install --force-reinstall nvidia-ml-py`. "
            "To measure on the CPU, pass {--device} cpu.",
            file=str(pynvml.__file__),
        )
    )
