"""Real loops. Their period is 20 s and a stall puts the clock forward, so that a busy host makes no tick late."""

import asyncio
import base64
import gc
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

import vlaprof
from tests import support
from tests.support import service, wait_for
from vlaprof.control_loop import recorder
from vlaprof.profiler.record.loop_files import read_loop

HZ = 0.05
STALL_S = 80


class Clock:
    ahead_ns = 0


@pytest.fixture(autouse=True)
def on_a_clock_that_can_be_put_forward(monkeypatch):
    monkeypatch.setattr(recorder, "perf_counter_ns", lambda: time.perf_counter_ns() + Clock.ahead_ns)


def stall():
    Clock.ahead_ns += STALL_S * 10**9


class Camera:
    fps = 30

    def __init__(self):
        self.frames = 0

    def read(self, wait_s=0, stalls=False):
        if stalls:
            stall()
        time.sleep(wait_s)
        self.frames += 1
        return self.frames

    async def read_later(self, stalls=True):
        if stalls:
            stall()
        await asyncio.sleep(0.3)
        return "frame"

    def fail(self):
        raise KeyError("unplugged")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.frames = -1


def record_a_stall(name="camera", **settings):
    with vlaprof.loop(HZ, **settings) as loop:
        camera = loop.watch(Camera(), name)
        for number in range(8):
            loop.tick()
            camera.read(stalls=number == 5)
            loop.observed()
            loop.acted()
    return loop


def test_a_stall_is_found_saved_and_shown():
    loop = record_a_stall("<b>cam")
    assert (loop.result.ticks, loop.result.causes) == (7, {"<b>cam": 1})
    assert read_loop(loop.path) == loop.result and loop.result.observation_age.count == 8
    renamed = Path(loop.path).rename("renamed.json")
    assert "1 of 7 ticks was late: 1 in <b>cam.read." in support.vlaprof("show", renamed).text
    assert support.vlaprof("show", renamed, "--json").json["late_ticks"] == 1
    assert r"\<b\>cam.read" in support.vlaprof("show", renamed, "--markdown").out
    assert "a control loop's recording" in support.vlaprof("verify", renamed).text
    assert support.vlaprof("report", renamed).code == 0
    page = Path("report.html").read_text()
    assert "Tick 6, at" in page and "<b>cam" not in page
    trace = json.loads(base64.b64decode(re.search(r"base64,([^\"]+)", page)[1]))["traceEvents"]
    assert max(event["dur"] for event in trace if event["name"] == "<b>cam.read") >= STALL_S * 1e6


def test_a_watched_object_behaves_as_it_did():
    real = Camera()
    with vlaprof.loop(10, out=None) as loop:
        with loop.watch(real) as camera:
            camera.fps = 60
            assert (camera.read(), camera.frames, real.fps) == (1, 1, 60)
            assert isinstance(camera, Camera) and camera == real and not callable(camera)
            with pytest.raises(KeyError, match="unplugged"):
                camera.fail()
        assert real.frames == -1
        assert loop.watch(divmod)(7, 2) == (3, 1)
        assert list(loop.watch(iter("ab"), "frames")) == ["a", "b"]
        assert loop.watch({"a": 1}, "table")["a"] == 1
    assert set(loop.result.spans) == {"Camera.read", "Camera.fail", "divmod", "frames", "table"}


def test_a_thread_is_blamed_only_when_it_is_waited_for():
    with vlaprof.loop(HZ, out=None) as loop, ThreadPoolExecutor(2) as threads:
        policy, logger = loop.watch(Camera(), "policy"), loop.watch(Camera(), "logger")
        threads.submit(logger.read, 0.2)
        for number in range(8):
            loop.tick()
            threads.submit(policy.read, 0.4 if number == 5 else 0, stalls=number == 5).result()
    assert loop.result.causes == {"policy": 1}
    assert [span.lane for span in loop.result.worst_ticks[0].spans if span.name == "policy.read"] != [0]


def test_a_busy_thread_is_not_blamed_for_a_stall_of_the_loops_own():
    with vlaprof.loop(HZ, out=None) as loop, ThreadPoolExecutor(1) as thread:
        camera = loop.watch(Camera(), "camera")
        thread.map(camera.read, [0.02] * 25)
        for number in range(5):
            loop.tick()
            if number == 2:
                time.sleep(0.1)
                stall()
                time.sleep(0.1)
    assert loop.result.causes == {"outside any span": 1}


@pytest.mark.parametrize(("waits", "cause"), [(True, "camera"), (False, "outside any span")])
def test_a_task_is_blamed_only_when_it_is_waited_for(waits, cause):
    async def main(loop):
        for number in range(4):
            loop.tick()
            if number == 2:
                reading = asyncio.create_task(loop.watch(Camera(), "camera").read_later())
                while not reading.done():
                    await (asyncio.gather(reading) if waits else asyncio.sleep(0.31))

    with vlaprof.loop(HZ, out=None) as loop:
        asyncio.run(main(loop))
    assert loop.result.causes == {cause: 1}


def test_a_hang_is_told_while_it_lasts_and_when_it_ends_the_loop():
    with vlaprof.loop(10, out=None) as loop:
        loop.tick()
        with loop.span("camera"):
            assert wait_for(lambda: loop.result.stall).span is None
    assert re.search(r"The last tick had not ended after [\d,]+ ms, mostly in camera", str(loop.result))


def test_a_watched_object_goes_wherever_the_object_does():
    class Callable:
        def __call__(self):
            return 1

    real = Camera()
    with vlaprof.loop(10, name="\udc80") as loop:
        with ExitStack() as stack:
            assert stack.enter_context(loop.watch(real)).read.__self__ is real
        assert real.frames == -1
        assert loop.watch(Callable)()() == loop.watch(Callable())() == 1
        assert type("Own", (Camera,), {"read": loop.watch(Camera.read)})().read() == 1
        loop.acted(3)
    assert read_loop(loop.path).observation_age is None and "no age" in loop.result.notes[0]


def test_another_asyncio_task_is_not_a_part_of_the_tick():
    async def main(loop):
        background = asyncio.create_task(loop.watch(Camera(), "logger").read_later(stalls=False))
        camera = loop.watch(Camera(), "camera")
        for number in range(6):
            loop.tick()
            await asyncio.sleep(0)
            if number == 4:
                assert await camera.read_later() == "frame"
        await background

    with vlaprof.loop(HZ, out=None) as loop:
        asyncio.run(main(loop))
    assert loop.result.causes_by_method == {"camera.read_later": 1}
    assert loop.result.spans["logger.read_later"].count == 1


def test_collections_are_timed_and_the_callback_is_removed():
    callbacks = list(gc.callbacks)
    with vlaprof.loop(10, out=None) as loop:
        gc.collect()
    assert loop.result.garbage_collection.count >= 1 and gc.callbacks == callbacks
    assert "No whole tick" in str(loop.result)


def test_a_bad_folder_and_a_port_in_use_cost_only_themselves(capsys):
    Path("file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        loop = record_a_stall(out="file", metrics_port=taken.getsockname()[1])
    assert loop.result.late_ticks == 1
    assert re.findall(r"cannot \w+", capsys.readouterr().err) == ["cannot serve", "cannot write"]


def test_a_disk_that_hangs_holds_up_neither_the_loop_nor_its_metrics():
    with vlaprof.loop(1000, metrics_port=0) as loop:
        loop.path.parent.mkdir()
        pipe = loop.path.with_name(f".{loop.path.name}")
        os.mkfifo(pipe)

        def counted():
            loop.tick()
            text = httpx.get(f"http://127.0.0.1:{loop.metrics_port}/metrics", trust_env=False).text
            return float(re.search(r'vlaprof_loop_ticks_total\{name="loop"\} (\S+)', text)[1])

        first = wait_for(counted)
        assert wait_for(lambda: counted() > first) and not loop.path.exists()
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        pipe.unlink()
        os.close(reader)
    assert read_loop(loop.path).finished


def test_a_kill_leaves_a_recording_and_the_import_needs_no_package():
    program = (
        "import sys, time, vlaprof\n"
        "loop = vlaprof.loop(100)\n"
        "assert not {'numpy', 'torch', 'matplotlib', 'pydantic'} & set(sys.modules)\n"
        "for _ in range(6000): loop.tick(); time.sleep(0.01)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        wait_for(lambda: any(read_loop(path).ticks for path in Path("records").glob("loop*.loop.json")))
        process.kill()
    assert "The recording has no end" in support.vlaprof("show", *Path("records").glob("loop*.loop.json")).text


@pytest.mark.slow
def test_the_service_lists_opens_and_takes_recordings():
    loop = record_a_stall()
    Path("records/cut.loop.json").write_text('{"loop_format": 1, "na')
    with service("--device", "cpu") as client:
        listing = client.get("/loops").text
        assert "1 in camera.read" in listing and "cut.loop.json is not a loop" in listing
        assert "The longest ticks" in client.get(f"/loops/{loop.path.name}").text
        assert ".loop.json" not in client.get("/").text
        uploaded = client.post("/loops", files={"file": loop.path.read_bytes()}, follow_redirects=True)
        assert "The longest ticks" in uploaded.text
        assert client.post("/loops", files={"file": b"[]"}).status_code in (400, 422)
        assert client.get("/loops/nothing.loop.json").status_code == 404
