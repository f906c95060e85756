"""One kept-alive HTTP connection."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import httpx
from pydantic import ValidationError

from vlaprof.common.errors import (
    ConnectionLostError,
    ErrorReport,
    NoReplyError,
    OutOfMemoryError,
    PolicyError,
    SpeedupError,
    WrongApiError,
    quoted,
)
from vlaprof.common.messages import Message, message
from vlaprof.loadgen.client import MAX_REPLY_BYTES, oversized_reply
from vlaprof.loadgen.endpoint import TOKEN_VARIABLE
from vlaprof.loadgen.transport import DirectTransport, Parts
from vlaprof.protocols.wire import ERROR_REPORT_KEY

# This leaves room for a shortened cause and our advice.
_LONGEST_REPORTED_MESSAGE = 2000


@dataclass(frozen=True)
class HttpReply:
    headers: httpx.Headers
    body: bytes


class HttpStatusError(PolicyError):
    def __init__(self, status_code: int, message: str | Message) -> None:
        super().__init__(message)
        self.status_code = status_code


class HttpConnection:
    """Calls an httpx transport directly: a client's proxies, cookies and redirects are neither wanted nor free."""

    def __init__(
        self, base_url: str, headers: Mapping[str, str] | None = None, transport: httpx.BaseTransport | None = None
    ) -> None:
        self._base_url = base_url
        self._headers = headers or {}
        self._transport = transport or _transport_for(base_url)
        # Parsing the URL and the headers anew would add to every request's time.
        self._cached_request = lru_cache(maxsize=8)(self._build_request)

    def request(
        self,
        method: str,
        path: str,
        timeout_s: float,
        parts: Sequence[bytes | memoryview] = (),
        headers: Mapping[str, str] | None = None,
    ) -> HttpReply:
        size_bytes = sum(map(len, parts))
        header_pairs = tuple(headers.items()) if headers else ()
        request = self._cached_request(method, path, timeout_s, size_bytes, header_pairs)
        request.stream = Parts(parts)
        try:
            response = self._transport.handle_request(request)
            body = _read_body(response)
        except httpx.TimeoutException as error:
            raise NoReplyError(f"No reply came within {timeout_s:.4g} s.") from error
        except httpx.RemoteProtocolError as error:
            raise WrongApiError(f"The server does not answer in HTTP ({error}).") from error
        except httpx.TransportError as error:
            raise ConnectionLostError(f"The connection to the server failed: {error}.") from error
        if response.status_code != 200:
            raise _error_from_reply(response.status_code, body)
        return HttpReply(response.headers, body)

    def _build_request(
        self, method: str, path: str, timeout_s: float, size_bytes: int, headers: tuple[tuple[str, str], ...]
    ) -> httpx.Request:
        url = httpx.URL(self._base_url + path)
        required_headers = [("host", url.netloc.decode()), ("content-length", str(size_bytes))]
        return httpx.Request(
            method,
            url,
            headers=[*required_headers, *self._headers.items(), *headers],
            stream=Parts(()),
            extensions={"timeout": dict.fromkeys(("connect", "read", "write", "pool"), timeout_s)},
        )

    def close(self) -> None:
        self._transport.close()


def _transport_for(base_url: str) -> httpx.BaseTransport:
    if base_url.startswith("https:"):
        return httpx.HTTPTransport(limits=httpx.Limits(keepalive_expiry=None))
    return DirectTransport()


def _read_body(response: httpx.Response) -> bytes:
    chunks = []
    size_bytes = 0
    try:
        for chunk in cast(httpx.SyncByteStream, response.stream):
            size_bytes += len(chunk)
            if size_bytes > MAX_REPLY_BYTES:
                raise oversized_reply()
            chunks.append(chunk)
    finally:
        response.close()
    return b"".join(chunks)


def _error_from_reply(status_code: int, body: bytes) -> PolicyError:
    text = message(
        "The server answered HTTP {code}: {body}", code=status_code, body=quoted(body.decode(errors="replace"))
    )
    if status_code in (401, 403):
        return PolicyError(message("{text} If it wants a token, set {variable}.", text=text, variable=TOKEN_VARIABLE))
    fields = _json_object(body)
    report = _error_report(fields)
    if report is not None:
        return _reported_error(status_code, report)
    if "error" in fields:
        return HttpStatusError(status_code, quoted(str(fields["error"])))
    if status_code in (404, 405, 426):
        return WrongApiError(text)
    return HttpStatusError(status_code, text)


def _json_object(body: bytes) -> dict[str, Any]:
    """The result is empty if the body is anything else."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _error_report(fields: dict[str, Any]) -> ErrorReport | None:
    """Only our own server sends a report, and another release of it may send one that this one cannot read."""
    try:
        return ErrorReport.model_validate(fields.get(ERROR_REPORT_KEY))
    except ValidationError:
        return None


def _reported_error(status_code: int, report: ErrorReport) -> PolicyError:
    text: str | Message = report.message
    if len(str(text)) > _LONGEST_REPORTED_MESSAGE:
        text = quoted(str(text))
    if report.speedup:
        return SpeedupError(text, report.speedup)
    if report.kind == "out_of_memory":
        return OutOfMemoryError(text)
    return HttpStatusError(status_code, text)
