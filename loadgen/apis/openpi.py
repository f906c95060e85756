"""openpi (pi0, pi0-FAST and pi0.5), and the servers that took its framing."""

import re
import uuid
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from vlaprof.common.errors import InputError, NoReplyError, WrongApiError, shortened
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
from vlaprof.protocols.protocol import Camera, Protocol

_ARENA_KEYS = {"needs_wrist_camera", "n_external_cameras", "action_space"}


class OpenPi(MessageApi):
    """vLLM-Omni, SGLang and RoboArena speak dialects of it, which their greetings tell apart."""

    preset = "openpi-aloha"
    codec = codecs.OPENPI
    option_names: ClassVar[tuple[str, ...]] = ("first_camera",)
    default_path = ""

    def connect(self, timeout_s: float) -> Greeting:
        self.endpoint = replace(self.endpoint, path=self.endpoint.path or self.default_path)
        channel = self.use(WebSocket(self.endpoint, timeout_s))
        try:
            self.metadata = self.decode(channel.receive(timeout_s))
        except NoReplyError as error:
            raise WrongApiError("The server sent no metadata when the connection opened.") from error
        said = self.metadata if isinstance(self.metadata, dict) else {}
        self._is_sglang = said.get("object") == "action.metadata"
        self._is_arena = bool(_ARENA_KEYS & said.keys())
        self._has_endpoints = self._is_arena or self.endpoint.path.endswith(VllmOmni.default_path)
        self._session_id = str(uuid.uuid4())
        return Greeting(Description(details=simple_values(self.metadata)), can_reset=self._has_endpoints)

    def reset(self, timeout_s: float) -> None:
        message = self.codec.dumps({"endpoint": "reset", "session_id": self._session_id})
        reply = self._channel.exchange(message, timeout_s)
        if not (isinstance(reply, str) and reply.startswith("reset")):
            self.decode(reply)

    def decode(self, payload: bytes | str) -> Any:
        if isinstance(payload, str):
            raise server_error(payload)
        if optional(reply := super().decode(payload), "type") == "error":
            raise server_error(reply)
        return reply

    def _own_cameras(self) -> list[str] | None:
        """The keys of the images, where the greeting gives them."""
        said = self.metadata
        if self._is_sglang:
            return [str(key) for key in optional(said, "input", "image_keys") or []] or None
        if optional(said, "max_cameras"):
            return [f"observation.images.{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist")]
        if not self._is_arena:
            return None
        first = int(self.options.get("first_camera", "1") != "0")
        views = [f"exterior_image_{first + number}" for number in range(said.get("n_external_cameras", 1))]
        views += ["wrist_image"] * bool(said.get("needs_wrist_camera", True))
        sides = ("left", "right")[: 1 + bool(said.get("needs_stereo_camera"))]
        return [f"observation/{view}_{side}" for view in views for side in sides]

    def default_inputs(self) -> Protocol:
        if (keys := self._own_cameras()) is None:
            return super().default_inputs()
        size = optional(self.metadata, "input", "image_size") or self.metadata.get("image_resolution", (224, 224))
        height, width = (size, size) if isinstance(size, int) else size or (288, 512)
        names = [re.split("[./]", key)[-1] for key in keys]
        state_dim = optional(self.metadata, "input", "state_dim") or 14
        return Protocol(cameras=dict.fromkeys(names, Camera(height=height, width=width)), state_dim=state_dim)

    def default_layout(self, protocol: Protocol) -> Template:
        if (keys := self._own_cameras()) is None:
            images = camera_slots(protocol, ("cam_high", "cam_left_wrist", "cam_right_wrist", "cam_low"), "chw")
            return {"images": images, "state": "$state", "prompt": "$instruction"}
        by_name = {re.split("[./]", key)[-1]: key for key in keys}
        images = {by_name[name]: slot for name, slot in camera_slots(protocol, list(by_name)).items()}
        if self._is_sglang or "max_cameras" in self.metadata:
            return {**({"images": images} if self._is_sglang else images), "state": "$state", "prompt": "$instruction"}
        state = {"joint_position": "0:7", "gripper_position": "7:8", "cartesian_position": "8:14"}
        return (
            images
            | {f"observation/{key}": f"$state {part}" for key, part in state.items()}
            | {"prompt": "$instruction"}
        )

    def envelope(self, observation: dict[str, Any]) -> Any:
        return (
            {"endpoint": "infer", "session_id": self._session_id, **observation} if self._has_endpoints else observation
        )

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        if isinstance(reply, np.ndarray):
            return reply, None
        is_map = isinstance(reply, dict) and reply and all(isinstance(each, np.ndarray) for each in reply.values())
        if self._has_endpoints and is_map and "actions" not in reply:
            return joined(reply), None
        # Not `policy_timing`, whose clock stops before the actions have left the device.
        return entry(reply, "actions"), optional(reply, "server_timing", "infer_ms")


class VllmOmni(OpenPi):
    default_path = "/v1/realtime/robot/openpi"


class SgLang(OpenPi):
    default_port = 30000
    default_path = "/openpi/policy"


class LingBot(OpenPi):
    default_port = 8006
    preset = "lingbot-vla-2"
    option_names = ("robo_name",)

    def connect(self, timeout_s: float) -> Greeting:
        return replace(super().connect(timeout_s), can_reset=True, buffers_single_actions=True)

    def settle(self, protocol: Protocol) -> Protocol:
        if {"reset", "path_to_pi_model"} & set(protocol.layout or {}):
            raise InputError("A layout cannot hold reset or path_to_pi_model: they would reload the server.")
        return super().settle(protocol)

    def reset(self, timeout_s: float) -> None:
        """Version 2.0 builds its input transform here, so it cannot answer before one."""
        self.call({"reset": True, "robo_name": self.options.get("robo_name", "robotwin")}, timeout_s)

    def default_layout(self, protocol: Protocol) -> Template:
        slots = camera_slots(protocol, ("cam_high", "cam_left_wrist", "cam_right_wrist"))
        images = {f"observation.images.{key}": slot for key, slot in slots.items()}
        return {**images, "observation.state": "$state", "task": "$instruction"}

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        # Some robots' configs, such as the agilex's, give the actions in named parts.
        parts = (
            {key: each for key, each in reply.items() if str(key).startswith("action.")}
            if isinstance(reply, dict)
            else {}
        )
        return joined(parts) if parts else entry(reply, "action"), optional(reply, "server_timing", "infer_ms")


class StarVla(OpenPi):
    default_port = 10093
    preset = "abot-m0"
    option_names = ("unnorm_key",)

    def connect(self, timeout_s: float) -> Greeting:
        greeting = super().connect(timeout_s)
        keys = optional(self.metadata, "available_unnorm_keys")
        has_one = "unnorm_key" in self.options or optional(self.metadata, "default_unnorm_key")
        if isinstance(keys, list) and len(keys) > 1 and not has_one:
            raise InputError(f"The server needs --option unnorm_key=KEY, with one of {shortened(str(keys))}.")
        return greeting

    def default_layout(self, protocol: Protocol) -> Template:
        """With no state, as ABot-M0's own client sends none."""
        return {"examples": [{"image": [f"$image {name}" for name in protocol.cameras or {}], "lang": "$instruction"}]}

    def envelope(self, observation: dict[str, Any]) -> Any:
        # Flat, because ABot-M0 does not look under `payload`.
        return {**observation, **self.options}

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        if optional(reply, "ok") is False:
            raise server_error(reply.get("error"))
        return entry(entry(reply, "data"), "actions", "normalized_actions"), None
