"""Stand-ins for other projects' servers, each as strict as the real one, with a model that sleeps.

python policy_servers.py KIND PORT [FAULT]

The codecs here are written apart from vlaprof's own.
"""

import base64
import io
import json
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import msgpack
import numpy as np
import zmq
from PIL import Image
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

MODEL_S = 0.02
KIND, PORT, FAULT = [*sys.argv[1:], ""][:3]
TOKEN = os.environ.get("SERVER_TOKEN")
calls = 0


def model(*shape):
    global calls
    calls += 1
    if "SERVER_IS_LAZY" in os.environ:
        take_gpu_memory()
    if FAULT == "compiles" and calls == 1:
        time.sleep(6)
    if calls == 10:
        if FAULT == "raises":
            raise RuntimeError(f"CUDA error: device-side assert {(TOKEN or '')!r}")
        if FAULT == "dies":
            os._exit(9)
        if FAULT == "hangs":
            time.sleep(120)
        if FAULT == "oversized":
            return np.zeros((2**20, 17), np.float32)
    time.sleep(MODEL_S)
    return np.random.rand(*shape).astype(np.float32)


def expect(array, dtype, *shape):
    assert isinstance(array, np.ndarray), f"not an array: {type(array)}"
    assert array.dtype == dtype and len(array.shape) == len(shape), f"{array.dtype} {array.shape}"
    assert all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)), array.shape


def openpi_pack(message):
    def fields(array):
        return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}

    return msgpack.packb(message, default=fields)


def openpi_unpack(data):
    def array(o):
        return np.ndarray(o[b"shape"], o[b"dtype"], o[b"data"]) if b"__ndarray__" in o else o

    return msgpack.unpackb(data, object_hook=array)


def serve_like_openpi(answer, metadata=None):
    def handle(connection):
        assert not connection.request.headers.get("Sec-WebSocket-Extensions"), "compression was offered"
        connection.send(openpi_pack(metadata or {}))
        for data in connection:
            try:
                reply = openpi_pack(answer(openpi_unpack(data)))
                for _ in range(2 if FAULT == "repeats" and calls == 2 else 1):
                    connection.send(reply)
            except Exception:
                connection.send(traceback.format_exc())
                connection.close(1011)
                return

    def authorise(connection, request):
        if TOKEN and request.headers.get("Authorization") != f"Api-Key {TOKEN}":
            return connection.respond(401, "no")
        return None

    serve(handle, "127.0.0.1", int(PORT), max_size=None, process_request=authorise).serve_forever()


def openpi(request):
    assert isinstance(request["prompt"], str)
    if KIND == "openpi":
        assert "cam_high" in request["images"]
        assert set(request["images"]) <= {"cam_high", "cam_low", "cam_left_wrist", "cam_right_wrist"}
        for image in request["images"].values():
            expect(image, np.uint8, 3, None, None)
        expect(request["state"], np.float32, 14)
    else:
        droid = {"exterior_image_1_left": (224, 224, 3), "wrist_image_left": (224, 224, 3)}
        droid |= {"joint_position": (7,), "gripper_position": (1,)}
        libero = {"image": (224, 224, 3), "wrist_image": (224, 224, 3), "state": (8,)}
        for key, shape in (droid if KIND == "openpi-droid" else libero).items():
            assert request[f"observation/{key}"].shape == shape
    return {"actions": model(50, 14), "policy_timing": {"infer_ms": 0.1}, "server_timing": {"infer_ms": 7.0}}


def serve_dialect():
    """RoboArena, vLLM-Omni with pi0, and SGLang."""
    arena = {"image_resolution": [180, 320], "needs_wrist_camera": True, "n_external_cameras": 2}
    sglang = {"object": "action.metadata", "input": {"image_keys": ["base"], "image_size": [224, 224], "state_dim": 8}}
    greeting, path = {
        "roboarena": (arena, "/"),
        "vllm": ({"needs_wrist_camera": True, "max_cameras": 3}, "/v1/realtime/robot/openpi"),
        "sglang": (sglang, "/openpi/policy"),
    }[KIND]

    def answer(request):
        if KIND == "sglang":
            expect(request["images"]["base"], np.uint8, 224, 224, 3)
            return openpi_pack({"actions": model(50, *request["state"].shape), "server_timing": {"infer_ms": 7.0}})
        if request["endpoint"] == "reset":
            return "reset successful" if KIND == "roboarena" else openpi_pack({"status": "reset successful"})
        if KIND == "vllm":
            expect(request["observation.images.base_0_rgb"], np.uint8, 224, 224, 3)
            return openpi_pack(model(50, 32))
        for view in ("exterior_image_0", "exterior_image_1", "wrist_image"):
            expect(request[f"observation/{view}_left"], np.uint8, 180, 320, 3)
        expect(request["observation/cartesian_position"], np.float32, 6)
        return openpi_pack({"actions": model(10, 8)})

    def handle(connection):
        assert connection.request.path == path
        connection.send(openpi_pack(greeting))
        idle_s = float(os.environ.get("SERVER_IDLE_S", 30)) if KIND == "vllm" else None
        with suppress(TimeoutError, ConnectionClosed):
            while True:
                data = connection.recv(idle_s)
                if data or KIND != "vllm":
                    connection.send(answer(openpi_unpack(data)))

    serve(handle, "127.0.0.1", int(PORT), max_size=None).serve_forever()


def serve_xpolicylab():
    """It answers an id that it has seen from a cache, on any connection."""
    replies = {}

    def fields(a):
        return {b"nd": True, b"type": a.dtype.str, b"kind": b"", b"shape": a.shape, b"data": a.tobytes()}

    def array(o):
        return np.ndarray(o[b"shape"], o[b"type"], o[b"data"]) if b"nd" in o else o

    def answer(request):
        assert isinstance(request["evaluation_id"], str)
        if request["message_type"] != "infer":
            return {"hello": "hello_ack", "reset": "reset_result"}[request["message_type"]], {"ok": True}
        seen = request["payload"]["observation"]
        expect(seen["vision"]["cam_head"]["color"], np.uint8, None, None, 3)
        expect(seen["state"]["right_arm_joint_state"], np.float32, 6)
        steps = [{"arm_joint_state": step[:6], "ee_joint_state": step[6:]} for step in model(20, 7)]
        return "infer_result", {"actions": steps, "latency_ms": 7.0}

    def handle(connection):
        for request in (msgpack.unpackb(data, object_hook=array) for data in connection):
            key = request["message_id"]
            kind, payload = replies[key] = replies.get(key) or answer(request)
            connection.send(
                msgpack.packb({"message_type": kind, "message_id": key, "payload": payload}, default=fields)
            )

    serve(handle, "127.0.0.1", int(PORT), max_size=None).serve_forever()


class Buffer:
    def __init__(self, length):
        self.length, self.actions, self.step = length, [], 0

    def pop(self):
        self.actions, self.step = self.actions or list(model(self.length, 14)), self.step + 1
        return self.actions.pop()


buffer = None


def openpi_buffered(request):
    """A fork that pops a chunk, and repeats that chunk's timing."""
    global buffer
    buffer = buffer or Buffer(20)
    return {"actions": buffer.pop(), "server_timing": {"infer_ms": 20.0}}


def relay():
    """As docker-proxy does. FAULT is the server's port."""

    def copy(source, sink):
        while data := source.recv(2**16):
            sink.sendall(data)

    with socket.create_server(("127.0.0.1", int(PORT))) as listener:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(FAULT)))
            for pair in (ends, ends[::-1]):
                threading.Thread(target=copy, args=pair, daemon=True).start()


def lingbot(request):
    global buffer
    assert "path_to_pi_model" not in request
    if request.get("reset"):
        assert request["robo_name"] == "robotwin"
        buffer = Buffer(50)
        return {"action": None}
    assert buffer, "'NoneType' object has no attribute 'org_features'"
    for camera in ("cam_high", "cam_left_wrist", "cam_right_wrist"):
        expect(request[f"observation.images.{camera}"], np.uint8, None, None, 3)
    expect(request["observation.state"], np.float32, 14)
    assert isinstance(request["task"], str)
    if KIND == "lingbot-agilex":
        return {
            "action.arm.position": model(50, 12),
            "action.effector.position": np.zeros((50, 2)),
            "server_timing": {},
        }
    return {"action": model(50, 14) if KIND == "lingbot" else buffer.pop(), "server_timing": {"infer_ms": 7.0}}


def starvla(request):
    try:
        (example,) = request["examples"]
        assert len(example["image"]) == 3 and isinstance(example["lang"], str) and "state" not in example
        for image in example["image"]:
            expect(image, np.uint8, 224, 224, 3)
        assert KIND == "abot" or request["unnorm_key"] == "robotwin"
        data = {"normalized_actions" if KIND == "abot" else "actions": model(1, 50, 14)}
        return {"status": "ok", "ok": True, "type": "inference_result", "data": data}
    except Exception as error:
        return {"status": "error", "ok": False, "type": "inference_result", "error": {"message": repr(error)}}


def serve_openwam():
    shared = Buffer(32)
    shared.actions, shared.step = [np.zeros(14)] * 5, 27

    def answer(request):
        if request["type"] == "ping":
            return {"type": "pong"}
        if request["type"] == "reset":
            if FAULT != "shared":
                shared.actions, shared.step = [], 0
            return {"type": "reset_ack"}
        assert "head_camera" in request["images"] and isinstance(request["prompt"], str)
        for key, text in request["images"].items():
            assert key in ("head_camera", "left_wrist_camera", "right_wrist_camera")
            Image.open(io.BytesIO(base64.b64decode(text))).load()
        assert isinstance(request["state"], list)
        return {"type": "action", "action": shared.pop().tolist(), "step": shared.step, "latency_ms": 7.0}

    def handle(connection):
        for text in connection:
            try:
                connection.send(json.dumps(answer(json.loads(text))))
            except Exception as error:
                connection.send(json.dumps({"type": "error", "code": "internal_error", "message": str(error)}))

    serve(handle, "127.0.0.1", int(PORT), max_size=2**25).serve_forever()


def serve_gr00t():
    newest, oldest = KIND == "gr00t-n1.7", KIND == "gr00t-n1.5"
    video, frames, widths = ["image", "wrist_image"], 1, {"x": 1, "y": 1, "z": 1, "gripper": 2}
    if oldest:
        video, widths = ["ego_view"], {"left_arm": 7, "left_hand": 6, "waist": 3}
    if newest:
        video, frames, widths = ["exterior_image_1_left"], 2, {"eef_9d": 9, FAULT or "gripper_position": 1}
    sentence, batch = "annotation.human.action.task_description", () if oldest else (1,)

    def pack(array):
        if newest:
            return {
                b"nd": True,
                b"type": array.dtype.str,
                b"kind": b"",
                b"shape": array.shape,
                b"data": array.tobytes(),
            }
        np.save(stream := io.BytesIO(), array)
        return {"__ndarray_class__": True, "as_npy": stream.getvalue()}

    def unpack(o):
        if newest:
            return np.ndarray(o[b"shape"], o[b"type"], o[b"data"]) if b"nd" in o else o
        return np.load(io.BytesIO(o["as_npy"])) if "__ndarray_class__" in o else o

    def modality(name, keys, steps=1):
        keys = [f"{name}.{key}" if oldest and name != "language" else key for key in keys]
        fields = {"modality_keys": keys, "delta_indices": [0] * steps}
        marker = "__ModalityConfig__" if newest else "__ModalityConfig_class__"
        return {marker: True, "as_json": json.dumps(fields) if oldest else fields}

    def answer(request):
        assert request["endpoint"] != "kill"
        if TOKEN and request.get("api_token") != TOKEN:
            return {"error": "Unauthorized: Invalid API token"}
        if request["endpoint"] == "get_modality_config":
            parts = {"video": (video, frames), "state": (widths,), "action": (widths, 16), "language": ([sentence],)}
            return {name: modality(name, *arguments) for name, arguments in parts.items()}
        seen = request["data"] if oldest else request["data"]["observation"]
        flat = oldest or KIND == "gr00t-sim"
        for key in video:
            expect(seen[f"video.{key}"] if flat else seen["video"][key], np.uint8, *batch, frames, None, None, 3)
        for key, width in widths.items():
            expect(seen[f"state.{key}"] if flat else seen["state"][key], np.float32, *batch, 1, width)
        assert isinstance(seen[sentence][0] if flat else seen["language"][sentence][0][0], str)
        chunk = model(*batch, 16, 7)
        actions = {"arm": chunk[..., :6], "gripper": chunk[..., 6] if oldest else chunk[..., 6:]}
        return actions if oldest else [actions, {}]

    replies = zmq.Context().socket(zmq.REP)
    replies.bind(f"tcp://127.0.0.1:{PORT}")
    while True:
        try:
            reply = answer(msgpack.unpackb(replies.recv(), object_hook=unpack))
        except Exception as error:
            reply = {"error": repr(error)}
        replies.send(msgpack.packb(reply, default=pack))


def openvla(path, body):
    def array(o):
        return np.ndarray(o["shape"], o["dtype"], base64.b64decode(o["__numpy__"])) if "__numpy__" in o else o

    def fields(a):
        return {"__numpy__": base64.b64encode(a.tobytes()).decode(), "dtype": a.dtype.str, "shape": a.shape}

    if path != "/act":
        return 404, {"detail": "Not Found"}
    try:
        request = json.loads(body, object_hook=array)
        assert isinstance(request["instruction"], str)
        if KIND == "openvla":
            expect(request["image"], np.uint8, None, None, 3)
            assert request["unnorm_key"] == "bridge_orig"
            return 200, fields(model(7))
        expect(request["full_image"], np.uint8, 224, 224, 3)
        assert sum("wrist" in key for key in request) == 1 and request["state"].shape == (8,)
        return 200, [fields(action) for action in model(8, 7)]
    except Exception:
        return 200, "error"


def kserve(path, body):
    """Without the binary extension, and with inputs as an exported model has them."""
    inputs = {"pixels": ("FP32", [-1, 3, 32, 48]), "joints": ("FP32", [-1, 6]), "task": ("BYTES", [-1, 1])}
    if path == "/v2":
        return 200, {"name": "kserve", "extensions": []}
    if path == "/v2/models/arm":
        return 200, {"name": "arm", "inputs": [{"name": k, "datatype": t, "shape": s} for k, (t, s) in inputs.items()]}
    if path != "/v2/models/arm/infer":
        return 400, {"error": "unknown model"}
    sent = {tensor["name"]: tensor for tensor in json.loads(body)["inputs"]}
    assert {k: (t["datatype"], [-1, *t["shape"][1:]]) for k, t in sent.items()} == inputs
    assert 0 <= min(sent["pixels"]["data"]) < max(sent["pixels"]["data"]) <= 1
    return 200, {"outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 8, 7], "data": model(56).tolist()}]}


def serve_http(answer):
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            status, reply = answer(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            body = json.dumps(reply).encode()
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

        do_GET = do_POST

    HTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()


def take_gpu_memory():
    """On the fake GPU. As JAX does, it takes 75% of the card unless told not to."""
    gib = float(os.environ["SERVER_GIB"])
    if "JAXLIB" in os.environ:
        take_gpu_memory.library = np.memmap(os.environ["JAXLIB"], mode="r")
        gib = gib if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == "false" else 18.4
    partial = Path(os.environ["FAKE_LEDGER"], "partial")
    partial.write_text(f"{os.environ['CUDA_VISIBLE_DEVICES']} {int(gib * 2**30)}")
    partial.replace(partial.with_name(str(os.getpid())))


if __name__ == "__main__":
    print(f"pid={os.getpid()} token={TOKEN}", flush=True)
    weights = np.ones(int(os.environ.get("SERVER_MIB", 0)) * 2**20, np.uint8)
    if "SERVER_GIB" in os.environ and "SERVER_IS_LAZY" not in os.environ:
        take_gpu_memory()
    family = KIND.split("-")[0]
    if family == "popping":
        serve_like_openpi(openpi_buffered)
    elif family in ("openpi", "lingbot", "starvla", "abot"):
        serve_like_openpi({"openpi": openpi, "lingbot": lingbot}.get(family, starvla))
    elif family in ("openvla", "oft", "kserve"):
        serve_http(kserve if family == "kserve" else openvla)
    elif family in ("roboarena", "vllm", "sglang"):
        serve_dialect()
    else:
        {"xpolicylab": serve_xpolicylab, "openwam": serve_openwam, "gr00t": serve_gr00t, "relay": relay}[family]()
