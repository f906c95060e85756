"""LeRobot's own policy server from 0.7, over Zenoh. It serves one session at a time."""

import importlib
import json
import math
import queue
import time
import uuid
from contextlib import suppress
from typing import Any

import numpy as np

from vlaprof.common.errors import InputError, NoReplyError, NotListeningError, PolicyError
from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.base import Api, Template, camera_slots, entry, numeric, optional, server_error, simple_values
from vlaprof.loadgen.client import Greeting, Reply
from vlaprof.protocols.control import Description
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Camera, Protocol

_DEPLOYMENTS = "lerobot/inference/v1/deployments"


class LeRobot(Api):
    schemes = ("tcp",)
    default_port = 7447
    option_names = ("deployment",)
    serves_one_client = True

    def connect(self, timeout_s: float) -> Greeting:
        try:
            zenoh = importlib.import_module("zenoh")
        except ImportError as error:
            raise InputError("This API needs Zenoh. Install vlaprof with its `zenoh` extra.") from error
        self.endpoint.connect(timeout_s).close()
        settings = {
            "mode": "client",
            "connect": {"endpoints": [self.endpoint.origin.replace("://", "/")]},
            "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
            "transport": {"shared_memory": {"enabled": False}},
        }
        try:
            self._zenoh, self._session = zenoh, zenoh.open(zenoh.Config.from_json5(json.dumps(settings)))
        except zenoh.ZError as error:
            raise NoReplyError(f"{self.endpoint.origin} does not speak Zenoh.") from error
        self.connections.callback(self._session.close)
        self._ids = {"instance_id": "", "session_id": "", "generation": 0}
        self._server = self._describe(timeout_s)
        self._open(timeout_s)
        offered = self._server["capabilities"]
        description = Description(
            cameras={
                _camera_name(each): Camera(height=each["shape"][0], width=each["shape"][1])
                for each in self._features("rgb")
            },
            state_dim=sum(math.prod(each["shape"]) for each in self._features("tensor")),
            prediction_horizon=offered["prediction_steps"],
            execution_horizon=offered["execution_steps"],
            action_queue=False,
            details=simple_values({key: self._server.get(key) for key in ("deployment", "artifact_identity")}),
        )
        return Greeting(description, can_reset=True)

    def _describe(self, timeout_s: float) -> Any:
        key, deadline_s = f"{_DEPLOYMENTS}/{self.options.get('deployment', '*')}/describe", time.monotonic() + timeout_s
        # A server's routes reach a new client a moment after it has connected.
        while not (found := self._query(key, "describe", {}, timeout_s)):
            if time.monotonic() > deadline_s:
                raise NoReplyError("No deployment answered. Check --option deployment=NAME.")
            time.sleep(0.1)
        if len(found) > 1:
            raise InputError("Several deployments answered. Name one with --option deployment=NAME.")
        if not entry(found[0], "body").get("ready"):
            raise NotListeningError("The server is still warming up.")
        return found[0]["body"]

    def _open(self, timeout_s: float) -> None:
        server, offered = self._server, self._server["capabilities"]
        self._ids["instance_id"] = server["instance_id"]
        instance = f"{_DEPLOYMENTS}/{server['deployment']}/instances/{server['instance_id']}"
        contract = {key: offered[key] for key in ("features", "action_feature", "action_interval")}
        contract |= {"expected_artifact": server["artifact_identity"], "semantics": server["semantics"]}
        accepted = self._ask(f"{instance}/open", "open", contract | {"mode": "chunk", "encoding": "raw"}, timeout_s)
        self._ids["session_id"] = accepted["session_id"]
        self._key, self._sequence = f"{instance}/sessions/{accepted['session_id']}", 0
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies = replies
        self._declared = [
            self._session.declare_subscriber(f"{self._key}/{name}", lambda sample: replies.put(bytes(sample.payload)))
            for name in ("act", "language/result")
        ]
        self._declared.append(self._session.liveliness().declare_token(f"{self._key}/alive"))
        self.connections.callback(self._leave)
        self._control("reset", timeout_s)

    def _leave(self) -> None:
        with suppress(PolicyError):
            self._control("close", 1.0)

    def reset(self, timeout_s: float) -> None:
        self._ids["generation"] += 1  # type: ignore[operator]
        self._control("reset", timeout_s)

    def _control(self, operation: str, timeout_s: float) -> None:
        self._ask(f"{self._key}/control", "control", {"operation": operation}, timeout_s)

    def _features(self, kind: str) -> list[Any]:
        return [each for each in self._server["capabilities"]["features"] if each["kind"] == kind]

    def default_inputs(self) -> Protocol:
        return Protocol()

    def default_layout(self, protocol: Protocol) -> Template:
        slots, start = camera_slots(protocol, [_camera_name(each) for each in self._features("rgb")]), 0
        layout: Template = {each["name"]: slots[_camera_name(each)] for each in self._features("rgb")}
        for each in self._features("tensor"):
            end = start + math.prod(each["shape"])
            layout[each["name"]], start = f"$state {start}:{end} {each['dtype']}", end
        return layout

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        started_s, arranged, self._sequence = time.perf_counter(), self.arrange(observation), self._sequence + 1
        features = {
            each["name"]: _encoded(each, arranged[each["name"]]) for each in self._server["capabilities"]["features"]
        }
        body = {
            "sequence": self._sequence,
            "artifact_identity": self._server["artifact_identity"],
            "observation_id": uuid.uuid4().hex,
            "capture_time": time.monotonic(),
            "task": observation["instruction"],
            "features": features,
            **dict.fromkeys(("task_version", "delay", "cursor"), 0),
            **dict.fromkeys(("model_continuation", "canonical_continuation")),
        }
        payload = self._message("observation", body)
        stage_ms = {"encode": (time.perf_counter() - started_s) * 1e3}
        self._session.put(f"{self._key}/obs", payload, congestion_control=self._zenoh.CongestionControl.BLOCK)
        try:
            reply = _checked(codecs.OPENPI.loads(self._replies.get(timeout=timeout_s)))
        except queue.Empty as error:
            raise NoReplyError(f"No reply came within {timeout_s:.4g} s.") from error
        if reply.get("request_id") != self._request_id:
            raise PolicyError("The server's reply does not answer the last request.")
        if isinstance(worker_s := optional(reply, "body", "server_durations", "worker"), float):
            stage_ms["server"] = worker_s * 1e3
        return Reply(numeric(entry(reply["body"], "canonical_actions")), len(payload), stage_ms)

    def _message(self, kind: str, body: dict[str, Any]) -> bytes:
        self._request_id = uuid.uuid4().hex
        envelope = {"version": 1, "message_type": kind, **self._ids, "request_id": self._request_id, "body": body}
        return codecs.OPENPI.dumps(envelope)

    def _query(self, key: str, kind: str, body: dict[str, Any], timeout_s: float) -> list[Any]:
        replies = self._session.get(key, payload=self._message(kind, body), timeout=timeout_s)
        return [_checked(codecs.OPENPI.loads(bytes(reply.ok.payload))) for reply in replies if reply.ok]

    def _ask(self, key: str, kind: str, body: dict[str, Any], timeout_s: float) -> Any:
        if not (replies := self._query(key, kind, body, timeout_s)):
            raise NoReplyError(f"The server did not answer '{body.get('operation', kind)}'.")
        return replies[0]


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
