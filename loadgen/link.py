"""Passes TCP traffic through an emulated link. It delays and limits, and loses no packets."""

import queue
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from vlaprof.loadgen.link_settings import Link

_READ_BYTES = 2**17


class _Direction:
    """All connections share its bandwidth."""

    def __init__(self, link: Link, seed: int) -> None:
        self._link, self._random = link, random.Random(seed)
        self._lock, self._free_s = threading.Lock(), 0.0

    def pump(self, source: socket.socket, sink: socket.socket) -> None:
        link, arrives_s, delay_s = self._link, 0.0, 0.0
        under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        _start(lambda: _deliver(under_way, sink))
        with suppress(OSError):
            while data := source.recv(_READ_BYTES):
                now_s = time.perf_counter()
                # One draw for each message: one for each of its pieces would always give the worst.
                if now_s > arrives_s:
                    delay_s = (link.rtt_ms + self._random.uniform(-link.jitter_ms, link.jitter_ms)) / 2e3
                with self._lock:
                    sending_s = 8e-6 * len(data) / link.bandwidth_mbit if link.bandwidth_mbit else 0
                    self._free_s = max(self._free_s, now_s) + sending_s
                    arrives_s = self._free_s + delay_s
                under_way.put((arrives_s, data))
        under_way.put((0, b""))


def _deliver(under_way: "queue.SimpleQueue[tuple[float, bytes]]", sink: socket.socket) -> None:
    with suppress(OSError):
        for arrives_s, data in iter(under_way.get, (0, b"")):
            time.sleep(max(0.0, arrives_s - time.perf_counter()))
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="link", daemon=True).start()


class EmulatedLink:
    """Listens on a loopback `port`, and leads to the server."""

    def __init__(self, link: Link, host: str, port: int) -> None:
        self._server, self._directions = (host, port), (_Direction(link, 0), _Direction(link, 1))
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port: int = self._sockets[0].getsockname()[1]
        _start(self._accept)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._join(self._sockets[0].accept()[0])

    def _join(self, near: socket.socket) -> None:
        try:
            far = socket.create_connection(self._server)
        except OSError:
            near.close()
            return
        self._sockets += [near, far]
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _start(lambda: self._directions[0].pump(near, far))
        _start(lambda: self._directions[1].pump(far, near))

    def close(self) -> None:
        for each in self._sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
