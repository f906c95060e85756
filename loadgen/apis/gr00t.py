"""NVIDIA GR00T, N1.5 to N1.7, over ZeroMQ."""

from typing import Any

import numpy as np

from vlaprof.common.errors import ConnectionLostError, InputError, PolicyError, WrongApiError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import MessageApi, Template, camera_slots, entry, numeric, optional, server_error
from vlaprof.loadgen.channels import ZeroMq
from vlaprof.loadgen.client import Greeting
from vlaprof.protocols.control import Description
from vlaprof.protocols.protocol import Camera, Protocol

# The server names the parts of its state and not their widths. These are those of the stock embodiments.
_STATE_WIDTHS = {
    **dict.fromkeys(("x", "y", "z", "roll", "pitch", "yaw", "rx", "ry", "rz", "rw", "pad"), 1),
    "gripper": 1,
    "gripper_position": 1,
    "eef_9d": 9,
    "joint_position": 7,
    "single_arm": 5,
    "left_arm": 7,
    "right_arm": 7,
    "left_hand": 6,
    "right_hand": 6,
    "waist": 3,
}


class Gr00t(MessageApi):
    schemes = ("tcp",)
    default_port = 5555
    option_names = ("flat", "state.")

    def connect(self, timeout_s: float) -> Greeting:
        self.use(ZeroMq(self.endpoint, timeout_s))
        self.codec = codecs.NPY
        try:
            config = self.call(self._request("get_modality_config"), timeout_s)
        except ConnectionLostError as error:
            raise WrongApiError(f"{self.endpoint.origin} does not speak ZeroMQ.") from error
        video = entry(config, "video")
        self._is_n15 = isinstance(entry(video, "as_json"), str)
        # The marker beside each record changed when the server moved to msgpack-numpy.
        self.codec = codecs.MSGPACK_NUMPY if "__ModalityConfig__" in video else codecs.NPY
        self._modalities = {
            name: self._read_modality(name, config.get(name)) for name in ("video", "state", "language")
        }
        generation = "N1.5" if self._is_n15 else "N1.6 or early N1.7" if self.codec is codecs.NPY else "N1.7"
        return Greeting(Description(details={"generation": generation}))

    def _read_modality(self, name: str, record: Any) -> tuple[list[str], int]:
        """Its keys without their prefix, and its number of time steps."""
        if record is None:
            return [], 0
        fields = codecs.JSON.loads(entry(record, "as_json")) if self._is_n15 else entry(record, "as_json")
        keys = [str(key).removeprefix(f"{name}.") for key in entry(fields, "modality_keys")]
        return keys, len(entry(fields, "delta_indices"))

    def default_inputs(self) -> Protocol:
        names, _ = self._modalities["video"]
        size = Camera(height=180, width=320) if "exterior_image_1_left" in names else Camera(height=256, width=256)
        return Protocol(cameras=dict.fromkeys(names, size), state_dim=0)

    def default_layout(self, protocol: Protocol) -> Template:
        (cameras, frames), (parts, steps), (sentences, _) = self._modalities.values()
        batch = "" if self._is_n15 else "1x"

        def axes(count: int, history: int | None) -> str:
            """Without a history, one step is repeated as often as the server wants."""
            return f"axes={batch}{count}" if not history else "axes=1" * bool(batch)

        history = protocol.history or next((each.history for each in (protocol.cameras or {}).values()), None)
        video = camera_slots(protocol, cameras, axes(frames, history))
        state: Template = {}
        start = 0
        for part in parts:
            if part in (protocol.state or {}):
                state[part] = f"$state {part} {axes(steps, protocol.history)}"
                continue
            end = start + self._width(part)
            state[part], start = f"$state {start}:{end} {axes(steps, protocol.history)}", end
        if self._is_n15 or self.options.get("flat", "").lower() in ("true", "yes", "1"):
            groups = {"video": video, "state": state}
            flat: Template = {f"{group}.{key}": slot for group, slots in groups.items() for key, slot in slots.items()}
            return flat | {key: ["$instruction"] for key in sentences}
        return {"video": video, "state": state, "language": {key: [["$instruction"]] for key in sentences}}

    def _width(self, part: str) -> int:
        # LIBERO's gripper alone has two fingers in its state.
        is_libero = self._modalities["video"][0] == ["image", "wrist_image"]
        known = 2 if part == "gripper" and is_libero else _STATE_WIDTHS.get(part)
        width = self.options.get(f"state.{part}", str(known))
        if not width.isdecimal() or not int(width):
            raise InputError(f"The server does not give the width of its state '{part}'. Pass --option state.{part}=N.")
        return int(width)

    def envelope(self, observation: dict[str, Any]) -> Any:
        data = observation if self._is_n15 else {"observation": observation, "options": None}
        return {**self._request("get_action"), "data": data}

    def decode(self, payload: bytes | str) -> Any:
        reply = {"error": "ERROR; see its log"} if payload == b"ERROR" else super().decode(payload)
        if (error := optional(reply, "error")) is not None:
            raise server_error(error)
        return reply

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        actions = reply[0] if isinstance(reply, list) and reply else reply
        if not isinstance(actions, dict) or not actions:
            raise WrongApiError("The reply holds no map of actions.")
        # N1.5 squeezes away the last axis of an action that is one number wide.
        parts = [part[:, None] if part.ndim == 1 else part for part in map(numeric, actions.values())]
        try:
            return np.concatenate(parts, axis=-1), None
        except ValueError as error:
            raise PolicyError(f"The server's actions differ in length: {[part.shape for part in parts]}.") from error

    def _request(self, endpoint: str) -> dict[str, Any]:
        return {"endpoint": endpoint, **({"api_token": self.endpoint.token} if self.endpoint.token else {})}
