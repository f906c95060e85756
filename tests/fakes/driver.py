"""An NVIDIA driver in Python, to stand behind the real pynvml binding.

Processes allocate by writing lines of "UUID BYTES" or "INDEX BYTES" to a file in the ledger that is named by their PID.
"""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
import pynvml

MIB = 2**20
GIB = 2**30
UNAVAILABLE = 2**64 - 1
OK = pynvml.NVML_SUCCESS
NOT_SUPPORTED = pynvml.NVML_ERROR_NOT_SUPPORTED


@dataclass
class Card:
    uuid: str = "GPU-aaaaaaaa-0000-0000-0000-000000000000"
    name: str = "Fake A"
    total: int = 24 * GIB
    reserved: int = GIB // 2
    others: dict = field(default_factory=dict)
    """Listed processes of other people, PID to bytes."""
    unlisted: int = 0
    memory_error: int = OK
    lists: str = "pid"
    """How our processes are listed: pid, host_pid, thread_without_memory, without_memory, junk or nothing."""
    slices: list | None = None
    displays: dict = field(default_factory=dict)
    """Processes that are only in the graphics list."""
    computing_displays: dict = field(default_factory=dict)
    """Processes that are in the graphics and the compute list, which nvidia-smi calls C+G."""
    mps_clients: dict = field(default_factory=dict)
    """Other people's processes that are only in the MPS list."""
    also_lists_ours_in: str | None = None
    """Graphics for a policy that renders, or MPSCompute under MPS."""
    overhead_per_process: int = 0
    """What the device's figure counts for each process beyond the size that is listed."""
    busy_percent: Callable[[], int] = lambda: 0
    clock_event_reasons: int = 0
    has_sensors: bool = True


# These three follow nvidia-smi's output on real machines, with drivers 590 and 595.
def h100(**changes):
    facts = {"name": "NVIDIA H100 80GB HBM3", "total": 81559 * MIB, "reserved": 479 * MIB}
    return Card(**facts | {"overhead_per_process": 7 * MIB} | changes)


def h100_in_slices(**changes_to_the_first):
    """An empty slice has some memory in use."""
    slices = []
    for number, (profile, total_mib, used_mib) in enumerate([("3g.40gb", 40448, 26), ("1g.10gb", 9984, 9)]):
        name, uuid = f"NVIDIA H100 80GB HBM3 MIG {profile}", f"MIG-0000000{number}-0000-0000-0000-000000000000"
        part = Card(uuid, name, total_mib * MIB, reserved=0, unlisted=used_mib * MIB, overhead_per_process=4 * MIB)
        slices.append(part)
    slices[0] = replace(slices[0], **changes_to_the_first)
    return h100(slices=slices)


def rtx_4080_with_a_desktop(**changes):
    """The compositor computes too, and much of the memory in use is listed for no process."""
    facts = {"name": "NVIDIA GeForce RTX 4080 SUPER", "total": 16376 * MIB, "reserved": 434 * MIB}
    desktop = {"computing_displays": {2100: 25 * MIB}, "displays": {2400: 200 * MIB, 2900: 120 * MIB}}
    return Card(**facts | desktop | {"unlisted": 220 * MIB, "overhead_per_process": 7 * MIB} | changes)


class Driver:
    def __init__(self, ledger, cards, without=(), init_error=OK):
        self.ledger, self.cards, self.init_error = Path(ledger), cards, init_error
        self.devices = [*cards, *(part for card in cards for part in card.slices or [])]
        self.without = set(without)
        self.calls = []

    def __getattr__(self, symbol):
        if not symbol.startswith("nvml") or symbol in self.without:
            raise AttributeError(symbol)
        function = getattr(self, symbol.replace("nvml", "_", 1))

        def logged(*arguments):
            self.calls.append((symbol, time.perf_counter()))
            return function(*(getattr(argument, "_obj", argument) for argument in arguments))

        return logged

    def install(self, set_attribute=setattr):
        set_attribute(pynvml, "nvmlLib", self)
        set_attribute(pynvml, "_nvmlGetFunctionPointer_cache", {})
        (self.ledger / "cards").write_text(" ".join(card.uuid for card in self.cards))
        return self

    def allocations(self, card):
        held = {}
        for file in self.ledger.glob("[0-9]*"):
            for name, size in map(str.split, file.read_text().splitlines()):
                uuid = self.cards[int(name)].uuid if name.isdigit() else name
                if uuid == card.uuid and psutil.pid_exists(int(file.name)):
                    held[int(file.name)] = int(size)
        return held

    def _card(self, handle):
        return self.devices[ctypes.cast(handle, ctypes.c_void_p).value - 1]

    def _give(self, card, handle):
        ctypes.cast(ctypes.pointer(handle), ctypes.POINTER(ctypes.c_void_p))[0] = self.devices.index(card) + 1
        return OK

    def _InitWithFlags(self, flags):
        return self.init_error

    def _Shutdown(self):
        return OK

    def _SystemGetDriverVersion(self, text, size):
        text.value = b"575.57.08"
        return OK

    def _SystemGetCudaDriverVersion(self, version):
        version.value = 12090
        return OK

    def _DeviceGetCount_v2(self, count):
        count.value = len(self.cards)
        return OK

    def _DeviceGetHandleByIndex_v2(self, index, handle):
        card = self.cards[index.value]
        return pynvml.NVML_ERROR_GPU_IS_LOST if card.name == "lost" else self._give(card, handle)

    def _DeviceGetUUID(self, handle, text, size):
        text.value = self._card(handle).uuid.encode()
        return OK

    def _DeviceGetName(self, handle, text, size):
        text.value = self._card(handle).name.encode()
        return OK

    def _DeviceGetMigMode(self, handle, current, pending):
        current.value = pending.value = 1
        return NOT_SUPPORTED if self._card(handle).slices is None else OK

    def _DeviceGetMaxMigDeviceCount(self, handle, count):
        count.value = 7
        return OK

    def _DeviceGetMigDeviceHandleByIndex(self, handle, index, out):
        slices = self._card(handle).slices
        return self._give(slices[index.value], out) if index.value < len(slices) else pynvml.NVML_ERROR_NOT_FOUND

    def _DeviceGetMemoryInfo_v2(self, handle, memory):
        if memory.version != pynvml.nvmlMemory_v2:
            return pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH
        card = self._card(handle)
        memory.total, memory.reserved, memory.used = card.total, card.reserved, self._used(card)
        return card.memory_error

    def _DeviceGetMemoryInfo(self, handle, memory):
        card = self._card(handle)
        memory.total, memory.used = card.total, card.reserved + self._used(card)
        return card.memory_error

    def _used(self, card):
        others = card.others | card.displays | card.computing_displays | card.mps_clients
        sizes = [*others.values(), *self.allocations(card).values()]
        in_slices = sum(self._used(part) for part in card.slices or [])
        return card.unlisted + sum(sizes) + card.overhead_per_process * len(sizes) + in_slices

    def _ours(self, card, kind="Compute"):
        listed = {}
        if kind not in ("Compute", card.also_lists_ours_in):
            return listed
        for pid, size in self.allocations(card).items():
            listed |= {
                "pid": {pid: size},
                "host_pid": {pid + 5_000_000: size},
                "thread_without_memory": {psutil.Process(pid).threads()[-1].id: 0},
                "without_memory": {pid: UNAVAILABLE},
                "junk": {pid: 77 * GIB},
                "nothing": {},
            }[card.lists]
        return listed

    def _DeviceGetComputeRunningProcesses_v3(self, handle, count, entries):
        card = self._card(handle)
        return self._fill(card.others | card.computing_displays | self._ours(card), count, entries)

    def _DeviceGetGraphicsRunningProcesses_v3(self, handle, count, entries):
        card = self._card(handle)
        return self._fill(card.displays | card.computing_displays | self._ours(card, "Graphics"), count, entries)

    def _fill(self, listed, count, entries):
        count.value = len(listed)
        if entries is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE if listed else OK
        for entry, (pid, size) in zip(entries, listed.items(), strict=False):
            entry.pid, entry.usedGpuMemory = pid, size
        return OK

    def _DeviceGetMPSComputeRunningProcesses_v3(self, handle, count, entries):
        card = self._card(handle)
        return self._fill(card.mps_clients | self._ours(card, "MPSCompute"), count, entries)

    _DeviceGetComputeRunningProcesses_v2 = _DeviceGetComputeRunningProcesses_v3
    _DeviceGetGraphicsRunningProcesses_v2 = _DeviceGetGraphicsRunningProcesses_v3
    _DeviceGetMPSComputeRunningProcesses_v2 = _DeviceGetMPSComputeRunningProcesses_v3

    def _sense(self, handle, out, value):
        out.value = value
        card = self._card(handle)
        return OK if card.has_sensors and not self._is_a_slice(card) else NOT_SUPPORTED

    def _is_a_slice(self, device):
        return not any(device is card for card in self.cards)

    def _DeviceGetUtilizationRates(self, handle, rates):
        card = self._card(handle)
        # With MIG on, neither the card nor its slices have this sensor.
        if not card.has_sensors or card.slices is not None or self._is_a_slice(card):
            return NOT_SUPPORTED
        rates.gpu = card.busy_percent()
        return OK

    def _DeviceGetClockInfo(self, handle, kind, out):
        return self._sense(handle, out, 1980 if kind.value == pynvml.NVML_CLOCK_SM else 2619)

    def _DeviceGetTemperature(self, handle, sensor, out):
        return self._sense(handle, out, 61)

    def _DeviceGetPowerUsage(self, handle, out):
        return self._sense(handle, out, 200_000)

    def _DeviceGetEnforcedPowerLimit(self, handle, out):
        return self._sense(handle, out, 450_000)

    def _DeviceGetTotalEnergyConsumption(self, handle, out):
        return self._sense(handle, out, round(time.perf_counter() * 200_000))

    def _DeviceGetCurrentClocksEventReasons(self, handle, out):
        return self._sense(handle, out, self._card(handle).clock_event_reasons)

    _DeviceGetCurrentClocksThrottleReasons = _DeviceGetCurrentClocksEventReasons
