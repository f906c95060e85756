"""On a real file system that fills up."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import QUICK, service, vlaprof, wait_for, write_policy
from vlaprof.profiler import api
from vlaprof.profiler.measure.policy_log import KEPT_BYTES

FILLS_IT = """
    if self.calls == 10 and "disk" in self.settings.options:
        os.system(f"head -c 9000000 /dev/zero > {self.settings.options['disk']}/filler")
    print("request", self.calls)
    return np.zeros((8, 7))
"""


@pytest.fixture
def disk():
    (folder := Path("disk")).mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("it needs the right to mount a small file system")
    mounted = folder.absolute()
    yield folder
    subprocess.run(["umount", "--lazy", mounted], check=True)


def rescued(text):
    return api.load(re.search(r"is kept at (\S+\.json)", text)[1])


@pytest.mark.parametrize(
    ("infer", "cause"),
    [
        (FILLS_IT, "no space left"),
        ("if self.calls == 10: os.system('mount -o remount,ro disk')\nreturn np.zeros((8, 7))", "read-only"),
    ],
)
@pytest.mark.slow
def test_a_run_keeps_its_record_elsewhere(disk, infer, cause):
    result = vlaprof("run", write_policy(infer=infer), *QUICK, "--out", disk, "--option", "disk=disk")
    assert (result.code, rescued(result.err).status) == (2, "complete") and cause in result.err
    assert not list(disk.glob("*.partial"))


def test_a_sweep_shows_the_figures_and_says_where_its_record_and_report_are(disk):
    write_policy(infer=FILLS_IT)
    Path("s.yaml").write_text("policy: policy.py\ndevice: cpu\nrequests: 20\nwarmup: 0\noptions: {disk: disk}")
    document = (result := vlaprof("sweep", "s.yaml", "--out", disk, "--json")).json
    assert rescued(result.err).summary.latency_p95_ms == document["cells"][0]["summary"]["latency_p95_ms"]
    assert Path(re.search(r"report is kept at (\S+\.html)", result.err)[1]).exists()


@pytest.mark.slow
def test_the_service_says_so_waits_and_goes_on_when_there_is_room(disk):
    write_policy(infer=FILLS_IT)
    job = {"policy": "policy.py", "requests": 20, "warmup": 0}
    with service("--device", "cpu", "--policies", ".", "--records", disk) as client:
        first, second = (
            client.post("/api/jobs", json=job | each).json()["id"] for each in ({"options": {"disk": "disk"}}, {})
        )
        ended = wait_for(lambda: (each := client.get(f"/api/jobs/{first}").json())["finished"] and each)
        assert "no space left" in ended["error"] and rescued(ended["error"]).id == ended["record_id"]
        with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
            filler.write(bytes(2**20))
        health, refused = client.get("/healthz"), client.post("/api/jobs", json=job)
        assert (health.status_code, refused.status_code) == (503, 507) and "no space" in health.text + refused.text
        assert client.get(f"/api/jobs/{second}").json()["state"] == "queued" and client.get("/").status_code == 200
        (disk / "filler").unlink()
        wait_for(lambda: client.get(f"/api/jobs/{second}").json()["state"] == "done")
        assert client.get("/healthz").status_code == client.get(f"/api/records/{ended['record_id']}").status_code == 200


@pytest.mark.slow
def test_a_long_log_keeps_its_start_and_its_end():
    infer = "for _ in range(40): print(self.calls, 'x' * 10_000)\nreturn np.zeros((8, 7))"
    assert vlaprof("run", write_policy(load="print('loading')", infer=infer), *QUICK).code == 0
    log = next(Path("records").glob("*.log")).read_text()
    assert len(log) < 2.2 * KEPT_BYTES and "loading" in log[:200] and "vlaprof left out" in log
    assert int(log.splitlines()[-1].split()[0]) > 25
