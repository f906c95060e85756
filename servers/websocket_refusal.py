"""Tells a WebSocket client that this server was not started for it, with no need of a WebSocket library.

openpi's client shows only the number of an HTTP error, but the whole reason for which a WebSocket was closed.
"""

import asyncio
import base64
import hashlib
import re
import struct
from typing import Any, cast

from vlaprof.servers.replies import log

# A close frame has room for 123 bytes of reason.
_REASON = "This server speaks only KServe v2. For openpi's clients, start it with `vlaprof host --api openpi`."
# These three are from RFC 6455.
_HANDSHAKE_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_CLOSE_FRAME = 0x88
_POLICY_VIOLATION = 1008
_LINGER_S = 1.0


class WebSocketRefusal(asyncio.Protocol):
    """uvicorn hands it the connection, and then the whole of the request to upgrade."""

    def __init__(self, **_: Any) -> None:
        self._has_answered = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._has_answered:
            self._transport.close()
            return
        self._has_answered = True
        log(f"A WebSocket client was refused. {_REASON}")
        self._transport.write(_answer_to(data))
        asyncio.get_running_loop().call_later(_LINGER_S, self._transport.close)


def _answer_to(request: bytes) -> bytes:
    key = re.search(rb"^sec-websocket-key: *(\S+)", request, re.IGNORECASE | re.MULTILINE)
    is_from_a_web_page = re.search(rb"^origin:", request, re.IGNORECASE | re.MULTILINE)
    if key is None or is_from_a_web_page:
        return b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
    accept = base64.b64encode(hashlib.sha1(key[1] + _HANDSHAKE_GUID, usedforsecurity=False).digest())
    handshake = (
        b"HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: Upgrade\r\n"
        b"sec-websocket-accept: %s\r\n\r\n" % accept
    )
    reason = _REASON.encode()
    return handshake + struct.pack("!BBH", _CLOSE_FRAME, 2 + len(reason), _POLICY_VIOLATION) + reason
