"""Connections that carry one message out and one back."""

import socket
import struct
import threading
import time
from contextlib import suppress

import zmq
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect

from vlaprof.common.errors import ConnectionLostError, NoReplyError, PolicyError, WrongApiError, quoted
from vlaprof.common.messages import message
from vlaprof.loadgen.client import MAX_REPLY_BYTES, oversized_reply
from vlaprof.loadgen.endpoint import TOKEN_VARIABLE, Endpoint

# vLLM-Omni closes a connection that is silent for 30 s, and proxies do after about a minute.
KEEP_ALIVE_S = 5.0


class WebSocket:
    """It stays open while we hash weights or decode episodes. A new connection would be a new episode to a server.

    `ignored_message` is for a server that counts only messages as signs of life. Any other gets pings.
    """

    def __init__(self, endpoint: Endpoint, timeout_s: float, ignored_message: bytes | None = None) -> None:
        self._send_timeout_s = 0.0
        try:
            self._connection = connect(
                endpoint.origin + endpoint.path + endpoint.query,
                # We open the socket ourselves, so that neither a proxy nor a redirect can take the requests elsewhere.
                sock=endpoint.connect(timeout_s),
                additional_headers=endpoint.authorization("Api-Key"),
                compression=None,
                ping_interval=None,
                max_size=MAX_REPLY_BYTES,
                open_timeout=timeout_s,
                close_timeout=0.5,
            ).__enter__()
        except (WebSocketException, OSError, EOFError, ValueError) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code == 401:
                raise PolicyError(f"The server wants a token (HTTP 401). Set {TOKEN_VARIABLE}.") from error
            raise WrongApiError(f"{endpoint.origin} did not open a WebSocket: {error}.") from error
        self._sent_s = time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, args=(ignored_message,), name="keep alive", daemon=True).start()

    def _keep_alive(self, ignored_message: bytes | None) -> None:
        # The next request reports a connection that was lost.
        with suppress(WebSocketException, OSError):
            while not self._closed.wait(KEEP_ALIVE_S):
                if time.monotonic() - self._sent_s < KEEP_ALIVE_S:
                    continue
                if ignored_message is None:
                    self._connection.ping()
                else:
                    self._connection.send(ignored_message)

    def send(self, payload: bytes | str, timeout_s: float) -> None:
        self._sent_s = time.monotonic()
        try:
            self._limit_sending(timeout_s)
            self._connection.send(payload)
        except (ConnectionClosed, OSError) as error:
            if isinstance(error.__cause__, BlockingIOError):
                raise NoReplyError(f"The server did not take the request within {timeout_s:.4g} s.") from error
            raise ConnectionLostError(
                message("The server dropped the connection ({cause}).", cause=quoted(str(error)))
            ) from error

    def _limit_sending(self, timeout_s: float) -> None:
        """The library has no timeout for sending, and a server that reads nothing would block it for ever."""
        if timeout_s == self._send_timeout_s:
            return
        timeval = struct.pack("ll", int(timeout_s), int(timeout_s % 1 * 1e6))
        self._connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        self._send_timeout_s = timeout_s

    def receive(self, timeout_s: float) -> bytes | str:
        try:
            return self._connection.recv(timeout_s)
        except TimeoutError as error:
            raise NoReplyError(f"No reply came within {timeout_s:.4g} s.") from error
        except ConnectionClosed as error:
            if _we_refused_a_large_reply(error):
                raise oversized_reply() from error
            raise ConnectionLostError(
                message("The server dropped the connection ({cause}).", cause=quoted(str(error)))
            ) from error

    def exchange(self, payload: bytes | str, timeout_s: float) -> bytes | str:
        # Most of these APIs have no request ids, so one extra frame would answer every later request early.
        with suppress(NoReplyError):
            unasked = self.receive(timeout_s=0)
            raise WrongApiError(
                message("The server sent a frame that answers no request: {frame}.", frame=quoted(repr(unasked[:5000])))
            )
        self.send(payload, timeout_s)
        return self.receive(timeout_s)

    def close(self) -> None:
        self._closed.set()
        self._connection.close()


def _we_refused_a_large_reply(closed: ConnectionClosed) -> bool:
    # Where the server closed first, our close frame only repeats its code.
    if closed.sent is None or closed.rcvd_then_sent:
        return False
    return closed.sent.code == CloseCode.MESSAGE_TOO_BIG


class ZeroMq:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        # ZeroMQ reports no error for a port where nothing listens, so a plain connection is tried first.
        endpoint.connect(timeout_s).close()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REQ)
        self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_REPLY_BYTES)
        self._socket.setsockopt(zmq.IPV6, ":" in endpoint.host)
        # ZeroMQ also reconnects without an error, and would then wait for a reply that was lost.
        disconnections = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._poller = zmq.Poller()
        for source in (self._socket, disconnections):
            self._poller.register(source, zmq.POLLIN)
        self._socket.connect(endpoint.origin)

    def exchange(self, payload: bytes | str, timeout_s: float) -> bytes:
        if isinstance(payload, str):
            payload = payload.encode()
        try:
            self._socket.send(payload, zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            raise ConnectionLostError(
                message("The server dropped the connection ({cause}).", cause=quoted(str(error)))
            ) from error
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
