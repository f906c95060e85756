"""openpi: pi0, pi0-FAST and pi0.5. LingBot-VLA and starVLA took its framing."""

from typing import Any

from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import MessageApi, Template, camera_slots, entry, optional, server_error, simple_values
from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.websocket import WebSocket
from vlaprof.protocols.control import Description
from vlaprof.protocols.errors import NoReplyError, WrongApiError
from vlaprof.protocols.protocol import Protocol


class OpenPi(MessageApi):
    preset = "openpi-aloha"
    codec = codecs.OPENPI

    def connect(self, timeout_s: float) -> Greeting:
        channel = self.use(WebSocket(self.endpoint, timeout_s))
        try:
            self.metadata = self.decode(channel.receive(timeout_s))
        except NoReplyError as error:
            raise WrongApiError("The server sent no metadata when the connection opened.") from error
        return Greeting(Description(details=simple_values(self.metadata)))

    def decode(self, payload: bytes | str) -> Any:
        if isinstance(payload, str):
            raise server_error(payload)
        return super().decode(payload)

    def default_layout(self, protocol: Protocol) -> Template:
        images = camera_slots(protocol, ("cam_high", "cam_left_wrist", "cam_right_wrist", "cam_low"), "chw")
        return {"images": images, "state": "$state", "prompt": "$instruction"}

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        # Not `policy_timing`, whose clock stops before the actions have left the device.
        return entry(reply, "actions"), optional(reply, "server_timing", "infer_ms")
