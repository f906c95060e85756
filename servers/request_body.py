"""Reads a request's body into one writable buffer, of which the observation's arrays are views."""

import weakref

import numpy as np
from starlette.types import Receive

from vlaprof.protocols.protocol import MAX_REQUEST_BYTES
from vlaprof.servers.replies import RefusedError


class BodyReader:
    """Uses the last request's memory again if nothing refers to it, since fresh memory costs a page fault per 4 KiB."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._last_buffer: weakref.ref[np.ndarray] | None = None

    async def read(self, headers: dict[bytes, bytes], receive: Receive) -> memoryview:
        body = self._unused_buffer(_content_length(headers))
        filled_bytes = 0
        while filled_bytes < len(body):
            filled_bytes += await _receive_into(body[filled_bytes:], receive)
        return body

    def _unused_buffer(self, size_bytes: int) -> memoryview:
        in_use = self._last_buffer is not None and self._last_buffer() is not None
        if in_use or self._memory.size != size_bytes:
            self._memory = np.empty(size_bytes, np.uint8)
        # Whatever is made from the memoryview keeps `buffer` alive, be it a slice, an array or a tensor.
        buffer = self._memory.view()
        self._last_buffer = weakref.ref(buffer)
        return buffer.data


async def _receive_into(space: memoryview, receive: Receive) -> int:
    """Returns the number of bytes. The chunk is freed on return, so that the next one can use its memory."""
    event = await receive()
    if event["type"] == "http.disconnect":
        raise RefusedError(400, "The request ended early.")
    chunk = event["body"]
    space[: len(chunk)] = chunk
    return len(chunk)


def _content_length(headers: dict[bytes, bytes]) -> int:
    if b"content-length" not in headers or b"transfer-encoding" in headers:
        raise RefusedError(411, "A request needs a Content-Length.")
    size_bytes = int(headers[b"content-length"])
    if size_bytes > MAX_REQUEST_BYTES:
        limit_mib = MAX_REQUEST_BYTES // 2**20
        raise RefusedError(413, f"The request has {size_bytes} bytes, and the limit is {limit_mib} MiB.")
    return size_bytes
