"""XPolicyLab, whose one server has adapters for dozens of models."""

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprof.common.errors import InputError, WrongApiError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Answer, MessageApi, Template, camera_slots
from vlaprof.loadgen.apis.replies import (
    entry,
    joined_by_key,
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

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        self._evaluation_id = ""
        self._message_id = ""

    def connect(self, timeout_s: float) -> Greeting:
        self.use(WebSocket(self.endpoint, timeout_s))
        self._evaluation_id = str(uuid.uuid4())
        hello = self._payload("hello_ack", self.call(self._message("hello", {}), timeout_s))
        return Greeting(Description(details=simple_values({"server": optional(hello, "server")})), can_reset=True)

    def reset(self, timeout_s: float) -> None:
        self._payload("reset_result", self.call(self._message("reset", {}), timeout_s))

    def default_layout(self, protocol: Protocol) -> Template:
        vision: Template = {key: {"color": slot} for key, slot in camera_slots(protocol, _CAMERAS).items()}
        return {"instruction": "$instruction", "vision": vision, "state": _state_slots(protocol), "env_idx": "$json 0"}

    def envelope(self, observation: dict[str, Any]) -> Any:
        return self._message("infer", {"observation": observation})

    def read_reply(self, reply: Any) -> Answer:
        payload = self._payload("infer_result", reply)
        actions = entry(payload, "actions")
        if isinstance(actions, dict):
            actions = joined_by_key(actions)
        elif isinstance(actions, list) and all(isinstance(step, dict) for step in actions):
            actions = [_flat_action(step) for step in actions]
        return Answer(actions, payload.get("latency_ms"))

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
        kind = entry(reply, "message_type")
        if kind == "error":
            raise server_error(reply.get("payload"))
        if kind != expected or reply.get("message_id") != self._message_id:
            raise WrongApiError(f"The server sent '{str(kind)[:40]}', which does not answer the last message.")
        return reply.get("payload") or {}


def _state_slots(protocol: Protocol) -> Template:
    """A flat state is taken to be that of two arms, each with its joints and then its gripper."""
    if protocol.state:
        return {name: f"$state {name}" for name in protocol.state}
    width = protocol.state_dim
    if not width:
        return {}
    if width % 2 == 1 or width < 4:
        raise InputError("Name the state's parts as the server does: `state: {arm_joint_state: 6, ...}`.")
    arm_width = width // 2
    slots: Template = {}
    for side, start in (("left", 0), ("right", arm_width)):
        gripper = start + arm_width - 1
        slots[f"{side}_arm_joint_state"] = f"$state {start}:{gripper}"
        slots[f"{side}_ee_joint_state"] = f"$state {gripper}:{gripper + 1}"
    return slots


def _flat_action(parts: dict[str, Any]) -> np.ndarray:
    return np.concatenate([np.ravel(parts[key]) for key in sorted(parts)])
