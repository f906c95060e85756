"""Just enough of torch: a caching CUDA allocator that reports to the fake driver's ledger."""

import json
import os
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

__version__ = "0.0.fake"
CONTEXT_BYTES = 2**29


uint8 = "uint8"


class Tensor:
    def __init__(self, size):
        self.size = size
        cuda.allocate(size)

    def __del__(self):
        cuda.allocate(-self.size)

    def detach(self):
        return self

    float = detach

    def cpu(self):
        cuda.synchronize()
        return self

    def numpy(self):
        return np.zeros((8, 7))


def empty(size, dtype, device):
    return Tensor(size)


def zeros(*shape, device):
    return Tensor(0)


class Stream:
    def wait_stream(self, other):
        pass


class Module:
    pass


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.time_s = max(time.perf_counter(), cuda.busy_until_s)

    def synchronize(self):
        time.sleep(max(0, self.time_s - time.perf_counter()))

    def elapsed_time(self, end):
        assert end.time_s <= time.perf_counter(), "the event has not finished"
        return (end.time_s - self.time_s) * 1e3


class Cuda:
    Event = Event
    Stream = current_stream = Stream
    stream = nullcontext

    def __init__(self):
        self.available, self.uuid, self.kernels = True, None, []
        self.allocated = self.reserved = self.allocated_peak = self.reserved_peak = self.outside = 0
        self.busy_until_s = self.pinned = self.on_second_gpu = 0

    def start(self):
        name = self.uuid or os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0]
        self.uuid = Path(os.environ["FAKE_LEDGER"], "cards").read_text().split()[int(name)] if name.isdigit() else name
        self.report()

    def keep_a_workspace(self):
        """A small block that is carved from a cached one keeps all of that from being released."""
        self.pinned = self.pinned or self.reserved

    def device_count(self):
        return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))

    def allocate(self, size):
        if "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ:
            self.outside += size
            self.start()
            return
        self.allocated += size
        self.reserved = max(self.reserved, self.allocated)
        self.allocated_peak = max(self.allocated_peak, self.allocated)
        self.reserved_peak = max(self.reserved_peak, self.reserved)
        self.start()

    def report(self):
        ledger = Path(os.environ["FAKE_LEDGER"])
        held = CONTEXT_BYTES + self.reserved + self.outside
        (ledger / "partial").write_text(f"{self.uuid} {held}" + f"\n1 {self.on_second_gpu}" * bool(self.on_second_gpu))
        (ledger / "partial").replace(ledger / str(os.getpid()))

    def empty_cache(self):
        self.reserved = max(self.allocated, self.pinned)
        self.report()

    def reset_peak_memory_stats(self):
        self.allocated_peak, self.reserved_peak = self.allocated, self.reserved

    def memory_snapshot(self):
        return []

    def set_sync_debug_mode(self, mode):
        pass

    def _sleep(self, cycles):
        number = len(self.kernels)
        self.kernels.append(trace_event("cuda_runtime", "cudaLaunchKernel", time.perf_counter(), 0, number))
        self.kernels.append(trace_event("kernel", "spin", time.perf_counter(), cycles / 2e9, number))
        self.busy_until_s = max(self.busy_until_s, time.perf_counter()) + cycles / 2e9

    def synchronize(self):
        time.sleep(max(0, self.busy_until_s - time.perf_counter()))

    def get_device_properties(self, index):
        return SimpleNamespace(name="Named by torch", uuid=self.uuid.removeprefix("GPU-").removeprefix("MIG-"))

    def is_available(self):
        return self.available

    def is_initialized(self):
        return self.uuid is not None

    def current_device(self):
        return 0

    def memory_allocated(self, device=0):
        return self.allocated

    def memory_reserved(self, device=0):
        return self.reserved

    def max_memory_reserved(self, device=0):
        return self.on_second_gpu if device else self.reserved_peak

    def max_memory_allocated(self):
        return self.allocated_peak


cuda = Cuda()
nn = SimpleNamespace(Module=Module)
version = SimpleNamespace(cuda="12.8")
backends = SimpleNamespace(
    cudnn=SimpleNamespace(benchmark=False), cuda=SimpleNamespace(matmul=SimpleNamespace(fp32_precision="ieee"))
)


def manual_seed(number):
    pass


def set_grad_enabled(enabled):
    pass


def get_num_threads():
    return 1


def trace_event(category, name, start_s, length_s, correlation=None):
    timing = {"ts": start_s * 1e6, "dur": length_s * 1e6}
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 7, "args": {"correlation": correlation}} | timing


@contextmanager
def record_function(name):
    started_s = time.perf_counter()
    yield
    cuda.kernels.append(trace_event("user_annotation", name, started_s, time.perf_counter() - started_s))


class Profile(nullcontext):
    """Writes the kernels that `_sleep` starts, as torch.profiler's trace has them."""

    def __init__(self, **options):
        super().__init__(self)
        cuda.kernels = []

    def export_chrome_trace(self, path):
        Path(path).write_text(json.dumps({"traceEvents": cuda.kernels}))


profiler = SimpleNamespace(
    profile=Profile, record_function=record_function, ProfilerActivity=SimpleNamespace(CPU="cpu", CUDA="cuda")
)
