"""What every API shares. A new one says how to connect, lays out a request, and finds the actions in a reply."""

import copy
import math
import time
import typing
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

import numpy as np
from pydantic import JsonValue

from vlaprof.common.errors import InputError, PolicyError, WrongApiError, shortened
from vlaprof.common.validation import suggest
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
    """Its inputs suit the stock server."""
    option_names: ClassVar[tuple[str, ...]] = ()
    """One that ends in a dot stands for every name that starts so."""

    serves_one_client: ClassVar[bool] = False

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self.endpoint = Endpoint.parse(url, self.schemes, self.default_port)
        self.options = options
        self.connections = ExitStack()
        self._layout: Layout | None = None
        for key in options:
            if not any(key == name or (name.endswith(".") and key.startswith(name)) for name in self.option_names):
                raise InputError(f"This API has no option '{key}'{suggest(key, self.option_names) or ': it has none'}.")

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
        other.endpoint, other.connections = endpoint, ExitStack()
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
        assert self._layout
        return self._layout.fill(observation)

    def close(self) -> None:
        self.connections.close()


class MessageApi(Api):
    """One message out and one back, both in the API's codec."""

    codec: MsgpackCodec | JsonCodec
    _channel: Channel

    @abstractmethod
    def read_reply(self, reply: Any) -> tuple[Any, Any]:
        """The actions, and the server's own time in milliseconds or None. Raises for an error in the reply."""

    def envelope(self, observation: dict[str, Any]) -> Any:
        return observation

    def decode(self, payload: bytes | str) -> Any:
        return self.codec.loads(payload)

    def use(self, channel: AnyChannel) -> AnyChannel:
        self._channel = channel
        self.connections.callback(channel.close)
        return channel

    def call(self, message: Any, timeout_s: float) -> Any:
        return self.decode(self._channel.exchange(self.codec.dumps(message), timeout_s))

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        started_s = time.perf_counter()
        payload = self.codec.dumps(self.envelope(self.arrange(observation)))
        stage_ms = {"encode": (time.perf_counter() - started_s) * 1e3}
        actions, server_ms = self.read_reply(self.decode(self._channel.exchange(payload, timeout_s)))
        if isinstance(server_ms, int | float) and math.isfinite(server_ms):
            stage_ms["server"] = float(server_ms)
        return Reply(numeric(actions), len(payload), stage_ms)


def entry(reply: Any, *names: str) -> Any:
    """The first of the named entries that a reply has."""
    if not isinstance(reply, dict):
        raise WrongApiError(f"The reply is not a map: {shortened(repr(reply))}.")
    for name in names:
        if reply.get(name) is not None:
            return reply[name]
    if reply.get("error"):
        raise server_error(reply["error"])
    raise WrongApiError(f"The reply has no '{names[0]}'. Its keys are {shortened(str(list(reply)))}.")


def optional(reply: Any, *path: str) -> Any:
    for name in path:
        reply = reply.get(name) if isinstance(reply, dict) else None
    return reply


def numeric(actions: Any) -> np.ndarray:
    try:
        array = np.asarray(actions)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise PolicyError(f"The server's actions are not an array of numbers: {shortened(repr(actions))}.")
    return array


def joined(parts: Mapping[Any, Any]) -> np.ndarray:
    """Actions that come as a map of arrays, side by side."""
    arrays = [numeric(parts[key]) for key in sorted(parts)]
    try:
        return np.concatenate(arrays, axis=-1)
    except ValueError as error:
        raise PolicyError(f"The server's actions differ in length: {[array.shape for array in arrays]}.") from error


def server_error(message: Any) -> PolicyError:
    """A traceback is cut to its last line, which holds the cause."""
    text = str(optional(message, "message") or message).strip()
    cause = text.splitlines()[-1] if text.startswith("Traceback") else text
    return PolicyError(f"The server reported an error: {shortened(cause).rstrip('.')}.")


def simple_values(metadata: Any) -> dict[str, JsonValue]:
    """What a server says of itself, as far as it fits a record."""
    items = list(metadata.items())[:50] if isinstance(metadata, dict) else []
    return {str(key): shortened(v) if isinstance(v, str) else v for key, v in items if isinstance(v, str | int)}


def camera_slots(protocol: Protocol, keys: Sequence[str], words: str = "") -> Template:
    """The server's keys with the protocol's cameras: by name where they match, and the rest in order."""
    cameras = list(protocol.cameras or {})
    if len(cameras) > len(keys):
        raise InputError(f"This server has {len(keys)} cameras ({', '.join(keys)}). For more, write a layout.")
    free_keys = (key for key in keys if key not in cameras)
    pairs = [(camera if camera in keys else next(free_keys), camera) for camera in cameras]
    return {key: f"$image {camera} {words}".strip() for key, camera in pairs}
