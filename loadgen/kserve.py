"""The client for the Open Inference Protocol (KServe v2)."""

import math
from collections.abc import Mapping

import numpy as np

from vlaprof.common.errors import PolicyError, quoted
from vlaprof.common.messages import message
from vlaprof.loadgen.client import Reply
from vlaprof.loadgen.http import HttpConnection
from vlaprof.protocols import wire
from vlaprof.protocols.observation import Observation

_ASK_FOR_BINARY = {"parameters": {"binary_data_output": True}}


class KServeClient:
    def __init__(
        self,
        connection: HttpConnection,
        model_path: str = wire.MODEL_PATH,
        output: str | None = None,
        binary: bool = True,
    ) -> None:
        self._connection = connection
        self._model_path = model_path
        self._output = output
        self._binary = binary

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        return self.send(wire.observation_tensors(observation), timeout_s)

    def send(self, tensors: Mapping[str, wire.Tensor], timeout_s: float) -> Reply:
        if self._binary:
            parts = wire.encode("inputs", tensors, _ASK_FOR_BINARY)
            headers = {"content-type": "application/octet-stream", wire.HEADER_LENGTH: str(len(parts[0]))}
        else:
            parts = wire.encode("inputs", tensors, {}, binary=False)
            headers = {"content-type": "application/json"}
        reply = self._connection.request("POST", f"{self._model_path}/infer", timeout_s, parts, headers)
        try:
            decoded = wire.decode("outputs", memoryview(reply.body), reply.headers.get(wire.HEADER_LENGTH))
        except wire.WireError as error:
            body = quoted(reply.body.decode(errors="replace"))
            raise PolicyError(
                message("The server's reply is not valid ({why}): {body}", why=error, body=body)
            ) from error
        stage_ms, cuda_stage_ms = _stage_times_ms(decoded.header.get("parameters"))
        return Reply(
            actions=self._actions(decoded.tensors),
            request_bytes=sum(map(len, parts)),
            stage_ms=stage_ms,
            cuda_stage_ms=cuda_stage_ms,
        )

    def reset(self, timeout_s: float) -> None:
        self._connection.request("POST", f"{self._model_path}/reset", timeout_s)

    def _actions(self, outputs: dict[str, wire.Tensor]) -> np.ndarray:
        if self._output:
            candidates = [self._output]
        elif len(outputs) == 1:
            candidates = list(outputs)
        else:
            candidates = ["actions", "action"]
        for name in candidates:
            actions = outputs.get(name)
            if isinstance(actions, np.ndarray):
                return actions
        raise PolicyError(
            message(
                "The server's outputs are {names}. Name the actions: {--option} output=NAME.", names=list(outputs)[:20]
            )
        )


def _stage_times_ms(parameters: object) -> tuple[dict[str, float], dict[str, float]]:
    """Returns the stages' times by the server's clock, and their times between CUDA events."""
    if not isinstance(parameters, dict):
        return {}, {}
    stage_ms = {}
    cuda_stage_ms = {}
    for key, value in parameters.items():
        if not isinstance(value, int | float) or not math.isfinite(value):
            continue
        if key.endswith("_cuda_ms"):
            cuda_stage_ms[key.removesuffix("_cuda_ms")] = value
        elif key.endswith("_ms"):
            stage_ms[key.removesuffix("_ms")] = value
    return stage_ms, cuda_stage_ms
