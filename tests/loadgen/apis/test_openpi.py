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


@pytest.mark.parametrize(("keep_alive_s", "survives"), [(0.05, True), (60, False)])
def test_vllm_omnis_connection_outlasts_our_own_long_pause(monkeypatch, keep_alive_s, survives):
    monkeypatch.setattr(channels, "KEEP_ALIVE_S", keep_alive_s)
    with running("vllm", SERVER_IDLE_S="0.8") as (address, _), closing(VllmOmni(address, {})) as api:
        api.connect(10)
        time.sleep(1.2)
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


def test_another_first_camera_is_refused():
    with pytest.raises(InputError, match="Choose 0 or 1"):
        OpenPi("127.0.0.1:8000", {"first_camera": "2"})
