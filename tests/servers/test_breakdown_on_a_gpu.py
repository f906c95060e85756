"""The GPU half of the breakdown, on traces and snapshots that follow the pattern of real ones."""

import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from vlaprof.protocols.control import AllocatorStats
from vlaprof.servers.breakdown import tensors, trace
from vlaprof.servers.breakdown.synchronisations import counting_waits
from vlaprof.servers.breakdown.tracing import REQUEST_SPAN, request_in

START_US = 1e6
SPARE = range(1, 6)


def event(category, name, start_us, length_us, number=None):
    on_gpu = category in trace.GPU_WORK
    track = {"pid": 0, "tid": 7} if on_gpu else {"pid": 4242, "tid": 4242}
    timing = {"ts": start_us, "dur": length_us}
    return {"ph": "X", "cat": category, "name": name, "args": {"correlation": number}} | track | timing


def session(lost=(), launch="cudaLaunchKernel", kernels_per_launch=1):
    """Five spare kernels, then a request of 10 ms with three launches. Each of its kernels takes 0.1 ms."""
    events = [event("user_annotation", REQUEST_SPAN, START_US, 10_000)]
    events.append({"ph": "M", "name": "process_name", "pid": 0, "tid": 0, "args": {"name": "secret-command"}})
    for number in SPARE:
        events.append(event("cuda_runtime", "cudaLaunchKernel", START_US - 3000 + number, 1, number))
        events.append(event("kernel", "spare", START_US - 2900 + number, 1, number))
    for place, number in enumerate((10, 20, 30)):
        start_us = START_US + 3000 * place
        events.append(event("cuda_driver" if launch.startswith("cuL") else "cuda_runtime", launch, start_us, 5, number))
        events += [event("kernel", "gemm", start_us + 200 * each, 100, number) for each in range(kernels_per_launch)]
    # A memset of nothing, and a function for the host, have no work on the GPU.
    events.append(event("cuda_runtime", "cudaMemsetAsync", START_US + 9000, 1, 40))
    events.append(event("cuda_runtime", "cudaLaunchHostFunc", START_US + 9100, 1, 41))
    return [each for each in events if each.get("cat") != "kernel" or each["args"]["correlation"] not in lost]


@pytest.mark.parametrize("lost", [(), (1, 2, 3, 4)])
@pytest.mark.parametrize(("launch", "kernels"), [("cudaLaunchKernel", 1), ("cudaGraphLaunch", 4)])
def test_only_the_requests_kernels_count_and_spare_ones_may_be_lost(lost, launch, kernels):
    traced = request_in(session(lost, launch, kernels))
    gpu = trace.gpu_activity(traced.events, unprofiled_ms=10)
    assert traced.has_every_kernel and traced.ms == 10
    assert (gpu.kernels, gpu.busy_ms) == (3 * kernels, pytest.approx(0.3 * kernels))


@pytest.mark.parametrize(
    "launch", ["cudaLaunchKernel", "cudaLaunchKernelExC", "cuLaunchKernelEx", "cudaLaunchCooperativeKernel"]
)
def test_a_launch_without_its_kernel_is_noticed_though_kernels_outnumber_launches(launch):
    assert not request_in(session([20], launch, kernels_per_launch=3)).has_every_kernel


def test_a_loss_that_may_reach_into_a_graph_is_noticed():
    assert not request_in(session(SPARE, "cudaGraphLaunch", kernels_per_launch=4)).has_every_kernel


def test_perfettos_tracks_have_names_and_none_is_the_commands():
    events = trace.for_perfetto(request_in(session()).events)
    names = {(each["pid"], each["args"]["name"]) for each in events if each["ph"] == "M"}
    assert names == {(0, "GPU 0"), (0, "stream 7"), (4242, "CPU"), (4242, "thread 4242")}
    assert "spare" not in {each["name"] for each in events}


def test_what_a_cuda_graph_keeps_is_not_called_slack():
    segments = [
        {"segment_pool_id": (0, 0), "total_size": 500, "allocated_size": 400},
        {"segment_pool_id": (1, 0), "total_size": 300, "allocated_size": 10},
        {"segment_pool_id": (0, 1), "total_size": 200, "allocated_size": 0},
    ]
    pooled_bytes = tensors.graph_pool_bytes(SimpleNamespace(memory_snapshot=lambda: segments))
    stats = AllocatorStats(reserved_bytes=1000, reserved_peak_bytes=1000, allocated_peak_bytes=430)
    shares = {share.kind: share.bytes for share in tensors.gpu_allocator_shares(stats, 410, 400, pooled_bytes)}
    assert shares == {"other_tensors": 10, "activations": 20, "graph_activations": 490, "slack": 80}


@pytest.mark.parametrize("name", ["envs/torch/policy.py", "my/servers/runner.py", "my/warnings.py"])
def test_a_wait_is_placed_in_the_users_file_whatever_its_path(name):
    file = Path(name).absolute()
    file.parent.mkdir(parents=True)
    file.write_text("import warnings\ncuda.synchronize()\nwarnings.warn('called a synchronizing CUDA operation')")
    cuda = SimpleNamespace(synchronize=lambda: None, set_sync_debug_mode=lambda mode: None)
    waits = Counter()
    with counting_waits(cuda, waits):
        runpy.run_path(str(file), {"cuda": cuda})
    assert waits == {f"{file.name}, line 2": 1, f"{file.name}, line 3": 1}
