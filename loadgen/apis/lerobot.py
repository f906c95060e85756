"""LeRobot's own policy server from 0.7, over Zenoh. It serves one session at a time."""

import importlib
import json
import math
import queue
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vlaprof.common.errors import InputError, NoReplyError, NotListeningError, PolicyError
from vlaprof.common.messages import message
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Api, Template, camera_slots
from vlaprof.loadgen.apis.replies import (
    entry,
    numeric,
    optional,
    server_error,
    simple_values,
)
from vlaprof.loadgen.client import Greeting, Reply
from vlaprof.protocols.control import Description
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Camera, Protocol

_DEPLOYMENTS = "lerobot/inference/v1/deployments"


@dataclass
class _SessionIds:
    """Every message carries these. They are empty until a session is open."""

    instance_id: str = ""
    session_id: str = ""
    generation: int = 0
    """The number of resets so far."""


class LeRobot(Api):
    schemes = ("tcp",)
    default_port = 7447
    option_names = ("deployment",)
    serves_one_client = True

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        # Zenoh is an optional dependency, so its objects have no types here.
        self._zenoh: Any = None
        self._session: Any = None
        # Zenoh ends a subscription or a token once nothing refers to it.
        self._declarations: list[Any] = []
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._server: dict[str, Any] = {}
        self._session_key = ""
        self._ids = _SessionIds()
        self._request_id = ""
        self._sequence = 0

    def connect(self, timeout_s: float) -> Greeting:
        self._zenoh = _import_zenoh()
        self.endpoint.connect(timeout_s).close()
        self._session = self._open_zenoh_session()
        self.connections.callback(self._session.close)
        self._ids = _SessionIds()
        self._server = self._find_deployment(timeout_s)
        self._open_policy_session(timeout_s)
        return Greeting(self._description(), can_reset=True)

    def _open_zenoh_session(self) -> Any:
        settings = {
            "mode": "client",
            "connect": {"endpoints": [self.endpoint.origin.replace("://", "/")]},
            "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
            "transport": {"shared_memory": {"enabled": False}},
        }
        try:
            return self._zenoh.open(self._zenoh.Config.from_json5(json.dumps(settings)))
        except self._zenoh.ZError as error:
            raise NoReplyError(f"{self.endpoint.origin} does not speak Zenoh.") from error

    def _find_deployment(self, timeout_s: float) -> Any:
        """What the one deployment that answers says about itself."""
        key = f"{_DEPLOYMENTS}/{self.options.get('deployment', '*')}/describe"
        deadline_s = time.monotonic() + timeout_s
        # A server's routes reach a new client a moment after it has connected.
        while True:
            replies = self._query(key, "describe", {}, timeout_s)
            if replies:
                break
            if time.monotonic() > deadline_s:
                raise NoReplyError(message("No deployment answered. Check {--option} deployment=NAME."))
            time.sleep(0.1)
        if len(replies) > 1:
            raise InputError(message("Several deployments answered. Name one with {--option} deployment=NAME."))
        deployment = entry(replies[0], "body")
        if not deployment.get("ready"):
            raise NotListeningError("The server is still warming up.")
        return deployment

    def _description(self) -> Description:
        capabilities = self._server["capabilities"]
        cameras = {
            _camera_name(feature): Camera(height=feature["shape"][0], width=feature["shape"][1])
            for feature in self._features("rgb")
        }
        return Description(
            cameras=cameras,
            state_dim=sum(math.prod(feature["shape"]) for feature in self._features("tensor")),
            prediction_horizon=capabilities["prediction_steps"],
            execution_horizon=capabilities["execution_steps"],
            action_queue=False,
            details=simple_values({key: self._server.get(key) for key in ("deployment", "artifact_identity")}),
        )

    def _open_policy_session(self, timeout_s: float) -> None:
        capabilities = self._server["capabilities"]
        self._ids.instance_id = self._server["instance_id"]
        instance_key = f"{_DEPLOYMENTS}/{self._server['deployment']}/instances/{self._ids.instance_id}"
        contract = {
            "features": capabilities["features"],
            "action_feature": capabilities["action_feature"],
            "action_interval": capabilities["action_interval"],
            "expected_artifact": self._server["artifact_identity"],
            "semantics": self._server["semantics"],
            "mode": "chunk",
            "encoding": "raw",
        }
        accepted = self._ask(f"{instance_key}/open", "open", contract, timeout_s)
        self._ids.session_id = accepted["session_id"]
        self._session_key = f"{instance_key}/sessions/{self._ids.session_id}"
        self._sequence = 0
        self._subscribe()
        self.connections.callback(self._leave)
        self._control("reset", timeout_s)

    def _subscribe(self) -> None:
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()

        def receive(sample: Any) -> None:
            replies.put(bytes(sample.payload))

        self._replies = replies
        self._declarations = [
            self._session.declare_subscriber(f"{self._session_key}/act", receive),
            self._session.declare_subscriber(f"{self._session_key}/language/result", receive),
            self._session.liveliness().declare_token(f"{self._session_key}/alive"),
        ]

    def _leave(self) -> None:
        with suppress(PolicyError):
            self._control("close", timeout_s=1.0)

    def reset(self, timeout_s: float) -> None:
        self._ids.generation += 1
        self._control("reset", timeout_s)

    def _control(self, operation: str, timeout_s: float) -> None:
        self._ask(f"{self._session_key}/control", "control", {"operation": operation}, timeout_s)

    def _features(self, kind: str) -> list[Any]:
        return [feature for feature in self._server["capabilities"]["features"] if feature["kind"] == kind]

    def default_inputs(self) -> Protocol:
        return Protocol()

    def default_layout(self, protocol: Protocol) -> Template:
        images = self._features("rgb")
        slots = camera_slots(protocol, [_camera_name(feature) for feature in images])
        layout: Template = {feature["name"]: slots[_camera_name(feature)] for feature in images}
        start = 0
        for feature in self._features("tensor"):
            end = start + math.prod(feature["shape"])
            layout[feature["name"]] = f"$state {start}:{end} {feature['dtype']}"
            start = end
        return layout

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        started_s = time.perf_counter()
        self._sequence += 1
        payload = self._message("observation", self._observation_body(observation))
        stage_ms = {"encode": (time.perf_counter() - started_s) * 1e3}
        self._session.put(f"{self._session_key}/obs", payload, congestion_control=self._zenoh.CongestionControl.BLOCK)
        reply = self._receive(timeout_s)
        worker_s = optional(reply, "body", "server_durations", "worker")
        if isinstance(worker_s, float):
            stage_ms["server"] = worker_s * 1e3
        return Reply(numeric(entry(reply["body"], "canonical_actions")), len(payload), stage_ms)

    def _observation_body(self, observation: Observation) -> dict[str, Any]:
        arrays = self.arrange(observation)
        features = self._server["capabilities"]["features"]
        encoded = {feature["name"]: _encoded(feature, arrays[feature["name"]]) for feature in features}
        return {
            "sequence": self._sequence,
            "artifact_identity": self._server["artifact_identity"],
            "observation_id": uuid.uuid4().hex,
            "capture_time": time.monotonic(),
            "task": observation["instruction"],
            "features": encoded,
            "task_version": 0,
            "delay": 0,
            "cursor": 0,
            "model_continuation": None,
            "canonical_continuation": None,
        }

    def _receive(self, timeout_s: float) -> Any:
        try:
            reply = _checked(codecs.OPENPI.loads(self._replies.get(timeout=timeout_s)))
        except queue.Empty as error:
            raise NoReplyError(f"No reply came within {timeout_s:.4g} s.") from error
        if reply.get("request_id") != self._request_id:
            raise PolicyError("The server's reply does not answer the last request.")
        return reply

    def _message(self, kind: str, body: dict[str, Any]) -> bytes:
        self._request_id = uuid.uuid4().hex
        envelope = {
            "version": 1,
            "message_type": kind,
            "instance_id": self._ids.instance_id,
            "session_id": self._ids.session_id,
            "generation": self._ids.generation,
            "request_id": self._request_id,
            "body": body,
        }
        return codecs.OPENPI.dumps(envelope)

    def _query(self, key: str, kind: str, body: dict[str, Any], timeout_s: float) -> list[Any]:
        replies = self._session.get(key, payload=self._message(kind, body), timeout=timeout_s)
        return [_checked(codecs.OPENPI.loads(bytes(reply.ok.payload))) for reply in replies if reply.ok]

    def _ask(self, key: str, kind: str, body: dict[str, Any], timeout_s: float) -> Any:
        replies = self._query(key, kind, body, timeout_s)
        if not replies:
            raise NoReplyError(f"The server did not answer '{body.get('operation', kind)}'.")
        return replies[0]


def _import_zenoh() -> Any:
    try:
        return importlib.import_module("zenoh")
    except ImportError as error:
        raise InputError("This API needs Zenoh. Install vlaprof with its `zenoh` extra.") from error


def _checked(reply: Any) -> Any:
    if entry(reply, "message_type") == "error":
        raise server_error(reply.get("body"))
    return reply


def _camera_name(feature: Any) -> str:
    return str(feature["name"]).removeprefix("observation.").removeprefix("images.")


def _encoded(feature: Any, array: np.ndarray) -> dict[str, Any]:
    form = {"encoding": "raw", "channel_order": "RGB"} if feature["kind"] == "rgb" else {"endianness": "little"}
    stored = {"shape": feature["shape"], "dtype": array.dtype.name, "data": array.tobytes()}
    return {"__lerobot_type__": feature["kind"], **form, **stored}
