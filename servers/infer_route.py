"""The inference route. It is plain ASGI and bypasses FastAPI, because whatever it costs is part of L95."""

import time
from functools import partial
from typing import Any

import numpy as np
from starlette.types import Receive, Scope, Send

from vlaprof.common.errors import PolicyError
from vlaprof.protocols import wire
from vlaprof.protocols.control import Description
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import describe_cameras
from vlaprof.servers.metrics import ServerMetrics
from vlaprof.servers.replies import JSON_HEADERS, RefusedError, Reply, error_reply, require_ready
from vlaprof.servers.request_body import BodyReader
from vlaprof.servers.runner import Inference, PolicyRunner
from vlaprof.servers.worker import Worker

_HEADER_LENGTH = wire.HEADER_LENGTH.encode()


class InferRoute:
    def __init__(self, runner: PolicyRunner, worker: Worker, metrics: ServerMetrics) -> None:
        self._runner = runner
        self._worker = worker
        self._metrics = metrics
        self._body_reader = BodyReader()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_s = time.perf_counter()
        try:
            request_header, observation = await self._read_request(dict(scope["headers"]), receive)
            binary = _wants_binary(request_header)
            inference = await self._worker.call(partial(self._runner.infer, observation, time.perf_counter()))
            reply = _actions_reply(inference, request_header, binary=binary)
        except (RefusedError, PolicyError) as error:
            reply = error_reply(error)
            self._metrics.count_error(reply.status_code)
            await reply.send(send)
            return
        await reply.send(send)
        self._metrics.count_request(time.perf_counter() - started_s, inference.timings_ms)

    async def _read_request(self, headers: dict[bytes, bytes], receive: Receive) -> tuple[dict[str, Any], Observation]:
        """Returns the request's JSON header and its observation."""
        body = await self._body_reader.read(headers, receive)
        status = self._runner.status
        require_ready(status)
        try:
            request = wire.decode("inputs", body, headers.get(_HEADER_LENGTH))
            observation = wire.observation_from(request.tensors, self._runner.exact_inputs)
        except wire.WireError as error:
            raise RefusedError(400, str(error)) from error
        if not self._runner.exact_inputs:
            _check_inputs(observation, status.description)
        return request.header, observation


def _check_inputs(observation: Observation, description: Description) -> None:
    """Many policies take inputs of the wrong size without complaint, and answer faster."""
    if description.cameras is not None:
        sent = {name: image.shape[:2] for name, image in observation["images"].items()}
        expected = {name: (camera.height, camera.width) for name, camera in description.cameras.items()}
        if sent != expected:
            raise RefusedError(400, f"The policy's cameras are: {describe_cameras(description.cameras)}.")
    if description.state_dim is not None and description.state_dim != observation["state"].size:
        raise RefusedError(400, f"The policy's state has {description.state_dim} values.")


def _wants_binary(request_header: dict[str, Any]) -> bool:
    try:
        binary = request_header.get("parameters", {}).get("binary_data_output", False)
        for output in request_header.get("outputs", []):
            if output["name"] != "actions":
                raise RefusedError(400, "The only output is 'actions'.")
            binary = output.get("parameters", {}).get("binary_data", binary)
    except (AttributeError, KeyError, TypeError) as error:
        raise RefusedError(400, "The request's 'outputs' or 'parameters' are malformed.") from error
    return bool(binary)


def _actions_reply(inference: Inference, request_header: dict[str, Any], *, binary: bool) -> Reply:
    if not binary and not np.isfinite(inference.actions).all():
        raise PolicyError("The policy returned NaN or infinity, which JSON cannot carry.")
    header = {"model_name": wire.MODEL_NAME, "parameters": inference.timings_ms}
    if "id" in request_header:
        header["id"] = str(request_header["id"])
    parts = wire.encode("outputs", {"actions": inference.actions}, header, binary=binary)
    body = b"".join(parts)
    if not binary:
        return Reply(200, JSON_HEADERS, body)
    headers = [(b"content-type", b"application/octet-stream"), (_HEADER_LENGTH, b"%d" % len(parts[0]))]
    return Reply(200, headers, body)
