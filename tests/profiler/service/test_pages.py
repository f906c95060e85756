"""The service's pages, as HTML. tests/peers/test_browser.py has the flows in a browser."""

import html
import re
import shutil
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.fakes.gpu_run import POLICY
from tests.profiler.service.client import text
from tests.records import make_record, on_day, save_record
from tests.support import ROOT, service, vlaprof, wait_for, write_policy, write_weights
from vlaprof.profiler.record.record import to_json
from vlaprof.profiler.record.schema import Device
from vlaprof.profiler.service.form_values import request_from, values_of_request

STEADY = [100 + n % 10 / 10 for n in range(200)]


@pytest.fixture
def client():
    Path("policies/arm/deep").mkdir(parents=True)
    write_policy(load="print('loading', settings.options)", name="policies/arm/deep/policy.py")
    Path("policies/helper.py").write_text("from json import load")
    Path("policies/robot.yaml").write_text("state_dim: 3")
    Path("policies/train.yaml").write_text("lr: 3")
    write_weights("policies/runs/step100/model.safetensors")
    with service("--device", "cpu", "--policies", "policies") as client:
        client.follow_redirects = True
        yield client


def link(reply, label):
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{label}', reply.text)[1])


def ended(client, reply):
    return wait_for(lambda: "data-live" not in (page := client.get(reply.url)).text and page)


@pytest.mark.slow
def test_the_form_offers_the_folder_refuses_the_hopeless_and_queues_a_double_click_once(client):
    form = client.get("/jobs/new")
    offered = set(re.findall(r'<option value="([^"]*)"', form.text))
    assert offered >= {"arm/deep/policy.py", "robot.yaml", "runs/step100"} and not offered & {"helper.py", "train.yaml"}
    assert str(Path("policies").absolute()) in form.text
    for values, cause in (
        ({"policy": "demo", "checkpoint": "runs/step100"}, "Leave out “Checkpoint”"),
        ({"policy": "demo", "requests": 50, "max_p95_ms": 9}, "“Latency budget” needs 200 timed requests"),
        ({"policy": "demo", "steps": "many"}, "“Steps” is 'many'"),
    ):
        assert cause in text(refused := client.post("/jobs/new", data=values)) and refused.status_code == 422
    values = {
        "policy": "arm/deep/policy.py",
        "requests": 5,
        "warmup": 0,
        "max_memory_gib": 0.001,
        "options": "task=pick it up",
        "form_id": "a",
    }
    first, second = (client.post("/jobs/new", data=values) for _ in range(2))
    page = ended(client, first)
    assert first.url == second.url and "loading {'task': 'pick it up'}" in text(page)
    assert (
        'status fail">A budget is not met' in page.text
        and ">task=pick it up<" in client.get(link(page, "Run again")).text
    )


@pytest.mark.slow
def test_a_job_compares_two_versions_in_turns(client):
    values = {
        "policy": "arm/deep/policy.py",
        "requests": 5,
        "warmup": 0,
        "launches": 1,
        "new_settings": "options.cache=on",
        "max_action_error": 0.1,
        "memory_tolerance": "1GiB",
    }
    page = ended(client, client.post("/jobs/new", data=values))
    assert "What NEW printed The whole log loading {'cache': 'on'}" in text(page)
    comparison = client.get(link(page, "Open the comparison"))
    assert "They took turns" in text(comparison) and "on 32 generated observations" in text(comparison)
    assert 'name="memory_tolerance" value="1GiB"' in comparison.text
    for new in ({"python": "/bin/sh"}, {"policy": "../outside.py"}, {"options.a": "/etc"}):
        assert client.post("/api/jobs", json={"policy": "arm/deep/policy.py", "new": new}).status_code == 422


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ("a=1, b='two words',\n\nc = 3", {"a": "1", "b": "two words", "c": "3"}),
        ('prompt="set x=1, y=2" sizes=1,2', {"prompt": "set x=1, y=2", "sizes": "1,2"}),
        ("task=open the robot's hand", {"task": "open the robot's hand"}),
    ],
)
def test_options_as_people_type_them_survive_run_again(typed, options):
    request = request_from({"policy": ["demo"], "options": [typed]})
    assert request.options == request_from(values_of_request(request)).options == options


@pytest.mark.slow
def test_a_comparison_is_refused_what_it_cannot_take_before_it_is_queued(client):
    for key, value, label in (
        ("max_p95_ms", 9, "Latency budget"),
        ("max_memory_gib", 9, "Memory budget"),
        ("min_d", 0, "Least D"),
        ("robots", 2, "Robots"),
    ):
        for job in ({key: value, "new": {"steps": 2}}, {"new": {key: value}}):
            reply = client.post("/api/jobs", json={"policy": "demo", **job})
            assert reply.status_code == 422 and f"cannot take `{key}`" in reply.json()["detail"]
        for form in ({key: value, "new_settings": "steps=2"}, {"new_settings": f"{key}={value}"}):
            reply = client.post("/jobs/new", data={"policy": "demo", **form})
            assert reply.status_code == 422 and f"cannot take “{label}”" in text(reply)
    reply = client.post("/api/jobs", json={"policy": "demo", "prometheus_file": "a.prom", "new": {}})
    assert reply.json() == {"detail": "A job cannot set `prometheus_file`"}
    reply = client.post("/api/jobs", json={"policy": "demo", "new": {"prometheus_file": "a.prom"}})
    assert "cannot set 'prometheus_file'" in reply.json()["detail"]
    assert client.get("/api/jobs").json() == {"jobs": []}


def test_a_users_text_is_never_taken_for_a_setting(client):
    assert "'--steps' is not in" in client.post("/api/jobs", json={"policy": "--steps"}).json()["detail"]
    assert "'`steps`' is not in" in text(client.post("/jobs/new", data={"policy": "`steps`"}))


@pytest.mark.slow
def test_a_comparisons_links_keep_its_limit_on_the_actions(client):
    old, new = make_record(STEADY), make_record(STEADY, protocol={"precision": "bf16"})
    save_record(old)
    save_record(new)
    page = client.get("/compare", params={"old": old.id, "new": new.id, "max_action_error": 0.5})
    assert "max_action_error=0.5" in link(page, "Swap")


@pytest.mark.slow
def test_errors_are_pages_and_nothing_loads_from_elsewhere(client):
    for path in ("/nowhere", "/jobs/x", "/records/x", "/compare", "/?limit=x", "/jobs?state=x"):
        assert client.get(path).is_client_error and "<html" in client.get(path).text
    assert client.get("/api/jobs/x").json() == {"detail": "There is no such job."}
    assert "POST /api/jobs" in (docs := client.get("/docs").text) and not re.search(r'(src|href)="(https?:)?//', docs)


def test_records_are_uploaded_listed_and_downloaded(client):
    east = timezone(timedelta(hours=8))
    records = [
        make_record([ms] * 200, name=f"step{ms}", created=datetime(2026, 1, 1, 20, tzinfo=east)) for ms in (100, 9)
    ]
    assert client.post("/api/records", files={"file": to_json(records[0]).encode()}).status_code == 201
    reply = client.post("/upload", files=[("files", ("a.json", to_json(records[1]))), ("files", ("b.json", "{"))])
    assert "step9 is consistent, and kept. b.json is not JSON" in text(reply)
    assert re.search(
        "step9 .*2026-01-01 12:00.* step100", text(client.get("/", params={"by": "name asc", "min_d": ""}))
    )
    assert "step100</a>" not in client.get("/", params={"max_p95_ms": 50}).text
    assert 'filename="step9-' in client.get(f"/api/records/{records[1].id}").headers["content-disposition"]


@pytest.mark.slow
def test_compare_goes_by_the_step_and_waives_differences_one_by_one(client):
    slower = [1.5 * ms for ms in STEADY]
    other = {"protocol": {"precision": "bf16"}, "device": Device(kind="cuda", model="Fake B")}
    new, old = (
        make_record(slower, name="step200", **other),
        make_record(STEADY, name="step100", created=on_day(9), memory_gib=900),
    )
    broken = make_record(STEADY, status="incomplete", fault="It crashed.", **other)
    for record in (new, old, broken):
        save_record(record)
    page = client.get("/compare", params={"record": [new.id, old.id]})
    for key in ("precision", "device"):
        assert "They were not measured alike" in page.text
        page = client.get(link(page, f"Compare anyway, across {key}"))
    assert "Is step200 worse than step100? Regression." in text(page)
    assert 'cannot_tell"><strong>No regression in latency, but M grew' in client.get(link(page, "Swap")).text
    page = client.get("/compare", params={"record": [old.id, broken.id]})
    assert "It crashed." in page.text and "Compare anyway" not in page.text


def test_the_trend_runs_along_the_step_and_marks_a_jump(client):
    for day, (step, factor) in enumerate([(30, 1.5), (5, 1), (10, 1)], start=1):
        save_record(make_record([factor * 100] * 200, name=f"run7_step{step}", created=on_day(day)))
    page = client.get("/trend")
    assert "training step" in page.text and "At run7_step30 , L95 jumps by 50%." in text(page)
    assert client.get(link(page, "<title>run7_step5: 100 ms")).status_code == 200


@pytest.mark.slow
def test_gpu_records_and_those_of_the_released_format_have_pages(install_driver, client):
    install_driver()
    assert vlaprof("run", POLICY, "--requests", 6, "--warmup", 2, "--breakdown").code == 0
    for file in (ROOT / "tests/released/format-1/records").glob("*gpu*.json"):
        shutil.copy(file, "records")
    records = client.get("/api/records").json()["records"]
    pages = [text(client.get(f"/records/{each['id']}")) for each in records]
    assert (
        len(pages) > 1
        and all("NVML" in page and "CUDA p95" in page for page in pages)
        and "peak activations" in pages[0]
    )
