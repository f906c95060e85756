"""The report and the service's pages in Chromium."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.records import make_record, on_day, save_record
from tests.simulation import latencies_ms
from tests.support import service, vlaprof, write_policy

pytestmark = pytest.mark.peers
MARKUP = '<img src=x onerror="window.ran=1"></title><script>window.ran=1</script>$x$' + "long" * 30
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(params=[1280, 375], ids=["wide", "narrow"])
def page(request):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        page, errors = browser.new_page(viewport={"width": request.param, "height": 800}), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
        browser.close()
    assert not errors


def save(name, day, factor=1.0):
    request_ms = factor * np.array(latencies_ms(np.random.default_rng(day), 1, 200)[0])
    return save_record(make_record(request_ms, name=name, created=on_day(day), protocol={"instruction": MARKUP}))


def assert_sound(page):
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_report_opens_offline_and_text_stays_text(page):
    vlaprof("report", save(MARKUP, 1), save("plain", 2))
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(Path("report.html").absolute().as_uri())
    expect(page.locator("article h1").first).to_have_text(MARKUP)
    expect(page.locator("svg")).to_have_count(6)
    assert len(requested) == 1
    assert_sound(page)


def test_records_are_sorted_filtered_opened_and_compared(page):
    for day, (name, factor) in enumerate([("act-1", 1), ("act-2", 1.5), (MARKUP, 0.5)], start=1):
        save(name, day, factor)
    with service("--device", "cpu") as client:
        page.goto(str(client.base_url))
        names = page.locator("#records td:nth-child(2) a")
        page.get_by_role("button", name="L95, ms").click()
        expect(names).to_have_text([MARKUP, "act-1", "act-2"])
        assert_sound(page)
        page.get_by_label("Compare act-2").check()
        save("act-3", 9)
        expect(names).to_have_count(4, timeout=30_000)
        expect(page.get_by_label("Compare act-2")).to_be_focused()
        page.get_by_label("Search").fill("act-")
        page.get_by_role("button", name="Filter").click()
        expect(names).to_have_count(3)
        expect(names.last).to_have_text("act-2")
        page.get_by_label("Compare act-1").check()
        page.get_by_role("button", name="Compare the two ticked").click()
        expect(page.locator("main .verdict")).to_contain_text("Regression")
        assert_sound(page)
        page.get_by_role("link", name="Trends").click()
        expect(page.locator("svg")).to_have_count(2)
        assert_sound(page)
        page.locator("svg a use").last.click()
        expect(page.get_by_role("heading", name="How D is made up")).to_be_visible()
        assert_sound(page)


def test_a_job_is_submitted_followed_cancelled_and_run_again(page):
    write_policy(infer="print('request', self.calls); time.sleep(0.02); return np.zeros((8, 7))")
    with service("--device", "cpu", "--policies", ".") as client:
        page.goto(str(client.base_url))
        page.get_by_role("link", name="Measure a policy").first.click()
        page.get_by_label("Policy", exact=True).select_option("policy.py")
        page.get_by_label("Name", exact=True).fill(MARKUP)
        page.get_by_label("Requests", exact=True).fill("0")
        page.get_by_role("button", name="Measure").click()
        expect(page.locator("main [role=alert]")).to_contain_text("“Requests” is '0'")
        assert_sound(page)
        page.get_by_label("Requests", exact=True).fill("9000")
        page.get_by_role("button", name="Measure").dblclick()
        page.get_by_role("button", name="Cancel").focus()
        expect(page.locator(".log")).to_contain_text("request 30", timeout=60_000)
        expect(page.get_by_role("button", name="Cancel")).to_be_focused()
        assert_sound(page)
        other = client.post("/api/jobs", json={"policy": "policy.py", "requests": 5}).json()["id"]
        page.get_by_role("button", name="Cancel").dblclick()
        expect(page.get_by_role("status")).to_contain_text("cancelled", timeout=30_000)
        page.get_by_role("link", name="Run again").click()
        page.get_by_label("Requests", exact=True).fill("5")
        page.get_by_role("button", name="Measure").click()
        page.get_by_role("link", name="Open the record").click(timeout=120_000)
        expect(page.locator("article h1")).to_have_text(MARKUP)
        states = {job["id"]: job["state"] for job in client.get("/api/jobs").json()["jobs"]}
        assert (len(states), states[other]) == (3, "done")
        page.get_by_role("link", name="Jobs").click()
        assert_sound(page)
