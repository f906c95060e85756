"""Serves the WebSocket clients of openpi. Only `host --api openpi` imports this, since it needs msgpack."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import msgpack
import numpy as np
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from vlaprof import __version__
from vlaprof.common.errors import InputError, PolicyError, printable
from vlaprof.protocols.control import ServerSpec, resolve
from vlaprof.protocols.layout_reader import LayoutReader
from vlaprof.protocols.message_values import MessageError
from vlaprof.protocols.name_reader import NameReader
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import MAX_REQUEST_BYTES
from vlaprof.servers.metrics import ServerMetrics
from vlaprof.servers.replies import RefusedError, error_reply, log, require_ready
from vlaprof.servers.runner import STAGES, Inference, PolicyRunner
from vlaprof.servers.worker import Worker

_MESSAGE_TOO_BIG = 1009
_INTERNAL_ERROR = 1011
_ABOUT_LAYOUTS = (
    "For other keys, start the server with a protocol whose layout has them, such as openpi-droid or openpi-libero."
)
_GREETING_KEYS = {"cameras", "state_dim", "state", "arrays", "history", "layout"}


class OpenPiRoute:
    def __init__(
        self,
        spec: ServerSpec,
        runner: PolicyRunner,
        worker: Worker,
        metrics: ServerMetrics,
        is_warming_up: Callable[[], bool],
    ) -> None:
        self._spec = spec
        self._runner = runner
        self._worker = worker
        self._metrics = metrics
        self._is_warming_up = is_warming_up
        self._clients = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                await self._wait_until_ready()
                await self._serve(socket)
            except (RefusedError, PolicyError, InputError) as error:
                await self._end_with(error, socket)

    async def _wait_until_ready(self) -> None:
        """openpi's client waits for the greeting for as long as it takes, and would give up on a refusal."""
        while not self._runner.status.error and (self._runner.status.state == "loading" or self._is_warming_up()):
            await asyncio.sleep(0.05)
        require_ready(self._runner.status)

    async def _serve(self, socket: WebSocket) -> None:
        self._clients += 1
        try:
            # The API has no reset, so a connection begins an episode, unless that would upset another robot's.
            if self._clients == 1:
                await self._worker.call(self._runner.reset)
            await socket.send_bytes(self._greeting())
            while True:
                await self._answer_one(socket)
        finally:
            self._clients -= 1

    async def _answer_one(self, socket: WebSocket) -> None:
        event = await socket.receive()
        started_s = time.perf_counter()
        if event["type"] == "websocket.disconnect":
            if event.get("code") == _MESSAGE_TOO_BIG:
                self._metrics.count_error(413)
                log(f"A client's observation was above the limit of {MAX_REQUEST_BYTES // 2**20} MiB.")
            raise WebSocketDisconnect
        observation = self._read(event.get("bytes"))
        inference = await self._worker.call(partial(self._runner.infer, observation, time.perf_counter()))
        await socket.send_bytes(_actions_message(inference))
        self._metrics.count_request(time.perf_counter() - started_s, inference.timings_ms)

    async def _end_with(self, error: RefusedError | PolicyError | InputError, socket: WebSocket) -> None:
        """As openpi's server does, it sends the cause as text and closes. The client raises that text."""
        if isinstance(error, InputError):
            error = RefusedError(503, str(error))
        self._metrics.count_error(error_reply(error).status_code)
        log(f"An openpi client got no actions. {error}")
        await socket.send_text(printable(str(error)))
        await socket.close(_INTERNAL_ERROR, "The previous frame has the cause.")

    @cached_property
    def _reader(self) -> LayoutReader | NameReader:
        resolved = resolve(self._spec.protocol, self._runner.status.description, self._spec.default_inputs)
        if resolved.protocol.layout is None:
            return NameReader(resolved, instruction_key="prompt", advice=_ABOUT_LAYOUTS)
        return LayoutReader(resolved)

    def _greeting(self) -> bytes:
        protocol = self._reader.protocol.model_dump(mode="json", include=_GREETING_KEYS, exclude_none=True)
        greeting = {"server": "vlaprof", "version": __version__, "expects": self._reader.expected()}
        packed: bytes = msgpack.packb({**greeting, "protocol": protocol})
        return packed

    def _read(self, payload: bytes | None) -> Observation:
        if payload is None:
            raise RefusedError(400, "The message is text. An openpi client sends msgpack, in a binary frame.")
        try:
            message = msgpack.unpackb(payload, object_hook=_unpack_array)
        except (ValueError, TypeError, KeyError, OverflowError, SyntaxError, msgpack.UnpackException) as error:
            cause = str(error)[:200] or type(error).__name__
            raise RefusedError(400, f"The message is not msgpack with openpi's arrays ({cause}).") from error
        try:
            return self._reader.read(message)
        except MessageError as error:
            raise RefusedError(400, str(error)) from error


def _unpack_array(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"nd" in fields:
        raise ValueError("its arrays are those of the msgpack-numpy package; use openpi_client.msgpack_numpy")
    if b"__ndarray__" not in fields:
        return fields
    dtype = np.dtype(str(fields[b"dtype"]))
    if dtype.kind not in "biufSU":
        raise ValueError(f"an array has the type {dtype}")
    array = np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])
    is_one_text = dtype.kind in "SU" and array.size == 1
    return array.item() if is_one_text else array


def _actions_message(inference: Inference) -> bytes:
    # The clients take the first axis for time.
    actions = np.atleast_2d(inference.actions)
    while actions.ndim > 2 and len(actions) == 1:
        actions = actions[0]
    array = {b"__ndarray__": True, b"data": actions.tobytes(), b"dtype": actions.dtype.str, b"shape": actions.shape}
    timings_ms = inference.timings_ms
    packed: bytes = msgpack.packb(
        {
            "actions": array,
            "server_timing": {"infer_ms": sum(timings_ms[f"{stage}_ms"] for stage in STAGES), **timings_ms},
            "policy_timing": {"infer_ms": timings_ms.get("model_cuda_ms", timings_ms["model_ms"])},
        }
    )
    return packed
