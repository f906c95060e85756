"""The inference route, as plain ASGI: whatever it costs is part of L95."""

import asyncio
import json
import re
import sys
import time
from functools import partial
from typing import Any

import numpy as np
from starlette.types import Receive, Scope, Send

from vlaprof.common.errors import PolicyError
from vlaprof.protocols import wire
from vlaprof.protocols.control import Description
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import MAX_REQUEST_BYTES, describe_cameras
from vlaprof.servers.metrics import ServerMetrics
from vlaprof.servers.runner import PolicyRunner
from vlaprof.servers.worker import Worker

_HEADER_LENGTH = wire.HEADER_LENGTH.encode()
_OWN_HEAD = re.compile(rb"(POST %s .*?content-length: )(\d+)(.*?\r\n\r\n)" % wire.INFER_PATH.encode(), re.DOTALL)
_JSON = [(b"content-type", b"application/json")]


class RefusedError(Exception):
    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


class _Buffers:
    """A fresh buffer costs a page fault for every 4 KiB, so the last is used again unless the policy kept it."""

    def __init__(self) -> None:
        self._last = np.empty(0, np.uint8)
        self._references_when_free = sys.getrefcount(self._last)

    def take(self, size: int) -> memoryview:
        if self._last.size != size or sys.getrefcount(self._last) > self._references_when_free:
            self._last = np.empty(size, np.uint8)
        return self._last.data


_direct_bodies: dict[Any, memoryview] = {}
"""By the client's address."""


def with_direct_bodies(protocol: Any) -> Any:
    """Uvicorn copies a body four times. For our own client, this reads an observation straight into its buffer."""
    buffers = _Buffers()

    class Direct(protocol, asyncio.BufferedProtocol):  # type: ignore[misc]
        scratch, body, filled, head = memoryview(bytearray(4096)), memoryview(b""), 0, b""

        def get_buffer(self, _: int) -> memoryview:
            return self.body[self.filled :] if self.head else self.scratch

        def buffer_updated(self, size: int) -> None:
            if self.head:
                self.filled += size
            elif (head := _OWN_HEAD.match(data := bytes(self.scratch[:size]))) and size - head.end() <= int(
                head[2]
            ) <= MAX_REQUEST_BYTES:
                self.head, self.body, self.filled = (
                    head[1] + b"0" + head[3],
                    buffers.take(int(head[2])),
                    size - head.end(),
                )
                self.body[: self.filled] = data[head.end() :]
            else:
                self.data_received(data)
            if self.head and self.filled == len(self.body):
                _direct_bodies[self.client], head_alone = self.body, self.head
                self.head, self.body = b"", memoryview(b"")
                self.data_received(head_alone)

    return Direct


class InferRoute:
    def __init__(self, runner: PolicyRunner, worker: Worker, metrics: ServerMetrics) -> None:
        self._runner, self._worker, self._metrics = runner, worker, metrics
        self._buffers = _Buffers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_s = time.perf_counter()
        try:
            headers, body, timings = await self._answer(
                dict(scope["headers"]), receive, _direct_bodies.pop(scope["client"], None)
            )
        except (RefusedError, wire.WireError, PolicyError) as error:
            status_code = 500 if isinstance(error, PolicyError) else getattr(error, "status_code", 400)
            self._metrics.count_error(status_code)
            await send_error(send, status_code, str(error))
        else:
            await _send(send, 200, headers, body)
            self._metrics.count_request(time.perf_counter() - started_s, timings)

    async def _answer(
        self, headers: dict[bytes, bytes], receive: Receive, direct_body: memoryview | None
    ) -> tuple[list[tuple[bytes, bytes]], bytes, dict[str, float]]:
        body = direct_body or await _read_body(headers, receive, self._buffers)
        status = self._runner.status
        if status.state != "ready":
            raise RefusedError(503, str(status.error.message) if status.error else "The policy is still loading.")
        request = wire.decode("inputs", body, headers.get(_HEADER_LENGTH))
        observation = wire.observation_from(request.tensors, self._runner.exact_inputs)
        if not self._runner.exact_inputs:
            _check_inputs(observation, status.description)
        binary = _wants_binary(request.header)
        actions, timings = await self._worker.call(partial(self._runner.infer, observation, time.perf_counter()))
        if not binary and not np.isfinite(actions).all():
            raise PolicyError("The policy returned NaN or infinity, which JSON cannot carry.")
        header = {"model_name": wire.MODEL_NAME, "parameters": timings}
        if "id" in request.header:
            header["id"] = str(request.header["id"])
        parts = wire.encode("outputs", {"actions": actions}, header, binary=binary)
        binary_headers = [
            (b"content-type", b"application/octet-stream"),
            (_HEADER_LENGTH, b"%d" % len(parts[0])),
        ]
        return binary_headers if binary else _JSON, b"".join(parts), timings


async def _read_body(headers: dict[bytes, bytes], receive: Receive, buffers: _Buffers) -> memoryview:
    if b"content-length" not in headers or b"transfer-encoding" in headers:
        raise RefusedError(411, "A request needs a Content-Length.")
    size = int(headers[b"content-length"])
    if size > MAX_REQUEST_BYTES:
        raise RefusedError(413, f"The request has {size} bytes, and the limit is {MAX_REQUEST_BYTES // 2**20} MiB.")
    body, filled = buffers.take(size), 0
    while filled < size:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise RefusedError(400, "The request ended early.")
        body[filled : filled + len(event["body"])] = event["body"]
        filled += len(event["body"])
    return body


def _check_inputs(observation: Observation, description: Description) -> None:
    """Many policies take inputs of the wrong size without complaint, and answer faster."""
    if description.cameras is not None:
        sent = {name: image.shape[:2] for name, image in observation["images"].items()}
        if sent != {name: (size.height, size.width) for name, size in description.cameras.items()}:
            raise RefusedError(400, f"The policy's cameras are: {describe_cameras(description.cameras)}.")
    if description.state_dim not in (None, observation["state"].size):
        raise RefusedError(400, f"The policy's state has {description.state_dim} values.")


def _wants_binary(header: dict[str, Any]) -> bool:
    try:
        binary = header.get("parameters", {}).get("binary_data_output", False)
        for output in header.get("outputs", []):
            if output["name"] != "actions":
                raise RefusedError(400, "The only output is 'actions'.")
            binary = output.get("parameters", {}).get("binary_data", binary)
    except (AttributeError, KeyError, TypeError) as error:
        raise RefusedError(400, "The request's 'outputs' or 'parameters' are malformed.") from error
    return bool(binary)


async def send_error(send: Send, status_code: int, message: str) -> None:
    await _send(send, status_code, _JSON, json.dumps({"error": message}).encode())


async def _send(send: Send, status_code: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status_code, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})
