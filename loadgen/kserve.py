"""The client for the Open Inference Protocol (KServe v2)."""

import math
from collections.abc import Mapping

import numpy as np

from vlaprof.common.errors import PolicyError, shortened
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
        self._connection, self._model_path, self._output, self._binary = connection, model_path, output, binary

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        return self.send(wire.observation_tensors(observation), timeout_s)

    def send(self, tensors: Mapping[str, wire.Tensor], timeout_s: float) -> Reply:
        parts = wire.encode("inputs", tensors, _ASK_FOR_BINARY if self._binary else {}, binary=self._binary)
        headers = {"content-type": "application/json"}
        if self._binary:
            headers = {"content-type": "application/octet-stream", wire.HEADER_LENGTH: str(len(parts[0]))}
        reply = self._connection.request("POST", f"{self._model_path}/infer", timeout_s, parts, headers)
        try:
            message = wire.decode("outputs", memoryview(reply.body), reply.headers.get(wire.HEADER_LENGTH))
        except wire.WireError as error:
            raise PolicyError(
                f"The server's reply is not valid ({error}): {shortened(reply.body.decode(errors='replace'))}"
            ) from error
        return Reply(self._actions(message.tensors), sum(map(len, parts)), *_stages(message.header.get("parameters")))

    def reset(self, timeout_s: float) -> None:
        self._connection.request("POST", f"{self._model_path}/reset", timeout_s)

    def _actions(self, outputs: dict[str, wire.Tensor]) -> np.ndarray:
        for name in [self._output] if self._output else list(outputs) if len(outputs) == 1 else ["actions", "action"]:
            if isinstance(actions := outputs.get(name), np.ndarray):
                return actions
        raise PolicyError(f"The server's outputs are {list(outputs)[:20]}. Name the actions: --option output=NAME.")


def _stages(parameters: object) -> tuple[dict[str, float], dict[str, float]]:
    stage_ms, cuda_stage_ms = {}, {}
    for key, value in parameters.items() if isinstance(parameters, dict) else ():
        if isinstance(value, int | float) and math.isfinite(value):
            if key.endswith("_cuda_ms"):
                cuda_stage_ms[key.removesuffix("_cuda_ms")] = value
            elif key.endswith("_ms"):
                stage_ms[key.removesuffix("_ms")] = value
    return stage_ms, cuda_stage_ms
