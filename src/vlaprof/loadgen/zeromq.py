"""One ZeroMQ request socket."""

import zmq

from vlaprof.loadgen.client import MAX_REPLY_BYTES
from vlaprof.loadgen.endpoint import Endpoint
from vlaprof.protocols.errors import ConnectionLostError, NoReplyError


class ZeroMq:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        # ZeroMQ itself waits in silence on a port where nothing listens.
        endpoint.connect(timeout_s).close()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REQ)
        self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_REPLY_BYTES)
        self._socket.setsockopt(zmq.IPV6, ":" in endpoint.host)
        # It would also reconnect in silence, and wait for a reply that the old connection took with it.
        disconnections = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._poller = zmq.Poller()
        for source in (self._socket, disconnections):
            self._poller.register(source, zmq.POLLIN)
        self._socket.connect(endpoint.origin)

    def exchange(self, payload: bytes | str, timeout_s: float) -> bytes:
        try:
            self._socket.send(payload.encode() if isinstance(payload, str) else payload, zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            raise ConnectionLostError(f"The server dropped the connection ({error}).") from error
        ready = dict(self._poller.poll(int(timeout_s * 1e3)))
        if self._socket in ready:
            return self._socket.recv_multipart()[0]
        if ready:
            raise ConnectionLostError(
                f"The server dropped the connection, or its reply is larger than {MAX_REPLY_BYTES // 2**20} MiB."
            )
        raise NoReplyError(f"No reply came within {timeout_s:.4g} s.")

    def close(self) -> None:
        self._context.destroy(linger=0)
