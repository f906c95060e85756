"""The model servers of vla-evaluation-harness."""

import time
from collections.abc import Mapping
from typing import Any

from vlaprof import __version__
from vlaprof.common.errors import WrongApiError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Answer, MessageApi, Template
from vlaprof.loadgen.apis.replies import (
    entry,
    optional,
    server_error,
    simple_values,
)
from vlaprof.loadgen.channels import WebSocket
from vlaprof.loadgen.client import Greeting
from vlaprof.protocols.control import Description
from vlaprof.protocols.protocol import Protocol

_HELLO = {"harness_version": f"vlaprof {__version__}", "protocol_version": 1}


class VlaEval(MessageApi):
    preset = "vla-eval-libero"
    codec = codecs.VLA_EVAL

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        self._socket: WebSocket | None = None
        self._sequence = 0
        self._in_episode = False

    def connect(self, timeout_s: float) -> Greeting:
        self._socket = self.use(WebSocket(self.endpoint, timeout_s))
        self._sequence = 0
        self._in_episode = False
        details = simple_values(self._hello(timeout_s))
        return Greeting(Description(details=details), can_reset=True, buffers_single_actions=True)

    def reset(self, timeout_s: float) -> None:
        if self._in_episode:
            self._notify("episode_end", timeout_s)
        self._notify("episode_start", timeout_s)
        self._in_episode = True
        # Those messages get no reply, so only the answer to a hello shows that the server has handled them.
        self._hello(timeout_s)

    def default_layout(self, protocol: Protocol) -> Template:
        images: Template = {name: f"$image {name}" for name in protocol.cameras or {}}
        layout: Template = {"images": images, "task_description": "$instruction"}
        if protocol.state_dim:
            # The harness's servers differ in which of the two they read.
            layout["state"] = "$state"
            layout["states"] = "$state"
        return layout

    def envelope(self, observation: dict[str, Any]) -> Any:
        return self._message("observation", observation)

    def read_reply(self, reply: Any) -> Answer:
        return Answer(entry(self._payload("action", reply), "actions"))

    def _notify(self, kind: str, timeout_s: float) -> None:
        assert self._socket, "connect() comes first"
        self._socket.send(self.codec.dumps(self._message(kind, {})), timeout_s)

    def _hello(self, timeout_s: float) -> Any:
        return self._payload("hello", self.call(self._message("hello", _HELLO), timeout_s))

    def _message(self, kind: str, payload: dict[str, Any]) -> dict[str, Any]:
        self._sequence += 1
        return {"type": kind, "payload": payload, "seq": self._sequence, "timestamp": time.time()}

    def _payload(self, expected: str, reply: Any) -> Any:
        kind = entry(reply, "type")
        if kind == "error":
            raise server_error(optional(reply, "payload", "error"))
        if kind != expected or reply.get("seq") != self._sequence:
            raise WrongApiError(f"The server sent '{str(kind)[:40]}', which does not answer the last message.")
        return entry(reply, "payload")
