"""The dialects of openpi, against their stand-ins."""

import threading
import time
from contextlib import closing

import pytest
from websockets.sync.server import serve

from tests.fakes.foreign import running
from vlaprof.common.errors import ConnectionLostError, InputError
from vlaprof.loadgen import channels
from vlaprof.loadgen.apis.openpi import OpenPi, VllmOmni
from vlaprof.loadgen.endpoint import Endpoint
from vlaprof.protocols.protocol import Camera, Protocol


@pytest.mark.parametrize(("keep_alive_s", "survives"), [(0.05, True), (60, False)])
@pytest.mark.slow
def test_vllm_omnis_connection_outlasts_our_own_long_pause(monkeypatch, keep_alive_s, survives):
    monkeypatch.setattr(channels, "KEEP_ALIVE_S", keep_alive_s)
    with running("vllm", SERVER_IDLE_S="3") as (address, _), closing(VllmOmni(address, {})) as api:
        api.connect(10)
        time.sleep(6)
        if survives:
            api.reset(10)
        else:
            with pytest.raises(ConnectionLostError):
                api.reset(10)


def test_any_other_server_gets_pings_and_no_message(monkeypatch):
    monkeypatch.setattr(channels, "KEEP_ALIVE_S", 0.02)
    pinged = threading.Event()

    def echo(connection):
        process = connection.process_event
        connection.process_event = lambda frame: (frame.opcode.name == "PING" and pinged.set(), process(frame))
        for data in connection:
            connection.send(data)

    with serve(echo, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = Endpoint.parse(f"127.0.0.1:{server.socket.getsockname()[1]}", ("ws",), 0)
        with closing(channels.WebSocket(endpoint, 10)) as channel:
            assert pinged.wait(10)
            assert channel.exchange(b"first", 10) == b"first"


@pytest.mark.parametrize(("options", "numbers"), [({}, (0, 1)), ({"first_camera": "1"}, (1, 2))])
def test_roboarenas_cameras_count_from_0(options, numbers):
    with running("roboarena") as (address, _), closing(OpenPi(address, options)) as api:
        api.connect(10)
        keys = [key for key in api.default_layout(api.default_inputs()) if "exterior" in key]
    assert keys == [f"observation/exterior_image_{number}_left" for number in numbers]


@pytest.mark.parametrize(
    ("options", "stereo", "sent_as"),
    [
        ({}, False, {"1_left": "0_left", "2_left": "1_left"}),
        ({}, False, {"2_left": "1_left", "1_left": "0_left"}),
        ({}, False, {"1_left": "1_left", "0_left": "0_left"}),
        ({}, False, {"1_left": "1_left"}),
        ({}, True, {"1_left": "0_left", "2_left": "1_left", "1_right": "0_right", "2_right": "1_right"}),
        ({"first_camera": "1"}, False, {"0_left": "1_left", "1_left": "2_left"}),
        ({"first_camera": "1"}, False, {"2_left": "2_left", "1_left": "1_left"}),
    ],
)
def test_exterior_cameras_keep_their_order_whichever_number_they_count_from(options, stereo, sent_as):
    api = OpenPi("127.0.0.1:8000", options)
    api.metadata = {"n_external_cameras": 2, "needs_wrist_camera": True, "needs_stereo_camera": stereo}
    keys = {f"exterior_image_{ours}": f"exterior_image_{theirs}" for ours, theirs in sent_as.items()}
    keys["wrist_image_left"] = "wrist_image_left"
    layout = api.default_layout(Protocol(cameras=dict.fromkeys(keys, Camera(height=8, width=8))))
    images = {key: slot for key, slot in layout.items() if "image" in key}
    assert images == {f"observation/{key}": f"$image {camera}" for camera, key in keys.items()}


def test_another_first_camera_is_refused():
    with pytest.raises(InputError, match="Choose 0 or 1"):
        OpenPi("127.0.0.1:8000", {"first_camera": "2"})
