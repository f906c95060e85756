"""OpenVLA and OpenVLA-OFT."""

from typing import Any

from vlaprof.common.errors import PolicyError, quoted
from vlaprof.common.messages import message
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Answer, MessageApi, Template, camera_slots
from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.endpoint import Endpoint
from vlaprof.loadgen.http import HttpConnection
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import load_protocol

_OFT_PORT = 8777


class _ActRoute:
    def __init__(self, endpoint: Endpoint) -> None:
        self._connection = HttpConnection(endpoint.origin, endpoint.authorization("Bearer"))
        self._path = f"{endpoint.path.removesuffix('/act')}/act{endpoint.query}"

    def exchange(self, payload: bytes | str, timeout_s: float) -> bytes:
        body = payload.encode() if isinstance(payload, str) else payload
        headers = {"content-type": "application/json"}
        return self._connection.request("POST", self._path, timeout_s, [body], headers).body

    def close(self) -> None:
        self._connection.close()


class OpenVla(MessageApi):
    schemes = ("http", "https")
    preset = "openvla-libero"
    option_names = ("unnorm_key",)
    codec = codecs.JSON

    def connect(self, timeout_s: float) -> Greeting:
        self.endpoint.connect(timeout_s).close()
        self.use(_ActRoute(self.endpoint))
        return Greeting()

    def default_inputs(self) -> Protocol:
        """Neither server says which it is, but their ports differ. OFT's takes three images unless told."""
        return load_protocol("oft-aloha" if self.endpoint.port == _OFT_PORT else self.preset)

    def default_layout(self, protocol: Protocol) -> Template:
        cameras = list(protocol.cameras or {})
        is_oft = len(cameras) != 1 or bool(protocol.state_dim) or cameras == ["full_image"]
        if not is_oft:
            return {"image": f"$image {cameras[0]}", "instruction": "$instruction"}
        if len(cameras) == 2:
            layout = camera_slots(protocol, ("full_image", "wrist_image"))
        else:
            layout = camera_slots(protocol, ("full_image", "left_wrist_image", "right_wrist_image"))
        if protocol.state_dim:
            layout["state"] = "$state"
        layout["instruction"] = "$instruction"
        return layout

    def envelope(self, observation: dict[str, Any]) -> Any:
        return {**observation, **self.options}

    def read_reply(self, reply: Any) -> Answer:
        if isinstance(reply, str):
            raise PolicyError(
                message(
                    'The server answered "{reply}", and only its own log says why. If no request worked, '
                    "OpenVLA may need {--option} unnorm_key=KEY, and OFT {--protocol} oft-libero or oft-aloha.",
                    reply=quoted(reply),
                )
            )
        if isinstance(reply, dict) and "action" in reply:
            return Answer(reply["action"])
        return Answer(reply)
