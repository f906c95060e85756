"""openpi's own client, against `host`."""

import json
import subprocess

import pytest

from tests.support import hosted, vlaprof, write_policy

pytestmark = pytest.mark.peers
ROBOT = """
import json, sys
import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

client = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]))
images = {name: np.full((3, 224, 224), 5, np.uint8) for name in sys.argv[2:]}
observation = {"images": images, "state": np.arange(14.0), "prompt": np.str_("go"), "step": np.int64(3)}
broker = ActionChunkBroker(client, action_horizon=2)
print(json.dumps([broker.infer(observation)["actions"].tolist() for _ in range(3)]))
"""
ALOHA = ("cam_high", "cam_low", "cam_left_wrist", "cam_right_wrist")
INFER = "return observation['state'] + observation['images']['cam_high'][0, 0, 2] * np.arange(4)[:, None]"


@pytest.fixture
def robot(peer_python):
    def run(url, *cameras):
        command = [peer_python("policy-servers"), "-c", ROBOT, url.rpartition(":")[2], *cameras]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


def test_an_aloha_robot_needs_no_layout(robot):
    with hosted(write_policy(infer=INFER), "--api", "openpi", "--protocol", "openpi-aloha") as url:
        done = robot(url, *ALOHA)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == [list(range(start, start + 14)) for start in (0, 5, 0)]
        assert "has no 'images.cam_left_wrist'" in robot(url, "cam_high").stderr


def test_the_oldest_environment_tells_the_client_and_names_what_it_lacks(robot, peer_python):
    arguments = (write_policy(), "--python", peer_python("oldest"))
    with hosted(*arguments) as url:
        assert "start it with `vlaprof host --api openpi`" in robot(url, *ALOHA).stderr
    result = vlaprof("host", *arguments, "--api", "openpi", "--port", 0)
    assert result.code == 2 and "pip install msgpack websockets" in result.text
