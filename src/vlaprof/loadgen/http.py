"""One kept-alive HTTP connection."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import httpx

from vlaprof.loadgen.client import MAX_REPLY_BYTES
from vlaprof.protocols.errors import ConnectionLostError, NoReplyError, PolicyError


@dataclass(frozen=True)
class HttpReply:
    headers: httpx.Headers
    body: bytes


class _Parts(httpx.SyncByteStream):
    def __init__(self, parts: Sequence[bytes | memoryview]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[bytes]:
        return iter(cast(Sequence[bytes], self._parts))


class HttpConnection:
    """Uses httpx's transport directly, which has no proxies, cookies, redirects or retries to pay for."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        self._transport = httpx.HTTPTransport(limits=httpx.Limits(max_connections=1, keepalive_expiry=None))
        self._urls: dict[str, httpx.URL] = {}

    def request(
        self,
        method: str,
        path: str,
        timeout_s: float,
        parts: Sequence[bytes | memoryview] = (),
        headers: Mapping[str, str] | None = None,
    ) -> HttpReply:
        url = self._urls.get(path) or self._urls.setdefault(path, httpx.URL(self._base_url + path))
        request = httpx.Request(
            method,
            url,
            headers={
                "host": url.netloc.decode(),
                "content-length": str(sum(map(len, parts))),
                **(headers or {}),
            },
            stream=_Parts(parts),
            extensions={"timeout": dict.fromkeys(("connect", "read", "write", "pool"), timeout_s)},
        )
        try:
            response = self._transport.handle_request(request)
            body = _read(response)
        except httpx.TimeoutException as error:
            raise NoReplyError(f"No reply came within {timeout_s:.4g} s.") from error
        except httpx.TransportError as error:
            raise ConnectionLostError(f"The connection to the server failed: {error}") from error
        if response.status_code != 200:
            raise PolicyError(_error_message(response.status_code, body))
        return HttpReply(response.headers, body)

    def close(self) -> None:
        self._transport.close()


def _read(response: httpx.Response) -> bytes:
    chunks, size = [], 0
    try:
        for chunk in cast(httpx.SyncByteStream, response.stream):
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise PolicyError(f"The reply is larger than {MAX_REPLY_BYTES // 2**20} MiB. Return actions only.")
            chunks.append(chunk)
    finally:
        response.close()
    return b"".join(chunks)


def _error_message(status_code: int, body: bytes) -> str:
    try:
        return str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):
        return f"The server answered HTTP {status_code}: {body[:300].decode(errors='replace')}"
