"""XPolicyLab, whose one server has adapters for dozens of models."""

import uuid
from typing import Any

import numpy as np

from vlaprof.common.errors import InputError, WrongApiError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import (
    MessageApi,
    Template,
    camera_slots,
    entry,
    joined,
    optional,
    server_error,
    simple_values,
)
from vlaprof.loadgen.channels import WebSocket
from vlaprof.loadgen.client import Greeting
from vlaprof.protocols.control import Description
from vlaprof.protocols.protocol import Protocol

_CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_wrist", "cam_third_view")


class XPolicyLab(MessageApi):
    default_port = 19000
    preset = "xpolicylab"
    codec = codecs.MSGPACK_NUMPY

    def connect(self, timeout_s: float) -> Greeting:
        self.use(WebSocket(self.endpoint, timeout_s))
        self._evaluation_id = str(uuid.uuid4())
        hello = self._payload("hello_ack", self.call(self._message("hello", {}), timeout_s))
        return Greeting(Description(details=simple_values({"server": optional(hello, "server")})), can_reset=True)

    def reset(self, timeout_s: float) -> None:
        self._payload("reset_result", self.call(self._message("reset", {}), timeout_s))

    def default_layout(self, protocol: Protocol) -> Template:
        vision: Template = {key: {"color": slot} for key, slot in camera_slots(protocol, _CAMERAS).items()}
        state: Template = {name: f"$state {name}" for name in protocol.state or {}}
        if not state and (width := protocol.state_dim or 0):
            if width % 2 or width < 4:
                raise InputError("Name the state's parts as the server does: `state: {arm_joint_state: 6, ...}`.")
            for side, start in (("left", 0), ("right", width // 2)):
                gripper = start + width // 2 - 1
                state[f"{side}_arm_joint_state"] = f"$state {start}:{gripper}"
                state[f"{side}_ee_joint_state"] = f"$state {gripper}:{gripper + 1}"
        return {"instruction": "$instruction", "vision": vision, "state": state, "env_idx": "$json 0"}

    def envelope(self, observation: dict[str, Any]) -> Any:
        return self._message("infer", {"observation": observation})

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        actions = entry(payload := self._payload("infer_result", reply), "actions")
        if isinstance(actions, list) and actions and all(isinstance(step, dict) for step in actions):
            actions = [np.concatenate([np.ravel(step[key]) for key in sorted(step)]) for step in actions]
        return joined(actions) if isinstance(actions, dict) else actions, payload.get("latency_ms")

    def _message(self, kind: str, payload: dict[str, Any]) -> dict[str, Any]:
        # The server answers an id that it has seen from a cache, even on another connection.
        self._message_id = str(uuid.uuid4())
        return {
            "message_type": kind,
            "message_id": self._message_id,
            "evaluation_id": self._evaluation_id,
            "payload": payload,
        }

    def _payload(self, expected: str, reply: Any) -> Any:
        if (kind := entry(reply, "message_type")) == "error":
            raise server_error(reply.get("payload"))
        if (kind, reply.get("message_id")) != (expected, self._message_id):
            raise WrongApiError(f"The server sent '{str(kind)[:40]}', which does not answer the last message.")
        return reply.get("payload") or {}
