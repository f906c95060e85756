"""The server's HTTP replies, and the one that each type of error gets."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.types import Send

from vlaprof.common.errors import ErrorReport, PolicyError, printable
from vlaprof.protocols import wire
from vlaprof.protocols.control import Status

JSON_HEADERS = ((b"content-type", b"application/json"),)


class RefusedError(Exception):
    """The request was not passed to the policy."""

    def __init__(self, status_code: int, text: str) -> None:
        super().__init__(text)
        self.status_code = status_code


class LoadFailedError(RefusedError):
    def __init__(self, report: ErrorReport) -> None:
        super().__init__(503, str(report.message))
        self.report = report


@dataclass(frozen=True)
class Reply:
    """It is sent through ASGI directly, which costs less than a Starlette response."""

    status_code: int
    headers: Sequence[tuple[bytes, bytes]]
    body: bytes

    async def send(self, send: Send) -> None:
        headers = [*self.headers, (b"content-length", b"%d" % len(self.body))]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


def log(text: str) -> None:
    """For whoever started the server."""
    print(printable(text), file=sys.stderr, flush=True)


def require_ready(status: Status) -> None:
    if status.error:
        raise LoadFailedError(status.error)
    if status.state != "ready":
        raise RefusedError(503, "The policy is still loading.")


def error_reply(error: RefusedError | PolicyError) -> Reply:
    if isinstance(error, PolicyError):
        return _reply_with_report(500, ErrorReport.of(error))
    if isinstance(error, LoadFailedError):
        return _reply_with_report(error.status_code, error.report)
    return Reply(error.status_code, JSON_HEADERS, json.dumps({"error": str(error)}).encode())


def _reply_with_report(status_code: int, report: ErrorReport) -> Reply:
    body = {"error": str(report.message), wire.ERROR_REPORT_KEY: report.model_dump(mode="json")}
    return Reply(status_code, JSON_HEADERS, json.dumps(body).encode())
