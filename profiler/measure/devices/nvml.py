"""The one module that calls NVML. A reading that the driver refuses is None, never 0."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from vlaprof.common.errors import InputError
from vlaprof.profiler.record.readings import SensorReading

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")


def _read(function: Callable[..., Any], *arguments: Any) -> Any:
    # The binding raises the second, which is no NVMLError, for some functions that a driver lacks.
    with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return function(*arguments)


def _thousandth(value: int | None) -> float | None:
    return None if value is None else value / 1e3


class Gpu:
    """A card, or a MIG slice of one."""

    def __init__(self, handle: Any, index: int, card: "Gpu | None" = None) -> None:
        self._handle, self.index, self.card = handle, index, card
        self.uuid: str = pynvml.nvmlDeviceGetUUID(handle)
        self.name: str = _read(pynvml.nvmlDeviceGetName, handle) or "unnamed NVIDIA GPU"
        # Version 1 counts the driver's own reservation as used, which only a difference cancels.
        self.counts_reservation = _read(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2) is None
        memory = self._memory()
        self.total_bytes: int | None = (memory.total or None) if memory else None

    def _memory(self) -> Any:
        version = None if self.counts_reservation else pynvml.nvmlMemory_v2
        return _read(pynvml.nvmlDeviceGetMemoryInfo, self._handle, version)

    def used_bytes(self) -> int | None:
        memory = self._memory()
        return memory.used if memory and memory.total else None

    def process_bytes(self) -> dict[int, int | None]:
        """By the ID that the driver lists. It takes milliseconds under a driver lock: keep it from timed spans."""
        listed: dict[int, int | None] = {}
        for kind in _PROCESS_LISTS:
            for process in self._processes(kind):
                listed[process.pid] = max(listed.get(process.pid) or 0, process.usedGpuMemory or 0) or None
        return listed

    def computing_pids(self) -> set[int]:
        """Those with a CUDA context, as against a display's."""
        return {process.pid for process in self._processes("Compute")}

    def _processes(self, kind: str) -> list[Any]:
        # Drivers before 510 have only the second version.
        lists = (_read(getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v{n}"), self._handle) for n in (3, 2))
        return next((listed for listed in lists if listed is not None), [])

    def busy_percent(self) -> int | None:
        rates = _read(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return rates.gpu if rates else None

    def energy_j(self) -> float | None:
        """Since the driver was loaded. A slice has none: the card's would include its neighbours'."""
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
        return None if set(readings.values()) == {None} else SensorReading(after_requests=after_requests, **readings)

    def slices(self) -> list["Gpu"] | None:
        """None unless MIG is on."""
        mode = _read(pynvml.nvmlDeviceGetMigMode, self._handle)
        if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
        places = range(_read(pynvml.nvmlDeviceGetMaxMigDeviceCount, self._handle) or 0)
        handles = (_read(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, place) for place in places)
        return [Gpu(handle, self.index, card=self) for handle in handles if handle is not None]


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
            if slices == []:
                self.problems[index] = "MIG is on, and it has no slice"
            self.gpus += [card] if slices is None else slices


class BrokenDriverError(InputError):
    pass


@contextmanager
def open_nvml() -> Iterator[Nvml | None]:
    """None on a machine that has no NVIDIA driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value not in _NO_DRIVER:
            raise BrokenDriverError(
                f"The NVIDIA driver does not answer ({error}). Check `nvidia-smi`; after a driver update, "
                "reboot. To measure on the CPU, pass --device cpu."
            ) from error
    else:
        try:
            yield Nvml()
        finally:
            _read(pynvml.nvmlShutdown)
        return
    yield None
