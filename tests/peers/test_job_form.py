"""The form for a job, in Chromium."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from safetensors.numpy import load_file, save_file

from tests.peers.test_browser import QUIET
from tests.support import service, write_policy

pytestmark = pytest.mark.peers


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        yield browser.new_page(viewport={"width": 390, "height": 800})
        browser.close()


def test_back_and_measure_queues_the_same_job_again_after_a_failure(page):
    write_policy(load="1 / 0")
    with service("--device", "cpu", "--policies", ".") as client:
        page.goto(f"{client.base_url}/jobs/new")
        page.get_by_label("Policy", exact=True).select_option("policy.py")
        page.get_by_label("Options", exact=True).fill("prompt=push left / right")
        page.get_by_label("Requests", exact=True).fill("5")
        page.get_by_role("button", name="Measure").dblclick()
        expect(page.locator("#error")).to_contain_text("ZeroDivisionError", timeout=60_000)
        write_policy()
        page.go_back()
        page.get_by_role("button", name="Measure").dblclick()
        expect(page.get_by_role("status")).to_contain_text("Measured", timeout=60_000)
        second, first = client.get("/api/jobs").json()["jobs"]
        assert second["request"] == first["request"]


def test_two_lerobot_checkpoints_are_compared(page, peer_python):
    maker = Path(__file__).with_name("make_lerobot_checkpoint.py")
    subprocess.run([peer_python("lerobot"), maker, "made", "act"], check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    steps = Path("policies/cups/checkpoints")
    for step in ("000100", "000200"):
        shutil.copytree("made/act", steps / step / "pretrained_model")
    (steps / "last").symlink_to("000200")
    # Training has moved every action by a known amount.
    file = steps / "000200/pretrained_model/model.safetensors"
    tensors = load_file(file)
    tensors["model.action_head.bias"] += 0.5
    save_file(tensors, file)
    with service("--device", "cpu", "--policies", "policies", "--python", peer_python("lerobot")) as client:
        page.goto(f"{client.base_url}/jobs/new")
        last = "cups/checkpoints/last/pretrained_model"
        expect(page.locator(f'#checkpoint-offers option[value="{last}"]')).to_have_count(1)
        page.get_by_label("Policy", exact=True).select_option("cups/checkpoints/000100/pretrained_model")
        fields = {"NEW checkpoint": last, "Requests": "5", "Warm-up": "0", "Launches": "1", "Action error": "0.001"}
        for label, value in fields.items():
            page.get_by_label(label, exact=True).fill(value)
        page.get_by_role("button", name="Measure").click()
        expect(page.locator("#cancel")).to_be_visible()
        expect(page.locator("#cancel")).to_have_count(0, timeout=300_000)
        expect(page.get_by_role("status")).to_contain_text("Regression")
        expect(page.locator("#reasons")).to_contain_text("RMSE")
        page.get_by_role("link", name="Open the comparison").click()
        expect(page.locator("main .verdict").first).to_contain_text("Regression")
        (job,) = client.get("/api/jobs").json()["jobs"]
        old, new = (json.loads(client.get(f"/api/records/{job[key]}").text) for key in ("old_record_id", "record_id"))
    assert (old["name"], new["name"]) == ("cups-000100", "cups-000200")
    for record, step in ((old, "000100"), (new, "last")):
        assert record["policy"]["details"]["type"] == "act"
        assert {Path(each["path"]).parts[-3] for each in record["weights"]["files"]} == {step}
