"""The round trip to a policy that does nothing: ours, its peers', and the floor, taking turns in one run.

python benchmarks/overhead.py [ROUNDS]

It needs the packages in benchmarks/requirements.txt, and exits with 1 if a target is missed.
"""

import gc
import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
from support import our_server

from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.profiler.measure.processes.process_group import GuardedProcess
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.protocol import Protocol

# The most that our p95 may be as a multiple of openpi's, by the height and width of the images.
TARGETS = {(224, 224): 1.0, (480, 640): 0.6}
CAMERAS = ("head", "left_wrist", "right_wrist")
REQUESTS_PER_TURN = 100
WARMUP_ROUNDS = 1


def start_peer(stack, kind):
    """Returns its port."""
    script = Path(__file__).with_name("overhead_servers.py")
    child = GuardedProcess([sys.executable, script, kind], {}, stdout=subprocess.PIPE)
    stack.callback(child.stop)
    return int(child.process.stdout.readline())


def vlaprof_client(stack, transport=None, **settings):
    server = stack.enter_context(our_server(**settings))
    connection = stack.enter_context(closing(HttpConnection(server.url, transport=transport)))
    client = KServeClient(connection)
    return lambda observation: client.infer(observation, timeout_s=60)


def tcp_client(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def infer(observation):
        images = observation["images"].values()
        connection.sendall(sum(image.size for image in images).to_bytes(4, "big"))
        for image in images:
            connection.sendall(image.data)
        return connection.recv(50 * 14 * 4, socket.MSG_WAITALL)

    return infer


def openpi_client(port):
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    return WebsocketClientPolicy("127.0.0.1", port).infer


def openvla_client(port):
    import json_numpy
    import requests

    session = requests.Session()
    session.trust_env = False
    session.headers["content-type"] = "application/json"
    url = f"http://127.0.0.1:{port}/act"
    return lambda observation: json_numpy.loads(session.post(url, json_numpy.dumps(observation)).text)


def start_clients(stack):
    """Each has a server of its own."""
    return {
        "raw TCP": tcp_client(start_peer(stack, "tcp")),
        "vlaprof": vlaprof_client(stack),
        "stock httpx": vlaprof_client(stack, httpx.HTTPTransport(limits=httpx.Limits(keepalive_expiry=None))),
        "openpi": openpi_client(start_peer(stack, "openpi")),
        "OpenVLA": openvla_client(start_peer(stack, "openvla")),
    }


def measure(clients, inputs, rounds):
    """Short turns in a shuffled order put every client under the same noise."""
    round_trips_ms = {name: [] for name in clients}
    order = list(clients)
    gc.disable()
    for number in range(WARMUP_ROUNDS + rounds):
        random.Random(number).shuffle(order)
        for name in order:
            gc.collect(0)
            for index in range(REQUESTS_PER_TURN):
                observation = inputs.timed(number * REQUESTS_PER_TURN + index)
                started_s = time.perf_counter()
                clients[name](observation)
                round_trips_ms[name].append((time.perf_counter() - started_s) * 1e3)
    return {name: series[WARMUP_ROUNDS * REQUESTS_PER_TURN :] for name, series in round_trips_ms.items()}


def main(rounds="20"):
    met = []
    for (height, width), target in TARGETS.items():
        cameras = {name: {"height": height, "width": width} for name in CAMERAS}
        inputs = FixedInputs(Protocol(cameras=cameras, state_dim=14))
        with ExitStack() as stack:
            round_trips_ms = measure(start_clients(stack), inputs, int(rounds))
        ratio = percentile(round_trips_ms["vlaprof"], 95) / percentile(round_trips_ms["openpi"], 95)
        met.append(ratio <= target)
        print(f"3 × {height}×{width}: our p95 is {ratio:.2f} times openpi's (target: at most {target})")
        for name, series in round_trips_ms.items():
            print(f"  {name:11} p50 {percentile(series, 50):6.2f} ms  p95 {percentile(series, 95):6.2f} ms")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
