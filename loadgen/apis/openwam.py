"""OpenWAM. It runs its model on one request in 32, and answers the rest from a buffer."""

from typing import Any

from vlaprof.common.errors import PolicyError, WrongApiError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Answer, MessageApi, Template, camera_slots
from vlaprof.loadgen.apis.replies import (
    entry,
    server_error,
    simple_values,
)
from vlaprof.loadgen.channels import WebSocket
from vlaprof.loadgen.client import Greeting
from vlaprof.protocols.control import Description
from vlaprof.protocols.protocol import Protocol


class OpenWam(MessageApi):
    default_port = 8848
    preset = "openwam"
    codec = codecs.JSON

    def connect(self, timeout_s: float) -> Greeting:
        self.use(WebSocket(self.endpoint, timeout_s))
        pong = _of_type("pong", self.call({"type": "ping"}, timeout_s))
        return Greeting(Description(details=simple_values(pong)), can_reset=True, verifies_its_resets=True)

    def reset(self, timeout_s: float) -> None:
        _of_type("reset_ack", self.call({"type": "reset"}, timeout_s))

    def default_layout(self, protocol: Protocol) -> Template:
        images = camera_slots(protocol, ("head_camera", "left_wrist_camera", "right_wrist_camera"), "png")
        layout: Template = {"images": images, "prompt": "$instruction"}
        if protocol.state_dim:
            layout["state"] = "$state list"
        return layout

    def envelope(self, observation: dict[str, Any]) -> Any:
        return {**observation, "type": "obs"}

    def read_reply(self, reply: Any) -> Answer:
        step = _of_type("action", reply).get("step", 1)
        if step != 1:
            raise PolicyError(
                f"The reply to a request just after a reset is the server's step {step}, so it came from the action "
                "buffer. Disconnect the server's other clients, which share that buffer."
            )
        return Answer(entry(reply, "action"), reply.get("latency_ms"))


def _of_type(expected: str, reply: Any) -> Any:
    found = entry(reply, "type")
    if found == "error":
        raise server_error(reply)
    if found != expected:
        raise WrongApiError(f"The server answered with '{str(found)[:40]}', not '{expected}'.")
    return reply
