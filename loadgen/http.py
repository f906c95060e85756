"""One kept-alive HTTP connection."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import httpx

from vlaprof.common.errors import ConnectionLostError, NoReplyError, PolicyError, WrongApiError, shortened
from vlaprof.loadgen.client import MAX_REPLY_BYTES, oversized_reply
from vlaprof.loadgen.endpoint import TOKEN_VARIABLE
from vlaprof.loadgen.transport import DirectTransport, Parts


@dataclass(frozen=True)
class HttpReply:
    headers: httpx.Headers
    body: bytes


class HttpStatusError(PolicyError):
    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


class HttpConnection:
    """Calls an httpx transport directly: a client's proxies, cookies and redirects are neither wanted nor free."""

    def __init__(self, base_url: str, headers: Mapping[str, str] | None = None) -> None:
        self._base_url, self._headers = base_url, headers or {}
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
        except httpx.RemoteProtocolError as error:
            raise WrongApiError(f"The server does not answer in HTTP ({error}).") from error
        except httpx.TransportError as error:
            raise ConnectionLostError(f"The connection to the server failed: {error}.") from error
        if response.status_code != 200:
            raise _refusal(response.status_code, body)
        return HttpReply(response.headers, body)

    def _prepare(
        self, method: str, path: str, timeout_s: float, size: int, headers: tuple[tuple[str, str], ...]
    ) -> httpx.Request:
        url = httpx.URL(self._base_url + path)
        return httpx.Request(
            method,
            url,
            headers=[("host", url.netloc.decode()), ("content-length", str(size)), *self._headers.items(), *headers],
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


def _refusal(status_code: int, body: bytes) -> PolicyError:
    with suppress(ValueError, KeyError, TypeError):
        if status_code not in (401, 403):
            return HttpStatusError(status_code, shortened(str(json.loads(body)["error"])))
    message = f"The server answered HTTP {status_code}: {shortened(body.decode(errors='replace'))}"
    if status_code in (401, 403):
        return PolicyError(f"{message} If it wants a token, set {TOKEN_VARIABLE}.")
    return WrongApiError(message) if status_code in (404, 405, 426) else HttpStatusError(status_code, message)
