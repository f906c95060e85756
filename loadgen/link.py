"""Passes TCP traffic through an emulated link. It delays and limits, and loses no packets."""

import queue
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from vlaprof.loadgen.link_settings import Link

_READ_BYTES = 2**17


@dataclass(frozen=True)
class _Piece:
    data: bytes
    arrives_s: float


class _Direction:
    """One direction of the link. All connections share its bandwidth."""

    def __init__(self, link: Link, seed: int) -> None:
        self._link = link
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._busy_until_s = 0.0

    def forward(self, source: socket.socket, sink: socket.socket) -> None:
        """Passes on what the source sends, until it closes."""
        in_flight: queue.SimpleQueue[_Piece | None] = queue.SimpleQueue()
        _start(lambda: _deliver(in_flight, sink))
        arrives_s = 0.0
        delay_s = 0.0
        with suppress(OSError):
            while data := source.recv(_READ_BYTES):
                now_s = time.perf_counter()
                # The jitter is drawn once for a message. With a draw for each piece, the worst would always decide.
                is_new_message = now_s > arrives_s
                if is_new_message:
                    delay_s = self._draw_delay_s()
                arrives_s = self._reserve_bandwidth(len(data), now_s) + delay_s
                in_flight.put(_Piece(data, arrives_s))
        in_flight.put(None)

    def _draw_delay_s(self) -> float:
        round_trip_ms = self._link.rtt_ms + self._random.uniform(-self._link.jitter_ms, self._link.jitter_ms)
        return round_trip_ms / 2 / 1e3

    def _reserve_bandwidth(self, size_bytes: int, now_s: float) -> float:
        """Returns the time at which the last of these bytes will have been sent."""
        sending_s = 0.0
        if self._link.bandwidth_mbit:
            sending_s = 8 * size_bytes / (self._link.bandwidth_mbit * 1e6)
        with self._lock:
            self._busy_until_s = max(self._busy_until_s, now_s) + sending_s
            return self._busy_until_s


def _deliver(in_flight: queue.SimpleQueue[_Piece | None], sink: socket.socket) -> None:
    """Sends each piece at its time of arrival. None in the queue ends the connection."""
    with suppress(OSError):
        while piece := in_flight.get():
            time.sleep(max(0.0, piece.arrives_s - time.perf_counter()))
            sink.sendall(piece.data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="link", daemon=True).start()


class EmulatedLink:
    """Listens on a loopback `port`, and forwards each connection to the server."""

    def __init__(self, link: Link, host: str, port: int) -> None:
        self._server_address = (host, port)
        self._to_server = _Direction(link, seed=0)
        self._to_robot = _Direction(link, seed=1)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port: int = self._listener.getsockname()[1]
        _start(self._accept)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                robot, _ = self._listener.accept()
                self._connect_to_server(robot)

    def _connect_to_server(self, robot: socket.socket) -> None:
        try:
            server = socket.create_connection(self._server_address)
        except OSError:
            robot.close()
            return
        self._sockets += [robot, server]
        for connection in (robot, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _start(lambda: self._to_server.forward(robot, server))
        _start(lambda: self._to_robot.forward(server, robot))

    def close(self) -> None:
        for connection in self._sockets:
            with connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
