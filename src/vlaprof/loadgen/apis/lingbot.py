"""LingBot-VLA 1 and 2.0."""

from dataclasses import replace
from typing import Any

from vlaprof.loadgen.apis.base import Template, camera_slots, entry, optional
from vlaprof.loadgen.apis.openpi import OpenPi
from vlaprof.loadgen.client import Greeting
from vlaprof.protocols.errors import InputError
from vlaprof.protocols.protocol import Protocol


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
        return entry(reply, "action"), optional(reply, "server_timing", "infer_ms")
