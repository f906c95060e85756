"""The client of LeRobot's server, against a stand-in for the Zenoh session. The peer tests use the real server."""

import socket
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from vlaprof.loadgen import codecs
from vlaprof.loadgen.apis.registry import open_api
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.protocol import Camera, Protocol

zenoh = pytest.importorskip("zenoh")

SESSION_KEY = "lerobot/inference/v1/deployments/arm/instances/i1/sessions/s1"
DEPLOYMENT = {
    "ready": True,
    "deployment": "arm",
    "instance_id": "i1",
    "artifact_identity": "act",
    "semantics": {},
    "capabilities": {
        "features": [
            {"name": "observation.images.top", "kind": "rgb", "shape": [8, 12, 3]},
            {"name": "observation.state", "kind": "tensor", "shape": [4], "dtype": "float32"},
        ],
        "action_feature": {},
        "action_interval": 0.1,
        "prediction_steps": 5,
        "execution_steps": 2,
    },
}


class FakeSession:
    def __init__(self):
        self.received = []
        self.subscribers = {}

    def _receive(self, payload):
        request = codecs.OPENPI.loads(payload)
        self.received.append(request)
        return request

    def _sample(self, **fields):
        return SimpleNamespace(payload=codecs.OPENPI.dumps({"message_type": "reply", **fields}))

    def get(self, key, payload, timeout):
        self._receive(payload)
        return [SimpleNamespace(ok=self._sample(session_id="s1", body=DEPLOYMENT))]

    def put(self, key, payload, congestion_control):
        assert key == f"{SESSION_KEY}/obs"
        request = self._receive(payload)
        body = {"canonical_actions": np.ones((5, 4)), "server_durations": {"worker": 0.25}}
        self.subscribers[f"{SESSION_KEY}/act"](self._sample(request_id=request["request_id"], body=body))

    def declare_subscriber(self, key, callback):
        self.subscribers[key] = callback

    def liveliness(self):
        return SimpleNamespace(declare_token=lambda key: None)

    def close(self):
        pass


def test_a_session_is_opened_used_reset_and_closed(monkeypatch):
    session = FakeSession()
    monkeypatch.setattr(zenoh, "open", lambda config: session)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        with closing(open_api("lerobot", url, {})) as api:
            description = api.connect(timeout_s=1).description
            protocol = api.settle(Protocol(cameras=description.cameras, state_dim=description.state_dim))
            observation = FixedInputs(protocol).timed(0)
            reply = api.infer(observation, timeout_s=1)
            api.reset(timeout_s=1)

    assert description.cameras == {"top": Camera(height=8, width=12)}
    assert reply.actions.shape == (5, 4)
    assert reply.stage_ms["server"] == 250
    assert [(sent["message_type"], sent["session_id"], sent["generation"]) for sent in session.received] == [
        ("describe", "", 0),
        ("open", "", 0),
        ("control", "s1", 0),
        ("observation", "s1", 0),
        ("control", "s1", 1),
        ("control", "s1", 1),
    ]
    body = session.received[3]["body"]
    assert body["sequence"] == 1
    assert body["features"]["observation.images.top"]["data"] == observation["images"]["top"].tobytes()
    assert np.array_equal(body["features"]["observation.state"], observation["state"])
    assert session.received[-1]["body"] == {"operation": "close"}
