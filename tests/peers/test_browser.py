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
        names = page.locator("#records td:nth-child(2)")
        page.get_by_role("link", name="L95, ms").click()
        expect(names).to_have_text([MARKUP, "act-1", "act-2"])
        assert_sound(page)
        page.get_by_label("Name or workload").fill("act")
        page.get_by_role("button", name="Filter").click()
        expect(names).to_have_count(2)
        for name in ("act-1", "act-2"):
            page.get_by_label(f"Compare {name}").check()
        page.get_by_role("button", name="Compare two ticked").click()
        expect(page.locator(".verdict")).to_contain_text("Regression")
        assert_sound(page)
        page.get_by_role("link", name="Trends").click()
        expect(page.locator("svg")).to_have_count(2)
        assert_sound(page)
        page.get_by_role("link", name=MARKUP).click()
        expect(page.get_by_role("heading", name="How D is made up")).to_be_visible()
        assert_sound(page)


def test_a_job_is_submitted_followed_and_listed(page):
    write_policy(infer="time.sleep(0.01); return np.zeros((8, 7))")
    with service("--device", "cpu", "--policies", ".") as client:
        page.goto(str(client.base_url))
        policy = page.get_by_label("Policy", exact=True)
        policy.fill("missing.py")
        page.get_by_role("button", name="Measure").click()
        expect(page.get_by_role("alert")).to_contain_text("not in the service's policies folder")
        policy.fill("policy.py")
        page.get_by_label("Name", exact=True).fill(MARKUP)
        page.get_by_role("button", name="Measure").click()
        expect(page.locator("#jobs progress")).to_be_visible(timeout=60_000)
        expect(page.locator("#records")).to_contain_text(MARKUP, timeout=120_000)
        assert_sound(page)
