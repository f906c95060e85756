"""The client for the Open Inference Protocol (KServe v2)."""

from vlaprof.loadgen.client import Reply
from vlaprof.loadgen.http import HttpConnection
from vlaprof.protocols import wire
from vlaprof.protocols.errors import PolicyError
from vlaprof.protocols.observation import Observation

_ASK_FOR_BINARY = {"parameters": {"binary_data_output": True}}


class KServeClient:
    def __init__(self, connection: HttpConnection) -> None:
        self._connection = connection

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        parts = wire.encode("inputs", wire.observation_tensors(observation), _ASK_FOR_BINARY)
        headers = {wire.HEADER_LENGTH: str(len(parts[0]))}
        reply = self._connection.request("POST", wire.INFER_PATH, timeout_s, parts, headers)
        try:
            message = wire.decode("outputs", memoryview(reply.body), reply.headers.get(wire.HEADER_LENGTH))
        except wire.WireError as error:
            raise PolicyError(f"The server's reply is not valid: {error}.") from error
        actions = message.tensors.get("actions")
        if actions is None or isinstance(actions, str):
            raise PolicyError("The server's reply has no numeric output 'actions'.")
        stage_ms, cuda_stage_ms = {}, {}
        for key, value in message.header.get("parameters", {}).items():
            if key.endswith("_cuda_ms"):
                cuda_stage_ms[key.removesuffix("_cuda_ms")] = value
            elif key.endswith("_ms"):
                stage_ms[key.removesuffix("_ms")] = value
        return Reply(actions, sum(map(len, parts)), stage_ms, cuda_stage_ms)

    def reset(self, timeout_s: float) -> None:
        self._connection.request("POST", wire.RESET_PATH, timeout_s)
