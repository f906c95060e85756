"""starVLA and ABot-M0."""

from typing import Any

from vlaprof.loadgen.apis.base import Template, entry, optional, server_error
from vlaprof.loadgen.apis.openpi import OpenPi
from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.endpoint import shortened
from vlaprof.protocols.errors import InputError
from vlaprof.protocols.protocol import Protocol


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
