"""One kept-alive HTTP connection."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import httpx

from vlaprof.loadgen.client import MAX_REPLY_BYTES, oversized_reply
from vlaprof.loadgen.transport import DirectTransport, Parts
from vlaprof.protocols.errors import ConnectionLostError, NoReplyError, PolicyError


@dataclass(frozen=True)
class HttpReply:
    headers: httpx.Headers
    body: bytes


class HttpConnection:
    """Calls an httpx transport directly: a client's proxies, cookies and redirects are neither wanted nor free."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        secure = base_url.startswith("https:")
        self._transport = (
            httpx.HTTPTransport(limits=httpx.Limits(keepalive_expiry=None)) if secure else DirectTransport()
        )
        self._prepared = lru_cache(maxsize=8)(self._prepare)

    def request(
        self,
        method: str,
        path: str,
        timeout_s: float,
        parts: Sequence[bytes | memoryview] = (),
        headers: Mapping[str, str] | None = None,
    ) -> HttpReply:
        request = self._prepared(method, path, timeout_s, sum(map(len, parts)), tuple((headers or {}).items()))
        request.stream = Parts(parts)
        try:
            response = self._transport.handle_request(request)
            body = _read(response)
        except httpx.TimeoutException as error:
            raise NoReplyError(f"No reply came within {timeout_s:.4g} s.") from error
        except httpx.TransportError as error:
            raise ConnectionLostError(f"The connection to the server failed: {error}.") from error
        if response.status_code != 200:
            raise PolicyError(_error_message(response.status_code, body))
        return HttpReply(response.headers, body)

    def _prepare(
        self, method: str, path: str, timeout_s: float, size: int, headers: tuple[tuple[str, str], ...]
    ) -> httpx.Request:
        url = httpx.URL(self._base_url + path)
        return httpx.Request(
            method,
            url,
            headers=[("host", url.netloc.decode()), ("content-length", str(size)), *headers],
            stream=Parts(()),
            extensions={"timeout": dict.fromkeys(("connect", "read", "write", "pool"), timeout_s)},
        )

    def close(self) -> None:
        self._transport.close()


def _read(response: httpx.Response) -> bytes:
    chunks, size = [], 0
    try:
        for chunk in cast(httpx.SyncByteStream, response.stream):
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise oversized_reply()
            chunks.append(chunk)
    finally:
        response.close()
    return b"".join(chunks)


def _error_message(status_code: int, body: bytes) -> str:
    try:
        return str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):
        return f"The server answered HTTP {status_code}: {body[:300].decode(errors='replace')}"
