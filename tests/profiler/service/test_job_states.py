"""What a real service says of a job, however it ended."""

import ctypes
import os
import re
from pathlib import Path

import pytest

from tests.profiler.service.client import FEW, ON_CPU, finished, state_of, submit, text
from tests.support import service, wait_for, write_policy, write_weights

LATCHED = """
    if self.calls == 15:
        open("waiting", "w").close()
        while not os.path.exists("latch"):
            time.sleep(0.02)
    return np.zeros((8, 7))
"""
FROM_A_QUEUE = """
    if self.calls % 10 == 1:
        time.sleep(0.05)
        self.action = np.full(7, float(self.calls))
    return self.action
"""
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


@pytest.fixture(autouse=True)
def policies():
    Path("policies").mkdir()
    write_policy(name="policies/plain.py", load="print('loading', settings.checkpoint, settings.options)")
    write_policy(name="policies/latched.py", infer=LATCHED)


def send(client, **form):
    reply = client.post("/jobs/new", data={"form_id": "a", **FEW, **form})
    assert reply.status_code == 303, text(reply)
    return reply.headers["location"].removeprefix("/jobs/")


def obey_permissions():
    """Even as root. For anyone else this fails, and is not needed."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE) == 0


@pytest.mark.slow
def test_a_form_is_queued_again_once_its_job_has_failed_and_the_failure_names_no_field_that_it_lacks():
    write_policy(name="policies/needy.py", load="import not_installed")
    with service(*ON_CPU) as client:
        first = send(client, policy="needy.py")
        assert send(client, policy="needy.py") == first
        assert finished(client, first)["state"] == "failed"
        second = send(client, policy="needy.py")
        assert send(client, policy="needy.py") == second != first
        page = text(client.get(f"/jobs/{first}"))
        assert "“Python”" not in page and "the nearest .venv" in page


@pytest.mark.slow
def test_each_result_comes_with_its_reason():
    write_policy(name="policies/queued.py", infer=FROM_A_QUEUE)
    write_policy(name="policies/wide.py", infer="return np.zeros((8, 9))")
    write_weights("policies/blobs/3fa9")
    Path("policies/best.safetensors").symlink_to("blobs/3fa9")
    with service(*ON_CPU) as client:
        jobs = {
            send(client, policy="queued.py", action_queue="true"): "A check failed action_queue: ",
            send(client, policy="plain.py", max_memory_gib=0.001): "A budget is not met .*0.001 GiB",
            send(client, policy="plain.py", new_policy="wide.py", launches=1, max_action_error=1): (
                "Could not be compared “Action error” cannot be judged"
            ),
            send(client, policy="plain.py", checkpoint="best.safetensors", new_settings="options=ms=9", launches=1): (
                "Cannot tell NEW is "
            ),
        }
        for job_id, reason in jobs.items():
            assert finished(client, job_id)["state"] == "done"
            page = client.get(f"/jobs/{job_id}")
            assert re.search(reason, text(page)) and re.search(reason, text(client.get("/jobs")))
            for link in re.findall(r'class="button[^"]*" href="([^"]+)"', page.text):
                assert client.get(link.replace("&amp;", "&")).status_code == 200
        assert "/best.safetensors {'ms': '9'}" in text(page) and "--launches" not in text(page)


def test_what_cannot_run_or_be_stored_is_refused_before_it_is_queued():
    Path("policies/arm.yaml").write_text("state_dim: 3")
    refusals = {
        '"must_keep_up": "blocking"': "needs the robot's control rate",
        '"must_keep_up": "blocking", "protocol": "arm.yaml"': "needs the robot's control rate",
        '"robots": 2': "needs the rate",
        '"new": {"options.a": "\\ud800"}': "cannot be stored",
        '"new": {"options.a": NaN}': "finite",
        '"new": {"ms": 9}': "write options.ms",
        '"new": {"sign_key": "key"}': "cannot set",
        '"new": {"sign-key": "key"}': "cannot set",
        '"sign_key": "key"': "sign_key",
        f'"name": "{"password=a " * 900}"': "cannot be stored",
    }
    with service(*ON_CPU) as client:
        for settings, cause in refusals.items():
            body = f'{{"policy": "plain.py", {settings}}}'
            reply = client.post("/api/jobs", content=body, headers={"content-type": "application/json"})
            assert reply.status_code == 422 and cause in reply.text, settings[:50]
        assert "give “Control rate”" in text(client.post("/jobs/new", data={"policy": "demo", "must_keep_up": "async"}))
        assert client.get("/api/jobs").json() == {"jobs": []}


@pytest.mark.slow
def test_a_link_that_leaves_the_folder_while_its_job_waits_is_refused():
    write_weights("policies/inside.pt")
    write_weights("outside.pt")
    link = Path("policies/best.pt")
    link.symlink_to("inside.pt")
    with service(*ON_CPU) as client:
        first, second = submit(client, "latched.py"), submit(client, "plain.py", checkpoint="best.pt")
        assert "waits its turn" in text(client.get(f"/jobs/{second}"))
        link.unlink()
        link.symlink_to("../outside.pt")
        client.delete(f"/api/jobs/{first}")
        assert "'best.pt' is not in" in finished(client, second)["error"]


@pytest.mark.slow
def test_a_killed_services_job_has_its_record_and_no_duration():
    with service(*ON_CPU) as client:
        job_id = submit(client, "latched.py")
        wait_for(Path("policies/waiting").exists)
        client.process.kill()
        wait_for(lambda: list(Path("records").glob("*.json")))
    with service(*ON_CPU) as client:
        job = finished(client, job_id)
        assert client.get(f"/api/records/{job['record_id']}").json()["status"] == "incomplete"
        assert "unknown interrupted" in text(client.get("/jobs"))
        assert f"/records/{job['record_id']}" in client.get(f"/jobs/{job_id}").text


@pytest.mark.slow
def test_a_job_that_ended_in_a_read_only_folder_is_whole_at_the_next_start():
    folders = [Path("records"), Path("records/.service")]
    with service(*ON_CPU, preexec_fn=obey_permissions) as client:
        job_id, waiting = submit(client, "latched.py"), submit(client, "plain.py")
        wait_for(Path("policies/waiting").exists)
        for folder in folders:
            folder.chmod(0o555)
        Path("policies/latch").touch()
        before = finished(client, job_id)
        client.delete(f"/api/jobs/{waiting}")
        assert "Open the record" not in client.get(f"/jobs/{job_id}").text
        client.process.kill()
        client.process.wait()
    rescued = Path(re.search(r"is kept at (\S+\.json)", before["error"])[1])
    companions = [f"{rescued.name}.sig", f"{rescued.stem}.trace.json.gz"]
    rescued.with_name(companions[0]).write_text("its signature")
    # A trace is rescued on its own, into another folder.
    other = rescued.parent.with_name(f"{rescued.parent.name}-2")
    other.mkdir()
    (other / companions[1]).write_text("its trace")
    for folder in folders:
        folder.chmod(0o755)
    with service(*ON_CPU) as client:
        after = finished(client, job_id)
        assert after | {"error": None} == before | {"error": None} and after["state"] == "done"
        assert "has since been copied" in after["error"] and state_of(client, waiting) == "cancelled"
        assert client.get(f"/api/records/{after['record_id']}").content == rescued.read_bytes()
        assert [Path("records", name).read_text() for name in companions] == ["its signature", "its trace"]
