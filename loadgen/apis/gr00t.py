"""NVIDIA GR00T, N1.5 to N1.7, over ZeroMQ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vlaprof.common.errors import ConnectionLostError, InputError, WrongApiError
from vlaprof.common.messages import message
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Answer, MessageApi, Template, camera_slots
from vlaprof.loadgen.apis.replies import (
    entry,
    numeric,
    optional,
    server_error,
    side_by_side,
)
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


@dataclass(frozen=True)
class _Modality:
    """One kind of input, as the server describes it."""

    keys: tuple[str, ...] = ()
    """The names of its inputs, without a prefix such as `video.`."""
    time_steps: int = 0


class Gr00t(MessageApi):
    schemes = ("tcp",)
    default_port = 5555
    option_names = ("flat", "state.")

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        self.codec = codecs.NPY
        self._is_n15 = False
        self._video = _Modality()
        self._state = _Modality()
        self._language = _Modality()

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
        self._video = self._read_modality(config, "video")
        self._state = self._read_modality(config, "state")
        self._language = self._read_modality(config, "language")
        return Greeting(Description(details={"generation": self._generation()}))

    def _generation(self) -> str:
        if self._is_n15:
            return "N1.5"
        if self.codec is codecs.NPY:
            return "N1.6 or early N1.7"
        return "N1.7"

    def _read_modality(self, config: dict[str, Any], name: str) -> _Modality:
        if config.get(name) is None:
            return _Modality()
        fields = entry(config[name], "as_json")
        if self._is_n15:
            fields = codecs.JSON.loads(fields)
        keys = tuple(str(key).removeprefix(f"{name}.") for key in entry(fields, "modality_keys"))
        return _Modality(keys, time_steps=len(entry(fields, "delta_indices")))

    def default_inputs(self) -> Protocol:
        is_droid = "exterior_image_1_left" in self._video.keys
        camera = Camera(height=180, width=320) if is_droid else Camera(height=256, width=256)
        return Protocol(cameras=dict.fromkeys(self._video.keys, camera), state_dim=0)

    def default_layout(self, protocol: Protocol) -> Template:
        video = camera_slots(protocol, self._video.keys, self._axes(self._video, _camera_history(protocol)))
        state = self._state_slots(protocol)
        wants_flat_keys = self._is_n15 or self.options.get("flat", "").lower() in ("true", "yes", "1")
        if not wants_flat_keys:
            language: Template = {key: [["$instruction"]] for key in self._language.keys}
            return {"video": video, "state": state, "language": language}
        return {
            **{f"video.{key}": slot for key, slot in video.items()},
            **{f"state.{key}": slot for key, slot in state.items()},
            **{key: ["$instruction"] for key in self._language.keys},
        }

    def _axes(self, modality: _Modality, history: int | None) -> str:
        """The layout's word for the leading axes: a batch from N1.6 on, and then time.

        An input with a history has its time axis already. Otherwise one step is repeated as often as the server wants.
        """
        sizes = []
        if not self._is_n15:
            sizes.append("1")
        if not history:
            sizes.append(str(modality.time_steps))
        if not sizes:
            return ""
        return "axes=" + "x".join(sizes)

    def _state_slots(self, protocol: Protocol) -> Template:
        """A part that the protocol does not name takes the next values of the flat state."""
        axes = self._axes(self._state, protocol.history)
        slots: Template = {}
        start = 0
        for part in self._state.keys:
            if protocol.state and part in protocol.state:
                slots[part] = f"$state {part} {axes}"
            else:
                end = start + self._width(part)
                slots[part] = f"$state {start}:{end} {axes}"
                start = end
        return slots

    def _width(self, part: str) -> int:
        given = self.options.get(f"state.{part}")
        if given is None:
            width = self._stock_width(part)
        elif given.isdecimal():
            width = int(given)
        else:
            width = None
        if not width:
            raise InputError(
                message(
                    "The server does not give the width of its state '{part}'. Pass {--option} state.{part}=N.",
                    part=part,
                )
            )
        return width

    def _stock_width(self, part: str) -> int | None:
        # LIBERO's gripper alone has two fingers in its state.
        is_libero = self._video.keys == ("image", "wrist_image")
        if part == "gripper" and is_libero:
            return 2
        return _STATE_WIDTHS.get(part)

    def envelope(self, observation: dict[str, Any]) -> Any:
        data = observation if self._is_n15 else {"observation": observation, "options": None}
        return {**self._request("get_action"), "data": data}

    def decode(self, payload: bytes | str) -> Any:
        if payload == b"ERROR":
            raise server_error("ERROR; see its log")
        reply = super().decode(payload)
        error = optional(reply, "error")
        if error is not None:
            raise server_error(error)
        return reply

    def read_reply(self, reply: Any) -> Answer:
        # From N1.6 on, the reply is a list of the actions and further information.
        actions = reply[0] if isinstance(reply, list) and reply else reply
        if not isinstance(actions, dict) or not actions:
            raise WrongApiError("The reply holds no map of actions.")
        parts = []
        for value in actions.values():
            part = numeric(value)
            # N1.5 squeezes away the last axis of an action that is one number wide.
            if part.ndim == 1:
                part = part[:, None]
            parts.append(part)
        return Answer(side_by_side(parts))

    def _request(self, endpoint: str) -> dict[str, Any]:
        request = {"endpoint": endpoint}
        if self.endpoint.token:
            request["api_token"] = self.endpoint.token
        return request


def _camera_history(protocol: Protocol) -> int | None:
    """The server has one history for all its cameras, so the first camera's stands for them all."""
    if protocol.history or not protocol.cameras:
        return protocol.history
    cameras = list(protocol.cameras.values())
    return cameras[0].history
