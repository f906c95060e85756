"""What every API shares. A new API says how to connect, lays out a request, and finds the actions in a reply."""

import copy
import math
import time
import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import JsonValue

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.validation import suggest
from vlaprof.loadgen.apis.replies import numeric
from vlaprof.loadgen.client import Greeting, Reply
from vlaprof.loadgen.codecs import JsonCodec, MsgpackCodec
from vlaprof.loadgen.endpoint import Endpoint
from vlaprof.protocols.layout import Layout
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import load_protocol

Template = dict[str, JsonValue]


class Channel(typing.Protocol):
    def exchange(self, payload: bytes | str, timeout_s: float) -> bytes | str: ...

    def close(self) -> None: ...


AnyChannel = typing.TypeVar("AnyChannel", bound=Channel)


class Api(ABC):
    schemes: ClassVar[tuple[str, ...]] = ("ws", "wss")
    default_port: ClassVar[int] = 8000
    preset: ClassVar[str]
    """The preset protocol whose inputs suit the stock server."""
    option_names: ClassVar[tuple[str, ...]] = ()
    """The options that it takes. A name that ends in a dot is a prefix."""
    serves_one_client: ClassVar[bool] = False

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self.endpoint = Endpoint.parse(url, self.schemes, self.default_port)
        self.options = options
        self.connections = ExitStack()
        self._layout: Layout | None = None
        for key in options:
            self._check_option(key)

    def _check_option(self, key: str) -> None:
        if not self.option_names:
            raise InputError(f"This API has no option '{key}': it has none.")
        prefixes = tuple(name for name in self.option_names if name.endswith("."))
        if key not in self.option_names and not key.startswith(prefixes):
            raise InputError(f"This API has no option '{key}'{suggest(key, self.option_names)}.")

    @abstractmethod
    def connect(self, timeout_s: float) -> Greeting:
        """Makes sure that the server speaks this API."""

    @abstractmethod
    def default_layout(self, protocol: Protocol) -> Template: ...

    @abstractmethod
    def infer(self, observation: Observation, timeout_s: float) -> Reply: ...

    def another(self, endpoint: Endpoint, timeout_s: float) -> "Api":
        """One more client of the same server, with the same layout."""
        other = copy.copy(self)
        other.endpoint = endpoint
        other.connections = ExitStack()
        self.connections.callback(other.close)
        other.connect(timeout_s)
        return other

    def default_inputs(self) -> Protocol:
        return load_protocol(self.preset)

    def reset(self, timeout_s: float) -> None:
        raise PolicyError("This API has no reset.")

    def settle(self, protocol: Protocol) -> Protocol:
        """The protocol as it will be sent: with its layout, and with as much state as that sends."""
        protocol = protocol.with_values(layout=protocol.layout or self.default_layout(protocol))
        self._layout = Layout(protocol)
        return protocol.with_values(state_dim=self._layout.state_dim)

    def arrange(self, observation: Observation) -> dict[str, Any]:
        assert self._layout, "settle() comes first"
        return self._layout.fill(observation)

    def close(self) -> None:
        self.connections.close()


@dataclass(frozen=True)
class Answer:
    """What an API found in a reply. Neither value has been checked yet."""

    actions: Any
    server_ms: Any = None
    """The time that the server says it took."""


class MessageApi(Api):
    """An API whose request is one message out and one back, both in its codec."""

    codec: MsgpackCodec | JsonCodec

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        self._channel: Channel | None = None

    @abstractmethod
    def read_reply(self, reply: Any) -> Answer:
        """Raises for an error in the reply."""

    def envelope(self, observation: dict[str, Any]) -> Any:
        """The whole message that carries an arranged observation."""
        return observation

    def decode(self, payload: bytes | str) -> Any:
        return self.codec.loads(payload)

    def use(self, channel: AnyChannel) -> AnyChannel:
        """Sends all later messages through this channel, and closes it with the API."""
        self._channel = channel
        self.connections.callback(channel.close)
        return channel

    def exchange(self, payload: bytes | str, timeout_s: float) -> bytes | str:
        assert self._channel, "connect() comes first"
        return self._channel.exchange(payload, timeout_s)

    def call(self, message: Any, timeout_s: float) -> Any:
        return self.decode(self.exchange(self.codec.dumps(message), timeout_s))

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        started_s = time.perf_counter()
        payload = self.codec.dumps(self.envelope(self.arrange(observation)))
        stage_ms = {"encode": (time.perf_counter() - started_s) * 1e3}
        answer = self.read_reply(self.decode(self.exchange(payload, timeout_s)))
        if isinstance(answer.server_ms, int | float) and math.isfinite(answer.server_ms):
            stage_ms["server"] = float(answer.server_ms)
        return Reply(numeric(answer.actions), len(payload), stage_ms)


def camera_slots(
    protocol: Protocol, keys: Sequence[str], words: str = "", renamed: Mapping[str, str] | None = None
) -> Template:
    """Gives each camera one of the server's keys: the key of its own name, or else the next free one.

    `words` are added to each slot, such as `chw`. `renamed` has the server's name for a camera, where it differs.
    """
    cameras = list(protocol.cameras or {})
    if len(cameras) > len(keys):
        raise InputError(f"This server has {len(keys)} cameras ({', '.join(keys)}). For more, write a layout.")
    names = {camera: (renamed or {}).get(camera, camera) for camera in cameras}
    free_keys = [key for key in keys if key not in names.values()]
    slots: Template = {}
    for camera, name in names.items():
        key = name if name in keys else free_keys.pop(0)
        slots[key] = f"$image {camera} {words}".strip()
    return slots
