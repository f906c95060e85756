"""A real `vlaprof service`."""

import http.client
import json
import os
import sys
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fakes.driver import Card
from tests.records import make_record, on_day, save_record
from tests.support import QUICK, is_gone, service, vlaprof, wait_for, write_policy
from vlaprof.profiler.jobs.device_slots import DeviceSlot, find_slots, slots_for
from vlaprof.profiler.jobs.scheduler import LocalScheduler
from vlaprof.profiler.measure.devices.machine import usable_cores
from vlaprof.profiler.measure.devices.nvml import open_nvml
from vlaprof.profiler.metrics import MOST_SERIES, ResultCollector
from vlaprof.profiler.record.record import content_id, to_json
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.service.job_store import MOST_QUEUED, JobRequest, JobStore
from vlaprof.profiler.service.jobs import JobQueue
from vlaprof.profiler.service.policy_folder import PolicyFolder

TOKEN = "0123456789abcdef0123"
FEW = {"requests": 20, "warmup": 2}
ON_CPU = ("--device", "cpu", "--policies", "policies")
LATCHED = """
    if self.calls == 10:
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


def submit(client, policy, **settings):
    reply = client.post("/api/jobs", json={"policy": policy, **FEW, **settings})
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def state_of(client, job_id):
    return client.get(f"/api/jobs/{job_id}").json()["state"]


def finished(client, job_id):
    wait_for(lambda: state_of(client, job_id) not in ("queued", "running"))
    return client.get(f"/api/jobs/{job_id}").json()


def marked(mark):
    """The PID and the cores of a latched policy, once it waits."""
    pid, *cores = wait_for(lambda: Path("policies", mark).exists() and Path("policies", mark).read_text().split())
    return int(pid), set(cores)


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, each.labels.get("name")): each.value for family in families for each in family.samples}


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
    wait_for(lambda: is_gone(pid), timeout_s=10)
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


@pytest.mark.slow
def test_the_files_are_the_only_truth_and_a_damaged_one_hides_no_other():
    path = save_record(kept := make_record([5]))
    with service(*ON_CPU) as client:
        assert vlaprof("run", "policies/plain.py", *QUICK, "--name", "by hand").code == 0
        Path("records/cut.json").write_text("{")
        listed = client.get("/api/records").json()
        assert ([each["name"] for each in listed["records"]], list(listed["damaged"])) == (
            ["by hand", "policy"],
            ["cut.json"],
        )
        assert client.get(f"/api/records/{kept.id}").content == path.read_bytes()
    path.write_text(path.read_text().replace("7.766", "1.766"))
    with service(*ON_CPU) as client:
        assert client.get(f"/api/records/{kept.id}").status_code == 404
        assert "fails verification" in client.get("/").text
        next(Path("records").glob("by-hand*.json")).unlink()
        assert client.get("/api/records").json()["total"] == 0


def test_an_upload_is_verified_and_kept_once():
    content = to_json(make_record([5], name="../../escape"))
    with service(*ON_CPU) as client:
        for bad in (content.replace("7.766", "1.766"), "{}", "\0", json.dumps({"schema_version": 1, "id": 1})):
            assert client.post("/api/records", content=bad).status_code == 422
        assert [client.post("/api/records", content=content).status_code for _ in range(2)] == [201, 200]
    assert [path.read_text() for path in Path().rglob("*.json")] == [content]


@pytest.mark.parametrize(
    "change", [{"name": "\ud800"}, {"created": "9999-12-31T23:59:59Z"}, {"created": "0001-01-01T00:00:00+10:00"}]
)
def test_a_consistent_record_that_would_break_the_pages_counts_as_damaged(change):
    document = json.loads(save_record(make_record([5])).read_text()) | change
    content = json.dumps(document | {"id": content_id(document)})
    Path("records/odd.json").write_text(content)
    with service(*ON_CPU) as client:
        assert client.post("/api/records", content=content).status_code == 422
        assert {client.get(path).status_code for path in ("/", "/trend", "/metrics")} == {200}
        assert list(client.get("/api/records").json()["damaged"]) == ["odd.json"]


def test_the_list_filters_and_sorts_with_absent_figures_last():
    for day, (name, latency_ms) in enumerate([("act-1", 30), ("act-2", 10), ("pi0", 20)], start=1):
        save_record(make_record([latency_ms], name=name, created=on_day(day)))
    save_record(make_record([1], name="act-3", status="incomplete", fault="Crashed.", created=on_day(4)))
    with service(*ON_CPU) as client:

        def names(**query):
            return [each["name"] for each in client.get("/api/records", params=query).json()["records"]]

        assert names(limit=2, offset=1) == ["pi0", "act-2"]
        assert names(q="ACT", sort="latency_p95_ms", order="asc") == ["act-2", "act-1", "act-3"]


def test_metrics_have_the_latest_complete_result_in_base_units_and_no_absent_figure():
    save_record(make_record([100] * 200, created=on_day(1)))
    save_record(make_record([200] * 200, created=on_day(2), limits={"max_p95_ms": 150}))
    save_record(make_record([900] * 200, created=on_day(3), status="incomplete", fault="Crashed."))
    save_record(make_record([50] * 20, name='few "\n\\'))
    with service(*ON_CPU) as client:
        found = samples(client)
    expected = {
        "latency_p95_seconds": 0.2,
        "latency_p95_high_seconds": 0.2,
        "previous_latency_p95_seconds": 0.1,
        "peak_memory_bytes": 14.4 * 2**30,
        "weights_bytes": 7.766e9,
        "d_score": 61.4930,
        "unmet_budgets": 1,
        "failed_checks": 0,
        "measured_timestamp_seconds": on_day(2).timestamp(),
    }
    assert {key: found[f"vlaprof_{key}", "policy"] for key in expected} == pytest.approx(expected)
    few = {metric for metric, name in found if name == 'few "\n\\'}
    assert "vlaprof_weights_bytes" in few and not [metric for metric in few if "latency" in metric or "score" in metric]


def test_no_label_grows_without_bound():
    digest = Digest.of(make_record([1]))
    collector = ResultCollector(digest.model_copy(update={"name": "x" * 500 + str(n)}) for n in range(MOST_SERIES + 7))
    names = {sample.labels["name"] for sample in next(collector.collect()).samples}
    assert (len(names), collector.omitted) == (MOST_SERIES, 7) and max(map(len, names)) < 120


def test_run_writes_a_file_for_node_exporter():
    result = vlaprof("run", "policies/plain.py", *QUICK, "--prometheus-file", "node/plain.prom", "--json")
    written = Path("node/plain.prom").read_text()
    families = {family.name: family.samples[0].value for family in text_string_to_metric_families(written)}
    assert families["vlaprof_peak_memory_bytes"] == result.json["summary"]["peak_memory_gib"] * 2**30
    assert "vlaprof_weights_bytes" not in families
    assert vlaprof("run", "policies/broken.py", *QUICK, "--prometheus-file", "node/plain.prom").code == 3
    assert Path("node/plain.prom").read_text() == written
    assert vlaprof("run", "policies/plain.py", *QUICK, "--prometheus-file", "policies/plain.py/x.prom").code == 2
