"""A real `vlaprof host`, and plain HTTP clients."""

import http.client
import json
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fakes.gpu_run import POLICY
from tests.support import hosted, started, vlaprof, wait_for, write_policy
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.profiler.measure.own_server import listen
from vlaprof.protocols.wire import INFER_PATH

REQUEST = {"inputs": [{"name": "state", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}
ECHO = "return observation['state'][None] * 2"


@pytest.mark.slow
def test_the_policy_has_one_thread_with_gradients_off_and_calls_never_overlap():
    load = "import threading, torch; self.thread, self.busy = threading.get_ident(), False"
    infer = """
        import threading, torch
        assert threading.get_ident() == self.thread and not self.busy and not torch.is_grad_enabled()
        self.busy = True
        time.sleep(0.002)
        self.busy = False
        return torch.zeros(8, 7, dtype=torch.bfloat16)
    """
    with hosted(write_policy(load=load, infer=infer)) as url, httpx.Client(base_url=url, trust_env=False) as client:

        def ask(number):
            if number % 4 == 1:
                return client.get("/v2/health/ready")
            if number % 4 == 3:
                return client.get("/metrics")
            return client.post(INFER_PATH, json=REQUEST)

        with ThreadPoolExecutor(8) as pool:
            assert {reply.status_code for reply in pool.map(ask, range(80))} == {200}
        families = {family.name: family for family in text_string_to_metric_families(client.get("/metrics").text)}
        counts = [s.value for s in families["vlaprof_server_request_seconds"].samples if s.name.endswith("_count")]
        assert counts == [40]
        stages = families["vlaprof_server_stage_seconds"].samples
        assert next(s.value for s in stages if s.name.endswith("_sum") and s.labels["stage"] == "model") >= 40 * 0.002


def test_metrics_have_the_allocators_memory(install_driver):
    with hosted(f"{POLICY}:ignores_its_device") as url:
        assert (
            "vlaprof_server_memory_reserved_bytes 2.147483648e+09" in httpx.get(f"{url}/metrics", trust_env=False).text
        )


def test_health_answers_while_the_policy_works():
    infer = "open('entered', 'w')\nwhile not os.path.exists('latch'): time.sleep(0.01)\n" + ECHO
    with hosted(write_policy(infer=infer)) as url, ThreadPoolExecutor() as pool:
        pending = pool.submit(httpx.post, url + INFER_PATH, json=REQUEST, timeout=60, trust_env=False)
        wait_for(Path("entered").exists)
        assert httpx.get(f"{url}/v2/health/ready", trust_env=False).status_code == 200
        Path("latch").touch()
        assert pending.result().json()["outputs"][0]["data"] == [2, 4]


@pytest.mark.slow
def test_the_accepted_socket_has_nagles_algorithm_off():
    infer = """
        import gc, socket
        accepted = [s for s in gc.get_objects() if isinstance(s, socket.socket) and "raddr=('127" in repr(s)]
        return [[s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for s in accepted]]
    """
    with hosted(write_policy(infer=infer)) as url:
        assert set(httpx.post(url + INFER_PATH, json=REQUEST, trust_env=False).json()["outputs"][0]["data"]) == {1}


@pytest.mark.slow
def test_arrays_that_the_policy_keeps_are_not_overwritten():
    infer = "self.kept = getattr(self, 'kept', observation['state'])\nreturn self.kept[None]"
    with hosted(write_policy(infer=infer)) as url:
        for values in (b"\0\0\x80\x3f", b"\0\0\0\x40"):
            tensor = {"name": "state", "datatype": "FP32", "shape": [1], "parameters": {"binary_data_size": 4}}
            header = json.dumps({"inputs": [tensor]}).encode().ljust(128)
            headers = {"Inference-Header-Content-Length": "128"}
            reply = httpx.post(url + INFER_PATH, content=header + values, headers=headers, trust_env=False)
            assert reply.json()["outputs"][0]["data"] == [1]


@pytest.mark.parametrize(
    "keep",
    [
        "image",
        "image[100:, ::2].T",
        "memoryview(image)",
        pytest.param("__import__('torch').from_numpy(image)[1:]", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_large_frames_arrive_writable_and_stay_as_the_policy_left_them(keep):
    infer = f"""
        image = observation["images"]["head"]
        image += 1
        if self.calls % 2:
            self.kept.append({keep})
        return [[np.asarray(each).min(), np.asarray(each).max()] for each in [*self.kept, image]]
    """
    with hosted(write_policy(load="self.kept = []", infer=infer)) as url, closing(HttpConnection(url)) as connection:
        client = KServeClient(connection)
        for value in (10, 20, 30, 40, 50, 60):
            reply = client.send({"images.head": np.full((480, 640, 3), value, np.uint8)}, timeout_s=60)
    assert reply.actions.tolist() == [[11, 11], [31, 31], [51, 51], [61, 61]]


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def test_bad_requests_are_refused_and_the_server_goes_on():
    def tensor(**changes):
        return {"json": {"inputs": [{**REQUEST["inputs"][0], **changes}]}}

    refusals = [
        ({"content": pickle.dumps(Touches())}, 400),
        ({"json": []}, 400),
        (tensor(shape=[3]), 400),
        (tensor(datatype="OBJECT"), 400),
        (tensor(name="other"), 400),
        (tensor(parameters={"binary_data_size": 99}), 400),
        ({"content": iter([b"{}"])}, 411),
        ({"json": REQUEST, "headers": {"Origin": "http://page.invalid"}}, 403),
    ]
    with hosted(write_policy(infer=ECHO)) as url:
        for request, status in refusals:
            reply = httpx.post(url + INFER_PATH, **request, trust_env=False)
            assert (reply.status_code, list(reply.json())) == (status, ["error"])
        oversized = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        oversized.request("POST", INFER_PATH, headers={"Content-Length": str(2**40)})
        reply = oversized.getresponse()
        assert reply.status == 413 and b"64 MiB" in reply.read()
        oversized.close()
        assert httpx.post(f"{url}/vlaprof/release-cache", trust_env=False).status_code == 404
        assert httpx.post(url + INFER_PATH, json=REQUEST, trust_env=False).status_code == 200
    assert not Path("unpickled").exists()


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0) as taken:
        assert taken.proto == socket.IPPROTO_TCP
        result = vlaprof("host", write_policy(), "--device", "cpu", "--port", taken.getsockname()[1])
    assert result.code == 2 and "already in use" in result.err


@pytest.mark.parametrize(("load", "cause"), [("1 / 0", "ZeroDivisionError"), ("os._exit(4)", "exited with code 4")])
@pytest.mark.slow
def test_host_ends_when_its_policy_fails_to_load(load, cause):
    with started("host", write_policy(load=load), "--device", "cpu", "--port", 0) as process:
        assert cause in process.communicate(timeout=60)[1].splitlines()[-1]
        assert process.returncode == 3
