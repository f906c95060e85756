"""The jobs of a real `vlaprof service`, and who may submit them."""

import http.client
import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.fakes.driver import Card
from tests.profiler.service.client import FEW, ON_CPU, finished, samples, state_of, submit
from tests.records import make_record
from tests.support import is_gone, service, vlaprof, wait_for, write_policy
from vlaprof.profiler.jobs.device_slots import DeviceSlot, find_slots, slots_for
from vlaprof.profiler.jobs.scheduler import LocalScheduler
from vlaprof.profiler.measure.devices.machine import usable_cores
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.record.record import to_json
from vlaprof.profiler.service.job import JobRequest
from vlaprof.profiler.service.job_store import MOST_QUEUED, JobStore
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.policy_folder import PolicyFolder

TOKEN = "0123456789abcdef0123"
LATCHED = """
    if self.calls == 15:
        print(os.getpid(), *os.sched_getaffinity(0), file=open(self.settings.options["mark"], "w"), flush=True)
        while not os.path.exists("latch"):
            time.sleep(0.02)
    return np.zeros((8, 7))
"""


@pytest.fixture(autouse=True)
def policies():
    Path("policies").mkdir()
    write_policy(name="policies/plain.py", load="assert 'VLAPROF_SERVICE_TOKEN' not in os.environ")
    write_policy(name="policies/latched.py", infer=LATCHED)
    write_policy(name="policies/broken.py", load="1 / 0")


def marked(mark):
    """The PID and the cores of a latched policy, once it waits."""
    pid, *cores = wait_for(lambda: Path("policies", mark).exists() and Path("policies", mark).read_text().split())
    return int(pid), set(cores)


@pytest.mark.slow
def test_a_job_gives_a_record_and_a_failed_one_its_cause():
    with service(*ON_CPU) as client:
        settings = {"name": "--python=x", "max_p95_ms": 1, "options": {"hf_token": "s3cr3t"}}
        good, bad = submit(client, "plain.py", **settings), submit(client, "broken.py")
        job = finished(client, good)
        record = client.get(f"/api/records/{job['record_id']}").json()
        assert (job["state"], job["exit_code"], record["name"], record["status"]) == (
            "done",
            1,
            "--python=x",
            "complete",
        )
        assert "s3cr3t" not in client.get("/api/jobs").text
        assert b"s3cr3t" not in Path("records/.service/jobs.sqlite3").read_bytes()
        assert finished(client, bad)["state"] == "failed" and "ZeroDivisionError" in finished(client, bad)["error"]
        assert client.get("/api/records").json()["total"] == 2


@pytest.mark.slow
def test_jobs_on_one_device_take_turns_and_can_be_cancelled():
    with service(*ON_CPU) as client:
        first, second, third = (submit(client, "latched.py", options={"mark": mark}) for mark in "abc")
        pid, _ = marked("a")
        assert [state_of(client, job) for job in (first, second, third)] == ["running", "queued", "queued"]
        wait_for(lambda: client.get(f"/api/jobs/{first}").json()["progress"].startswith("Measuring"))
        assert not [
            child for child in psutil.Process(client.process.pid).children(True) if "mark" in str(child.cmdline())
        ]
        assert (samples(client)["vlaprof_jobs_queued", None], samples(client)["vlaprof_device_busy", None]) == (2, 1)
        assert client.delete(f"/api/jobs/{second}").json()["state"] == "cancelled"
        cancelled = client.delete(f"/api/jobs/{first}").json()
        assert cancelled["state"] == "cancelled" and is_gone(pid)
        assert client.get(f"/api/records/{cancelled['record_id']}").json()["status"] == "incomplete"
        Path("policies/latch").touch()
        assert finished(client, third)["state"] == "done" and not Path("policies/b").exists()


@pytest.mark.parametrize("stop", ["kill", "terminate"])
@pytest.mark.slow
def test_nothing_acknowledged_is_lost_when_the_service_dies(stop):
    with service(*ON_CPU) as client:
        running, queued = submit(client, "latched.py", options={"mark": "a"}), submit(client, "plain.py")
        uploaded = client.post("/api/records", content=to_json(make_record([1]))).json()["id"]
        pid, _ = marked("a")
        assert "already uses" in vlaprof("service", "--port", 0).err
        getattr(client.process, stop)()
        client.process.wait(30)
    wait_for(lambda: is_gone(pid), timeout_s=30)
    with service(*ON_CPU) as client:
        assert (state_of(client, running), finished(client, queued)["state"]) == ("interrupted", "done")
        assert client.get(f"/api/records/{uploaded}").status_code == 200


@pytest.mark.slow
def test_two_devices_work_side_by_side_on_separate_cores(tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("it needs two cores")
    slots = [
        DeviceSlot("cpu", name, frozenset([name]), frozenset([core]), None)
        for name, core in zip("ab", cores, strict=False)
    ]
    scheduler = JobQueue(
        JobStore(Path("jobs")), LocalScheduler(slots), PolicyFolder(Path("policies"), None), tmp_path / "records"
    )
    try:
        for name in "ab":
            scheduler.submit(JobRequest(policy="latched.py", device=name, options={"mark": name}, **FEW))
        assert [marked(name)[1] for name in "ab"] == [{str(core)} for core in cores[:2]]
    finally:
        scheduler.close()


def test_every_gpu_and_the_cpu_get_a_lane_and_auto_keeps_to_one_model(install_driver):
    install_driver(Card(), Card(uuid="GPU-b", name="Fake B"), Card(uuid="GPU-c"))
    with open_nvml() as nvml:
        slots = find_slots([], nvml)
    assert [slot.device for slot in slots] == [Card().uuid, "GPU-b", "GPU-c", "cpu"]
    assert len({slot.cores for slot in slots}) == min(4, usable_cores())
    assert (slots_for("auto", slots), slots_for("cuda:1", slots)) == ([slots[0], slots[2]], [slots[1]])


@pytest.mark.slow
def test_a_job_can_name_nothing_outside_the_policies_folder(tmp_path):
    outside = write_policy(name="outside.py", load="open('ran', 'w')")
    Path("policies/link.py").symlink_to(tmp_path / outside)
    Path("p.yaml").write_text("seed: 1")
    bodies = [
        {"policy": name} for name in ("../outside.py", str(tmp_path / outside), "link.py", "org/model", "", "--help")
    ]
    extras = [
        {"python": sys.executable},
        {"launch": "sh"},
        {"url": "ws://127.0.0.1:1"},
        {"out": "/tmp"},
        {"checkpoint": ".."},
        {"checkpoint": ["org/model"]},
        {"protocol": "../p.yaml"},
        {"options": {"config": str(tmp_path)}},
        {"options": {"config": "a/../../b"}},
        {"options": {"config": "http://127.0.0.1:1/"}},
        {"device": "cuda:7"},
        {"precision": "int3"},
        {"name": "a\0b"},
    ]
    with service(*ON_CPU) as client:
        for body in bodies + [{"policy": "plain.py", **extra} for extra in extras]:
            assert client.post("/api/jobs", json=body).status_code == 422, body
        assert client.get("/api/jobs").json() == {"jobs": []}
    with service("--device", "cpu") as client:
        assert "only the demo" in client.post("/api/jobs", json={"policy": "policies/plain.py"}).text


def test_another_sites_page_can_neither_start_a_job_nor_read_records():
    foreign = [
        {"origin": "http://site.invalid"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "site.invalid"},
        {"host": "site.invalid", "origin": "http://site.invalid"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"},
    ]
    with service(*ON_CPU) as client:
        for headers in foreign:
            assert client.post("/api/jobs", json={"policy": "plain.py"}, headers=headers).status_code == 403
            assert client.get("/api/records", headers=headers).status_code == 403
        assert client.get("/api/records", headers={"origin": str(client.base_url).rstrip("/")}).status_code == 200


@pytest.mark.slow
def test_a_token_is_needed_beyond_loopback_and_then_guards_all_but_health():
    refused = vlaprof("service", "--bind", "0.0.0.0", "--port", 0)
    assert refused.code == 2 and "VLAPROF_SERVICE_TOKEN" in refused.err
    with service(*ON_CPU, env={**os.environ, "VLAPROF_SERVICE_TOKEN": TOKEN}) as client:
        paths = ("/", "/metrics", "/api/jobs", "/api/records", "/openapi.json")
        assert {client.get(path, auth=("", "wrong")).status_code for path in paths} == {401}
        assert {client.get(path, auth=("anyone", TOKEN)).status_code for path in paths} == {200}
        assert client.get("/healthz").status_code == 200
        client.headers["authorization"] = f"Bearer {TOKEN}"
        assert finished(client, submit(client, "plain.py"))["state"] == "done"


@pytest.mark.slow
def test_bodies_and_the_queue_have_limits():
    with service(*ON_CPU) as client:
        for path, size in (("/api/jobs", 2**17), ("/api/records", 2**26)):
            connection = http.client.HTTPConnection(client.base_url.netloc.decode(), timeout=30)
            connection.request("POST", path, headers={"content-length": str(size)})
            assert connection.getresponse().status == 413
            connection.close()
        for _ in range(1 + MOST_QUEUED):
            submit(client, "latched.py", options={"mark": "a"})
        assert client.post("/api/jobs", json={"policy": "demo"}).status_code == 429
