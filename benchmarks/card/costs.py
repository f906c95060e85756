"""What measuring costs on a device. Every figure is from requests that took turns with those it is held against.

python benchmarks/card/costs.py disturbances|overhead DEVICE
"""

import json
import random
import sys
import time
from contextlib import ExitStack, closing
from statistics import median

from overhead import CAMERAS, TARGETS, measure, start_peer, tcp_client, vlaprof_client
from support import our_server

from card.harness import POLICIES
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.profiler.measure.memory.probe import PeakPoller
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.protocol import Protocol

PAUSES_MS = (0, 1, 3, 10, 30, 100, 300)
ROUNDS = 20


def three_cameras(height, width):
    cameras = {name: {"height": height, "width": width} for name in CAMERAS}
    return FixedInputs(Protocol(cameras=cameras, state_dim=14))


def elapsed_ms(work):
    started_s = time.perf_counter()
    work()
    return (time.perf_counter() - started_s) * 1e3


def disturbances(device):
    """The demo launches many small kernels, so it feels whatever holds the driver up."""
    size = "small" if device == "cpu" else "100m"
    observation = three_cameras(224, 224).timed(0)
    with our_server("demo", device, size=size) as server, closing(HttpConnection(server.url)) as connection:
        client = KServeClient(connection)

        def request():
            client.infer(observation, timeout_s=60)

        for _ in range(30):
            request()
        server.probe.close()
        figures = {"median_ms_after_a_pause_of_ms": after_pauses(request)}
        gpu = server.target.gpu
        if gpu:
            figures["polling_adds_share"] = cost_of_polling(request, gpu)
            reads = {"polled": gpu.used_bytes, "processes": gpu.process_bytes, "sensors": lambda: gpu.sensors(0)}
            figures["query_ms"] = {name: median(elapsed_ms(read) for _ in range(50)) for name, read in reads.items()}
    return figures


def after_pauses(request):
    times_ms = {pause_ms: [] for pause_ms in PAUSES_MS}
    for number in range(ROUNDS):
        for pause_ms in random.Random(number).sample(PAUSES_MS, len(PAUSES_MS)):
            request()
            request()
            time.sleep(pause_ms / 1e3)
            times_ms[pause_ms].append(elapsed_ms(request))
    return {pause_ms: round(median(series), 3) for pause_ms, series in times_ms.items()}


def cost_of_polling(request, gpu):
    ratios = []
    for _ in range(ROUNDS):
        unpolled_ms = median(elapsed_ms(request) for _ in range(5))
        poller = PeakPoller(gpu.used_bytes)
        polled_ms = median(elapsed_ms(request) for _ in range(5))
        poller.stop()
        ratios.append(polled_ms / unpolled_ms)
    return median(ratios) - 1


def overhead(device):
    """On a GPU the policy has started CUDA, so our time includes the events and the wait for the last of them."""
    figures = {}
    with ExitStack() as stack:
        clients = {
            "raw TCP": tcp_client(start_peer(stack, "tcp")),
            "vlaprof": vlaprof_client(stack, policy=POLICIES / "empty.py", device=device),
        }
        for height, width in TARGETS:
            round_trips_ms = measure(clients, three_cameras(height, width), rounds=10)
            for name, series in round_trips_ms.items():
                figures[f"{name}, 3 x {height}x{width}"] = {
                    "p50_ms": round(percentile(series, 50), 3),
                    "p95_ms": round(percentile(series, 95), 3),
                }
    return figures


if __name__ == "__main__":
    kind, device = sys.argv[1:]
    print(json.dumps({"disturbances": disturbances, "overhead": overhead}[kind](device)))
