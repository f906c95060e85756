"""`host --api openpi`, over a real WebSocket. tests/peers has openpi's own client."""

import re
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support import hosted, started, vlaprof, write_policy
from vlaprof.loadgen.codecs import MSGPACK_NUMPY, OPENPI
from vlaprof.protocols.protocol import MAX_REQUEST_BYTES

ECHO = """
if observation["instruction"] == "fail":
    raise ValueError("no such task")
images = observation["images"]
row = [*observation["state"], images["exterior"].mean(), images["wrist"].mean(), self.calls]
return np.array([[row] * 5])
"""
DROID = {
    "observation/exterior_image_1_left": np.full((224, 224, 3), 10, np.uint8),
    "observation/wrist_image_left": np.full((224, 224, 3), 20, np.uint8),
    "observation/joint_position": np.arange(7.0),
    "observation/gripper_position": np.array([7.0]),
    "prompt": "go",
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    path = tmp_path_factory.mktemp("openpi") / "policy.py"
    policy = write_policy("def reset(self):\n    self.calls = 0", infer=ECHO, name=path)
    with hosted(policy, "--api", "openpi", "--protocol", "openpi-droid") as url:
        yield url


@contextmanager
def client(url, **options):
    with connect(url.replace("http", "ws"), compression=None, proxy=None, **options) as socket:
        socket.greeting = OPENPI.loads(socket.recv(30))
        yield socket


def ask(socket, message):
    socket.send(OPENPI.dumps(message))
    return OPENPI.loads(socket.recv(30))


def metric(url, name):
    found = re.search(rf"^vlaprof_server_{re.escape(name)} (\S+)", httpx.get(f"{url}/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def test_actions_come_from_the_layouts_inputs_and_are_counted(url):
    before = metric(url, "request_seconds_count")
    with client(url) as socket:
        replies = [ask(socket, DROID) for _ in range(2)]
        assert "'observation/joint_position' (7 float32)" in socket.greeting["expects"]
    np.testing.assert_array_equal(replies[1]["actions"], [[*range(8), 10, 20, 2]] * 5)
    assert replies[1]["server_timing"]["infer_ms"] >= replies[1]["policy_timing"]["infer_ms"] > 0
    assert metric(url, "request_seconds_count") == before + 2
    assert httpx.get(f"{url}/healthz").text == "OK\n"


def test_a_connection_resets_the_policy_unless_another_is_open(url):
    with client(url) as first:
        assert ask(first, DROID)["actions"][0, -1] == 1
        with client(url) as second:
            assert ask(second, DROID)["actions"][0, -1] == 2
    with client(url) as third:
        assert ask(third, DROID)["actions"][0, -1] == 1


def array(**fields):
    return OPENPI.dumps({"a": {b"__ndarray__": True, **{key.encode(): value for key, value in fields.items()}}})


@pytest.mark.parametrize(
    ("payload", "words", "code"),
    [
        (OPENPI.dumps({"state": np.zeros(8)}), "Expected: 'observation/exterior_image_1_left' (224×224×3 uint8)", 400),
        (OPENPI.dumps([1]), "Received: a list", 400),
        (OPENPI.dumps({**DROID, "prompt": "fail"}), "ValueError: no such task", 500),
        (MSGPACK_NUMPY.dumps(DROID), "msgpack-numpy", 400),
        (array(data=bytes(8), dtype="|O", shape=[1]), "has the type object", 400),
        (array(data=b"", dtype="<f4", shape=[2**40]), "not msgpack", 400),
        (array(), "not msgpack", 400),
        (b"\x91" * 5000, "not msgpack", 400),
        ("{}", "The message is text", 400),
    ],
    ids=range(9),
)
def test_an_error_is_sent_as_text_and_counted(url, payload, words, code):
    before = metric(url, f'errors_total{{code="{code}"}}')
    with client(url) as socket:
        socket.send(payload)
        assert words in socket.recv(30)
        with pytest.raises(ConnectionClosed, match="1011"):
            socket.recv(30)
    assert metric(url, f'errors_total{{code="{code}"}}') == before + 1


def test_the_limits_are_those_of_http(url):
    with pytest.raises(InvalidStatus, match="403"), client(url, origin="http://localhost"):
        pass
    with client(url) as socket:
        assert "actions" in ask(socket, {**DROID, "more": bytes(20 * 2**20)})
        with pytest.raises(ConnectionClosed):
            ask(socket, {**DROID, "more": bytes(MAX_REQUEST_BYTES)})
    assert metric(url, 'errors_total{code="413"}') == 1


def attach(url):
    result = vlaprof("attach", url.replace("http", "ws"), "--api", "openpi", "--requests", 20, "--warmup", 2, "--json")
    assert result.code == 0, result.text
    return result.json


@pytest.mark.slow
def test_attach_learns_the_inputs_from_the_server(url):
    assert attach(url)["workload"]["reply_shape"] == [5, 11]
    Path("robot.yaml").write_text("cameras: {top: {height: 16, width: 24}}\nstate: {arm: 2, grip: 1}")
    policy = write_policy(infer="return observation['state']['arm'] + np.ones((4, 2))")
    with hosted(policy, "--api", "openpi", "--protocol", "robot.yaml") as other:
        assert attach(other)["protocol"]["cameras"] == {"top": {"height": 16, "width": 24}}


@pytest.mark.slow
def test_without_the_api_the_client_and_the_log_name_the_cause():
    with started("host", write_policy(), "--port", 0, "--device", "cpu") as process:
        url = re.search(r"http://[\d.]+:\d+", process.stderr.readline())[0]
        with pytest.raises(ConnectionClosed, match="start it with `vlaprof host --api openpi`"), client(url):
            pass
        assert "start it with `vlaprof host --api openpi`" in process.stderr.readline()
        assert httpx.get(f"{url}/v2/health/ready").status_code == 200


@pytest.mark.slow
def test_a_layout_that_does_not_fit_is_refused_at_the_start():
    Path("robot.yaml").write_text("cameras: {}\nstate_dim: 8\nlayout: {joints: $state 0:7}")
    result = vlaprof("host", write_policy(), "--api", "openpi", "--protocol", "robot.yaml", "--port", 0)
    assert result.code == 2 and "leaves out 1 of them" in result.text
