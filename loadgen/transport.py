"""An httpx transport for one plain connection, at about half the stock one's cost.

Whatever the client costs is part of L95. This one hands a request's parts to the kernel in one call, uncopied,
and parses the reply in C.
"""

import select
import socket
import time
from collections.abc import Iterator, Sequence
from typing import cast

import httptools
import httpx

from vlaprof.loadgen.client import MAX_REPLY_BYTES, oversized_reply

_READ_BYTES = 2**16


class Parts(httpx.SyncByteStream):
    """A body whose parts are never joined, since that would copy them."""

    def __init__(self, parts: Sequence[bytes | memoryview]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[bytes]:
        return iter(cast(Sequence[bytes], self._parts))


class DirectTransport(httpx.BaseTransport):
    def __init__(self) -> None:
        self._socket: socket.socket | None = None

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """The read timeout covers the whole exchange."""
        deadline_s = time.monotonic() + request.extensions["timeout"]["read"]
        try:
            connection = self._connection(request.url, deadline_s)
            _send(connection, [_head(request), *cast(Parts, request.stream)], deadline_s)
            reply = _Reply()
            reply.read(connection, deadline_s)
        # After any failure the connection is dropped, or a late reply would answer the next request.
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise httpx.ReadTimeout("timed out") from error
            if isinstance(error, OSError):
                raise httpx.NetworkError(error.strerror or str(error)) from error
            if isinstance(error, httptools.HttpParserError | httptools.HttpParserUpgrade):
                raise httpx.RemoteProtocolError("the reply is not HTTP") from error
            raise
        if not reply.keep_alive:
            self.close()
        return httpx.Response(reply.status_code, headers=reply.headers, stream=Parts(reply.chunks))

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _connection(self, url: httpx.URL, deadline_s: float) -> socket.socket:
        # An idle connection is readable only once the server has closed it.
        if self._socket and _is_readable(self._socket):
            self.close()
        if not self._socket:
            self._socket = socket.create_connection((url.host, url.port or 80), _left_s(deadline_s))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._socket


def _is_readable(connection: socket.socket) -> bool:
    readable, _, _ = select.select([connection], [], [], 0)
    return bool(readable)


def _head(request: httpx.Request) -> bytes:
    fields = b"".join(b"%s: %s\r\n" % field for field in request.headers.raw)
    return b"%s %s HTTP/1.1\r\n%s\r\n" % (request.method.encode(), request.url.raw_path, fields)


def _send(connection: socket.socket, parts: list[bytes | memoryview], deadline_s: float) -> None:
    while parts:
        connection.settimeout(_left_s(deadline_s))
        sent = connection.sendmsg(parts)
        while parts and sent >= len(parts[0]):
            sent -= len(parts.pop(0))
        if sent:
            parts[0] = memoryview(parts[0])[sent:]


def _left_s(deadline_s: float) -> float:
    left_s = deadline_s - time.monotonic()
    if left_s <= 0:
        raise TimeoutError
    return left_s


class _Reply:
    """The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.status_code = 0
        self.keep_alive = False
        self.headers: list[tuple[bytes, bytes]] = []
        self.chunks: list[bytes] = []
        self._complete = False
        self._parser = httptools.HttpResponseParser(self)

    def read(self, connection: socket.socket, deadline_s: float) -> None:
        received_bytes = 0
        while not self._complete:
            connection.settimeout(_left_s(deadline_s))
            data = connection.recv(_READ_BYTES)
            received_bytes += len(data)
            if received_bytes > MAX_REPLY_BYTES:
                raise oversized_reply()
            if not data and not self._ends_at_close():
                raise ConnectionError("it was closed before the reply ended")
            self._complete = not data
            self._parser.feed_data(data)
        # The parser refers back to us, and that cycle would keep the body until a collection.
        del self._parser

    def _ends_at_close(self) -> bool:
        """Whether the reply states no length, so that closing the connection is how the server ends it."""
        if self.status_code == 0:
            return False
        names = {name.lower() for name, _ in self.headers}
        return names.isdisjoint({b"content-length", b"transfer-encoding"})

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.status_code = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self.chunks.append(body)

    def on_message_complete(self) -> None:
        # The real reply follows an informational one, such as 100 Continue.
        self._complete = self.status_code >= 200
