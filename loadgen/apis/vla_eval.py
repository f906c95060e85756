"""The model servers of vla-evaluation-harness."""

import time
from typing import Any

from vlaprof import __version__
from vlaprof.common.errors import WrongApiError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import MessageApi, Template, entry, optional, server_error, simple_values
from vlaprof.loadgen.channels import WebSocket
from vlaprof.loadgen.client import Greeting
from vlaprof.protocols.control import Description
from vlaprof.protocols.protocol import Protocol

_HELLO = {"harness_version": f"vlaprof {__version__}", "protocol_version": 1}


class VlaEval(MessageApi):
    preset = "vla-eval-libero"
    codec = codecs.VLA_EVAL

    def connect(self, timeout_s: float) -> Greeting:
        self._socket = self.use(WebSocket(self.endpoint, timeout_s))
        self._sequence, self._in_episode = 0, False
        details = simple_values(self._hello(timeout_s))
        return Greeting(Description(details=details), can_reset=True, buffers_single_actions=True)

    def reset(self, timeout_s: float) -> None:
        for kind in ("episode_end", "episode_start") if self._in_episode else ("episode_start",):
            self._socket.send(self.codec.dumps(self._message(kind, {})), timeout_s)
        self._in_episode = True
        # Those have no reply, so only the answer to a hello shows that they are done.
        self._hello(timeout_s)

    def default_layout(self, protocol: Protocol) -> Template:
        images: Template = {name: f"$image {name}" for name in protocol.cameras or {}}
        # Its servers differ in which of the two they read.
        state: Template = {"state": "$state", "states": "$state"} if protocol.state_dim else {}
        return {"images": images, "task_description": "$instruction", **state}

    def envelope(self, observation: dict[str, Any]) -> Any:
        return self._message("observation", observation)

    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        return entry(self._payload("action", reply), "actions"), None

    def _hello(self, timeout_s: float) -> Any:
        return self._payload("hello", self.call(self._message("hello", _HELLO), timeout_s))

    def _message(self, kind: str, payload: dict[str, Any]) -> dict[str, Any]:
        self._sequence += 1
        return {"type": kind, "payload": payload, "seq": self._sequence, "timestamp": time.time()}

    def _payload(self, expected: str, reply: Any) -> Any:
        if (kind := entry(reply, "type")) == "error":
            raise server_error(optional(reply, "payload", "error"))
        if (kind, reply.get("seq")) != (expected, self._sequence):
            raise WrongApiError(f"The server sent '{str(kind)[:40]}', which does not answer the last message.")
        return entry(reply, "payload")
