"""What only a browser shows of the list of records."""

import pytest
from playwright.sync_api import expect

from tests.peers.test_browser import assert_sound, page, save  # noqa: F401
from tests.support import service

pytestmark = pytest.mark.peers


def test_back_keeps_the_ticks_on_their_records_and_a_comma_is_not_dropped(page):  # noqa: F811
    for day, name in enumerate(["pi0", "pi05", "act"], start=1):
        save(name, day)
    with service("--device", "cpu") as client:
        page.goto(str(client.base_url))
        ticked = page.locator("tr:has(input:checked) a")
        for name in ("pi0", "pi05"):
            page.get_by_label(f"Compare {name}", exact=True).check()
        page.get_by_role("button", name="Compare the two ticked").click()
        page.get_by_label("Tolerance, %").fill("2,5")
        page.get_by_role("button", name="Judge again").click()
        expect(page.locator("main .verdict")).to_contain_text("the limit is 2.5%")
        save("newer", 9)
        page.go_back()
        page.go_back()
        expect(page.get_by_label("Compare newer")).to_be_visible(timeout=30_000)
        expect(ticked).to_have_text(["pi05", "pi0"])
        page.get_by_label("Compare pi05").uncheck()
        page.reload()
        expect(ticked).to_have_text(["pi0"])

        page.get_by_label("Fits in, GiB").press_sequentially("2,5")
        page.get_by_role("button", name="Filter").click()
        expect(page.get_by_text("No record matches.")).to_be_visible()
        expect(page.get_by_label("Keep pi0 ticked")).to_be_checked()
        assert_sound(page)
