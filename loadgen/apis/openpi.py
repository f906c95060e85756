"""openpi (pi0, pi0-FAST and pi0.5), and the servers that took its framing."""

import re
import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import ValidationError

from vlaprof.common.errors import InputError, NoReplyError, WrongApiError, quoted
from vlaprof.common.messages import message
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
from vlaprof.protocols.protocol import Camera, Protocol

_ARENA_KEYS = {"needs_wrist_camera", "n_external_cameras", "action_space"}
_ALOHA_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist", "cam_low")
_VLLM_PI0_IMAGE_KEYS = (
    "observation.images.base_0_rgb",
    "observation.images.left_wrist_0_rgb",
    "observation.images.right_wrist_0_rgb",
)
_DEFAULT_STATE_DIM = 14
_EXTERIOR_CAMERA = re.compile(r"exterior_image_(?P<number>\d)_(?P<side>left|right)")


class OpenPi(MessageApi):
    """vLLM-Omni, SGLang and RoboArena speak dialects of it, which their greetings tell apart."""

    preset = "openpi-aloha"
    codec = codecs.OPENPI
    option_names: ClassVar[tuple[str, ...]] = ("first_camera",)
    default_path = ""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        self.metadata: dict[Any, Any] = {}
        self._session_id = ""
        first_camera = options.get("first_camera", "0")
        if first_camera not in ("0", "1"):
            raise InputError(message("{--option} first_camera is '{value}'. Choose 0 or 1.", value=first_camera))
        self._first_camera = int(first_camera)

    def connect(self, timeout_s: float) -> Greeting:
        self.endpoint = replace(self.endpoint, path=self.endpoint.path or self.default_path)
        # vLLM-Omni passes over an empty message. The other servers would fail to decode it.
        ignored_message = b"" if self._is_vllm_omni else None
        channel = self.use(WebSocket(self.endpoint, timeout_s, ignored_message))
        try:
            metadata = self.decode(channel.receive(timeout_s))
        except NoReplyError as error:
            raise WrongApiError("The server sent no metadata when the connection opened.") from error
        self.metadata = metadata if isinstance(metadata, dict) else {}
        self._session_id = str(uuid.uuid4())
        return Greeting(Description(details=simple_values(self.metadata)), can_reset=self._has_endpoints)

    @property
    def _is_sglang(self) -> bool:
        return self.metadata.get("object") == "action.metadata"

    @property
    def _is_vllm_omni(self) -> bool:
        return self.endpoint.path.endswith(VllmOmni.default_path)

    @property
    def _is_arena(self) -> bool:
        return not self.metadata.keys().isdisjoint(_ARENA_KEYS)

    @property
    def _has_endpoints(self) -> bool:
        """Whether each message names its purpose, `infer` or `reset`, under the key `endpoint`."""
        return self._is_arena or self._is_vllm_omni

    def reset(self, timeout_s: float) -> None:
        request = self.codec.dumps({"endpoint": "reset", "session_id": self._session_id})
        reply = self.exchange(request, timeout_s)
        # RoboArena confirms in text. Any other text is an error, which decoding raises.
        if isinstance(reply, str) and reply.startswith("reset"):
            return
        self.decode(reply)

    def decode(self, payload: bytes | str) -> Any:
        if isinstance(payload, str):
            raise server_error(payload)
        reply = super().decode(payload)
        if optional(reply, "type") == "error":
            raise server_error(reply)
        return reply

    def _image_keys(self) -> list[str] | None:
        """The keys of the images, where the greeting gives them."""
        if self._is_sglang:
            keys = optional(self.metadata, "input", "image_keys")
            if not keys:
                return None
            return [str(key) for key in keys]
        if self.metadata.get("max_cameras"):
            return list(_VLLM_PI0_IMAGE_KEYS)
        if self._is_arena:
            return self._arena_image_keys()
        return None

    def _arena_image_keys(self) -> list[str]:
        external_cameras = self.metadata.get("n_external_cameras", 1)
        views = [f"exterior_image_{self._first_camera + number}" for number in range(external_cameras)]
        if self.metadata.get("needs_wrist_camera", True):
            views.append("wrist_image")
        keys = []
        for view in views:
            keys.append(f"observation/{view}_left")
            if self.metadata.get("needs_stereo_camera"):
                keys.append(f"observation/{view}_right")
        return keys

    def _camera(self) -> Camera:
        size = optional(self.metadata, "input", "image_size") or self.metadata.get("image_resolution", (224, 224))
        if isinstance(size, int):
            return Camera(height=size, width=size)
        # A RoboArena server that states a null size takes the robot's frames as they are.
        height, width = size or (288, 512)
        return Camera(height=height, width=width)

    def _own_protocol(self) -> Protocol | None:
        """What `vlaprof host` says that it expects."""
        if self.metadata.get("server") != "vlaprof":
            return None
        stated = self.metadata.get("protocol")
        try:
            protocol = Protocol.model_validate(stated)
        except ValidationError as error:
            raise WrongApiError("The server's greeting has a protocol that cannot be read.") from error
        # A server has no say in which of our files are read.
        return protocol.changed(frames=None, episodes=None)

    def default_inputs(self) -> Protocol:
        own = self._own_protocol()
        if own:
            return own
        keys = self._image_keys()
        if keys is None:
            return super().default_inputs()
        cameras = {_camera_name(key): self._camera() for key in keys}
        state_dim = optional(self.metadata, "input", "state_dim") or _DEFAULT_STATE_DIM
        return Protocol(cameras=cameras, state_dim=state_dim)

    def default_layout(self, protocol: Protocol) -> Template:
        own = self._own_protocol()
        if own:
            return own.layout or _layout_by_names(protocol)
        keys = self._image_keys()
        if keys is None:
            images = camera_slots(protocol, _ALOHA_CAMERAS, "chw")
            return {"images": images, "state": "$state", "prompt": "$instruction"}
        keys_by_camera = {_camera_name(key): key for key in keys}
        renamed = _renumbered_exterior_cameras(protocol.cameras or {}, keys_by_camera)
        slots = camera_slots(protocol, list(keys_by_camera), renamed=renamed)
        images = {keys_by_camera[name]: slot for name, slot in slots.items()}
        if self._is_sglang:
            return {"images": images, "state": "$state", "prompt": "$instruction"}
        if "max_cameras" in self.metadata:
            return {**images, "state": "$state", "prompt": "$instruction"}
        return {
            **images,
            "observation/joint_position": "$state 0:7",
            "observation/gripper_position": "$state 7:8",
            "observation/cartesian_position": "$state 8:14",
            "prompt": "$instruction",
        }

    def envelope(self, observation: dict[str, Any]) -> Any:
        if self._has_endpoints:
            return {"endpoint": "infer", "session_id": self._session_id, **observation}
        return observation

    def read_reply(self, reply: Any) -> Answer:
        if isinstance(reply, np.ndarray):
            return Answer(reply)
        if self._has_endpoints and _is_map_of_arrays(reply) and "actions" not in reply:
            return Answer(joined_by_key(reply))
        return Answer(entry(reply, "actions"), _server_ms(reply))


def _layout_by_names(protocol: Protocol) -> Template:
    return {
        "images": {name: f"$image {name}" for name in protocol.cameras or {}},
        "state": {name: f"$state {name}" for name in protocol.state or {}} or "$state",
        "arrays": {name: f"$array {name}" for name in protocol.arrays or {}},
        "prompt": "$instruction",
    }


def _renumbered_exterior_cameras(cameras: Collection[str], servers_cameras: Collection[str]) -> dict[str, str]:
    """DROID counts them from 1 and RoboArena from 0. Matched by name, the first would be sent as the second."""
    ours = [match for match in map(_EXTERIOR_CAMERA.fullmatch, cameras) if match]
    theirs = [match for match in map(_EXTERIOR_CAMERA.fullmatch, servers_cameras) if match]
    our_numbers = {match["number"] for match in ours}
    their_numbers = {match["number"] for match in theirs}
    if our_numbers <= their_numbers or len(our_numbers) > len(their_numbers):
        return {}
    new_numbers = dict(zip(sorted(our_numbers), sorted(their_numbers), strict=False))
    return {match[0]: f"exterior_image_{new_numbers[match['number']]}_{match['side']}" for match in ours}


def _camera_name(image_key: str) -> str:
    return re.split("[./]", image_key)[-1]


def _is_map_of_arrays(reply: Any) -> bool:
    if not isinstance(reply, dict) or not reply:
        return False
    return all(isinstance(value, np.ndarray) for value in reply.values())


def _server_ms(reply: Any) -> Any:
    # `policy_timing` is not used, because its clock stops before the actions have left the device.
    return optional(reply, "server_timing", "infer_ms")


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

    def read_reply(self, reply: Any) -> Answer:
        # Some robots' configs, such as the agilex's, give the actions in named parts.
        if isinstance(reply, dict):
            parts = {key: value for key, value in reply.items() if str(key).startswith("action.")}
            if parts:
                return Answer(joined_by_key(parts), _server_ms(reply))
        return Answer(entry(reply, "action"), _server_ms(reply))


class StarVla(OpenPi):
    default_port = 10093
    preset = "abot-m0"
    option_names = ("unnorm_key",)

    def connect(self, timeout_s: float) -> Greeting:
        greeting = super().connect(timeout_s)
        if "unnorm_key" in self.options or self.metadata.get("default_unnorm_key"):
            return greeting
        keys = self.metadata.get("available_unnorm_keys")
        if isinstance(keys, list) and len(keys) > 1:
            raise InputError(
                message("The server needs {--option} unnorm_key=KEY, with one of {keys}.", keys=quoted(str(keys)))
            )
        return greeting

    def default_layout(self, protocol: Protocol) -> Template:
        """The layout has no state, because ABot-M0's own client sends none."""
        return {"examples": [{"image": [f"$image {name}" for name in protocol.cameras or {}], "lang": "$instruction"}]}

    def envelope(self, observation: dict[str, Any]) -> Any:
        # The message is flat, because ABot-M0 does not look under `payload`.
        return {**observation, **self.options}

    def read_reply(self, reply: Any) -> Answer:
        if optional(reply, "ok") is False:
            raise server_error(reply.get("error"))
        data = entry(reply, "data")
        return Answer(entry(data, "actions", "normalized_actions"))
